package api

type flowQueries interface{}

func flowRoutes(*backend) []route { return nil }
