package api

type schemaQueries interface{}

func schemaRoutes(*backend) []route { return nil }
