// Package api is Spoor's own API: history queries, and operations such as replay, erasure, backup and repair. It has
// both the server's routes and the command line's client, and does the same work directly on the data directory of a
// stopped broker. It is not a promised Go API.
//
// Invariant: a running broker and a stopped directory are served by the same code, so they give the same results.
//
// A request takes one of three paths, which [dispatch] chooses:
//
//	stopped broker:  localSource on the data directory
//	same machine:    client → admin socket → routes.go → localSource
//	--server:        client → HTTP port → routes.go → authorizedSource → localSource
//
// To add a query, follow one of query_*.go: it has a subject's part of [Source], its routes, and its methods for the three
// implementations (source_*.go). Add its description to docs/openapi.yaml and openapi_test.go, and who may use it to
// test/matrix_test.go. To add an operation, add a [Verb], its parameters to parametersOf, and a case to
// operation_running.go, operation_stopped.go and operation_authorized.go. Run `make baseline` after either.
//
// The subpackages are:
//
//	rabbitmq     the routes of RabbitMQ's management API; a route that RabbitMQ has is added there
//	httpport     the HTTP port's login, router and request limits, which serve both sets of routes
//	socket       the admin socket's file
//	definitions  import and export of RabbitMQ's definitions files
//	console      the web console
package api
