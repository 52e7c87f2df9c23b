// Package rabbitmq answers on the HTTP port: RabbitMQ's management API, and
// behind the same login the questions about history that package api answers.
//
// Invariant: a handler runs only after its route's role, and the virtual host
// in its path, have been checked against the user's present tags and grants.
// What AMQP can do too is done as a visit, so the broker judges those rights.
package rabbitmq

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/replay"
)

const (
	// maxBody bounds a request's body in bytes, unless it holds a message or definitions.
	maxBody = 1 << 20
	// patience is how long a client may take to send a body, and then to read the answer.
	patience = time.Minute
)

// Options describe the process that the API speaks for.
type Options struct {
	Version        string
	MaxMessageSize int
	MaxConnections int
	Listeners      []Listener
	// Events counts those of a type since the process started.
	Events func(replay.Type) uint64
}

// Listener is a port that the broker listens on.
type Listener struct {
	// Protocol is amqp, amqp/ssl, http, https or clustering.
	Protocol string
	// Address is a host and a port.
	Address string
	// Certificates returns those in use. It is nil for a port without TLS.
	Certificates func() Certificates
}

// API is the handler of all paths under /api/.
type API struct {
	Options
	node     *engine.Node
	services api.Services
	// name is this node's.
	name    string
	routes  []route
	origins *http.CrossOriginProtection
	rates   rates
	costly  tally
	bodies  bodies
	turns   *turns
	process processStats

	// open ends at Close, and with it every request's context.
	open  context.Context
	close context.CancelCauseFunc
	// inUse is read-locked by whatever uses the node.
	inUse sync.RWMutex
}

// New returns the API of a running node.
func New(n *engine.Node, services api.Services, options Options) *API {
	options.MaxMessageSize = cmp.Or(options.MaxMessageSize, engine.DefaultMaxMessageSize)
	options.MaxConnections = cmp.Or(options.MaxConnections, engine.DefaultMaxConnections)
	a := &API{
		Options: options, node: n, services: services, name: ownName(services.Cluster), bodies: newBodies(n.Memory()),
		routes: newRoutes(api.Routes(n, services)), origins: http.NewCrossOriginProtection(), turns: newTurns(),
	}
	a.open, a.close = context.WithCancelCause(context.Background())
	a.rates.add(sample{at: time.Now(), churn: a.churn()})
	if n.Follows() {
		return a // it shows no rates
	}
	a.inUse.RLock()
	go func() {
		defer a.inUse.RUnlock()
		a.takeSamples()
	}()
	return a
}

// Close ends all requests and refuses new ones. Once it returns, nothing of
// the API's uses the node. Close the server first, or a slow client holds it up.
func (a *API) Close() {
	a.close(api.ErrStopped)
	a.inUse.Lock()
	defer a.inUse.Unlock()
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) { a.answer(w, r, (*call).serve) }

func (a *API) answer(w http.ResponseWriter, r *http.Request, serve handler) {
	a.inUse.RLock()
	defer a.inUse.RUnlock()
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer context.AfterFunc(a.open, func() { cancel(api.ErrStopped) })()

	// Answers hold what strangers wrote, so a browser must take them for data.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	c := &call{API: a, w: w, r: r.WithContext(ctx)}
	if a.open.Err() != nil {
		c.reply(nil, api.ErrStopped)
		return
	}
	defer c.giveTurnsBack()
	c.reply(serve(c))
}

func (c *call) serve() (any, error) {
	if err := c.logIn(); err != nil {
		return nil, err
	}
	route, err := c.findRoute()
	if err == nil {
		err = c.admit(route.role)
	}
	if err != nil {
		return nil, err
	}
	if c.isCostly(route) {
		defer c.costly.add(c.user.Name, -1)
		if c.costly.add(c.user.Name, 1) > maxCostly {
			return nil, errBusy
		}
	}
	if c.r.Method != http.MethodPut && c.r.Method != http.MethodPost {
		return route.handle(c)
	}
	return c.withBody(c.bodyLimit(route), func() (any, error) {
		// Rights may have gone while the body came.
		if err := c.admit(route.role); err != nil {
			return nil, err
		}
		return route.handle(c)
	})
}

func (a *API) bodyLimit(r *route) int64 {
	switch {
	case r.segments[0] == "definitions", r.segments[0] == "all-configuration":
		return definitions.MaxSize
	case r.segments[len(r.segments)-1] == "publish":
		return int64(a.MaxMessageSize)/3*4 + maxBody
	}
	return maxBody
}
