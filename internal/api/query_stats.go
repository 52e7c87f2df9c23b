package api

type statsQueries interface{}

func statsRoutes(*backend) []route { return nil }
