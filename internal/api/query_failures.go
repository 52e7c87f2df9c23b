package api

type failureQueries interface{}

func failureRoutes(*backend) []route { return nil }
