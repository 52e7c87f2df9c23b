package api

type topologyQueries interface{}

func topologyRoutes(*backend) []route { return nil }
