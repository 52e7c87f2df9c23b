// Package rabbitmq implements the routes of RabbitMQ's management API. Package httpport serves them, together with
// Spoor's own routes from package api.
//
// To add a route, add a row to routes.go and write its handler in the file for its resource, such as queue.go.
// Then say who may use it in test/matrix_test.go, list it in docs/http.md, and run `make baseline`. In a cluster the
// leader serves it, unless servedByFollower in package server says otherwise.
//
// Invariant: whatever an AMQP client can do too is sent to the broker as the same commands, in the user's name. So the
// broker checks the same permissions, and logs the same records.
//
// The commands queue, exchange, binding, policy and connection use these routes too, also on the admin socket and on a
// stopped directory (operator.go).
package rabbitmq

import (
	"cmp"
	"time"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/server/listener"
	"github.com/spoormq/spoor/replay"
)

// Options describe the process that the API reports on.
type Options struct {
	Version        string
	MaxMessageSize int
	MaxConnections int
	Listeners      []Listener
	// Events returns the number of events of a type since the process started.
	Events func(replay.Type) uint64
}

// Listener is a port that the broker listens on.
type Listener struct {
	// Protocol is amqp, amqp/ssl, http, https or clustering.
	Protocol string
	// Address is a host and a port.
	Address string
	// Certificates returns the port's current certificates. It is nil for a port without TLS.
	Certificates func() Certificates
}

// API is the handler of all paths under /api/, and the state that RabbitMQ's routes share.
type API struct {
	*httpport.Server
	Options
	// host is the engine, except on a stopped directory, where engine is nil.
	host     api.Host
	engine   *engine.Engine
	services api.Services
	nodeName string
	rates    rates
	slots    *slots
	process  processStats
}

// New returns the API of a running engine.
func New(n *engine.Engine, services api.Services, options Options) *API {
	options.MaxMessageSize = cmp.Or(options.MaxMessageSize, engine.DefaultMaxMessageSize)
	options.MaxConnections = cmp.Or(options.MaxConnections, listener.DefaultMaxConnections)
	a := &API{Options: options, host: n, engine: n, services: services, nodeName: localNodeName(services.Cluster), slots: newSlots()}
	a.Server = httpport.New(n, services.Cluster, a.routes())
	a.rates.add(sample{at: time.Now(), churn: a.churn()})
	// A follower shows no rates.
	if !n.Follows() {
		a.Go(a.takeSamples)
	}
	return a
}

// Close ends all requests with [api.ErrStopped], as [httpport.Server.Close] describes.
func (a *API) Close() { a.Server.Close(api.ErrStopped) }
