package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/amqp"
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/auth/clienttls"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
)

const (
	// leaderTime is how long a client waits for a leader before it is told that there is none.
	leaderTime = 4 * time.Second
	tlsTime    = 10 * time.Second
	// spareSockets is how many more than the limit of connections may be waiting or relayed.
	spareSockets = 1024
)

// The front takes AMQP clients to the leader: through its door if that is this
// node, and else byte for byte over a connection of their own.
type front struct {
	c *Cluster
	// accepting ends first, and ctx when the clients' time is up.
	accepting, ctx      context.Context
	stopAccepting, stop context.CancelFunc

	running sync.WaitGroup
	sockets *semaphore.Weighted
	// arrivals are those that are not yet relayed, served or refused. The places are not a server's, which they may be waiting for.
	arrivals amqp.Handshakes
	// Clients that cannot be served go through sorry to refuser, and those that there is no memory to relay through full to fullRefuser.
	sorry, full          *door
	refuser, fullRefuser *amqp.Server
	options              amqp.Options
	buffers              memory.Quota
	relays               relays
	// relayed has, by the two ends of its socket, the node of each client that has come through another.
	relayed sync.Map
	// changes counts the reigns after the first.
	changes atomic.Uint64

	mu    sync.Mutex
	reign *reign
}

// A reign is one leader's term, as this node sees it.
type reign struct {
	leader string
	term   uint64
	// ctx ends with it. A leader that is only unheard gets a while, in which it may tell its clients why.
	ctx     context.Context
	end     context.CancelFunc
	unheard *time.Timer
}

func (f *front) start(c *Cluster) {
	f.options = c.config.Node.AMQP()
	f.arrivals = amqp.NewHandshakes(f.options.Memory)
	f.buffers.Size = f.options.Memory.Size(memory.Incoming) / 2
	options := f.options
	options.FitConnections, options.Closed = false, f.options.NoRoom
	f.full, f.fullRefuser = newDoor(), amqp.NewServer(anybody{}, options)
	f.fullRefuser.Serve(f.full, nil)
	options.Closed = func() *wire.Error {
		return wire.Errorf(wire.ConnectionForced, "%s; try again, or another node", c.excuse())
	}
	f.c, f.sorry, f.refuser = c, newDoor(), amqp.NewServer(anybody{}, options)
	f.relays.with = map[net.Conn]string{}
	f.sockets = semaphore.NewWeighted(int64(options.MaxConnections + spareSockets))
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.accepting, f.stopAccepting = context.WithCancel(f.ctx)
	f.refuser.Serve(f.sorry, nil)
}

func (f *front) close() {
	f.stopAccepting()
	f.closeClients()
	f.stop()
	f.refuser.Close(f.ctx)
	f.fullRefuser.Close(f.ctx)
	f.running.Wait()
}

func (f *front) follow(m *member, view replica.View) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.reign
	switch {
	case view.Leader == 0:
		if r != nil && r.unheard == nil {
			r.unheard = time.AfterFunc(answerTime, r.end)
		}
	case r != nil && r.term == view.Term && (r.unheard == nil || r.unheard.Stop()):
		r.unheard = nil
	default:
		if r != nil {
			r.end()
		}
		if r != nil && r.term != view.Term {
			f.changes.Add(1)
		}
		f.reign = &reign{leader: m.leaderOf(view), term: view.Term}
		f.reign.ctx, f.reign.end = context.WithCancel(f.ctx)
	}
}

// lastLeader returns the address of the latest leader that was heard of.
func (f *front) lastLeader() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reign == nil {
		return ""
	}
	return f.reign.leader
}

// elsewhere returns the reign of a leader that is heard and is another node, or nil.
func (f *front) elsewhere() *reign {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r := f.reign; r != nil && r.unheard == nil && r.leader != f.c.config.Address {
		return r
	}
	return nil
}

// toLeader calls here or there until one succeeds. It fails if no leader can be had in time.
func (c *Cluster) toLeader(ctx context.Context, here func(*Spell) bool, there func(*reign) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, leaderTime)
	defer cancel()
	for ctx.Err() == nil {
		c.mu.Lock()
		changed := c.changed
		c.mu.Unlock()
		if s := c.leading(); s != nil && here(s) {
			return true
		}
		if r := c.front.elsewhere(); r != nil && there(r) {
			return true
		}
		select {
		case <-changed:
		case <-time.After(retryEvery):
		case <-ctx.Done():
		}
	}
	return false
}

func (c *Cluster) excuse() string {
	if why := c.Hindrance(); why != "" {
		return why
	}
	return "the cluster's leader is not serving yet"
}

// ServeAMQP takes clients from l until the cluster is closed. They speak TLS unless secure is nil.
func (c *Cluster) ServeAMQP(l net.Listener, secure *clienttls.Settings) {
	f := &c.front
	context.AfterFunc(f.accepting, func() { _ = l.Close() })
	f.running.Go(func() {
		// Waiting here leaves a flood in the kernel's queue.
		for f.sockets.Acquire(f.ctx, 1) == nil {
			socket, err := l.Accept()
			if err != nil {
				if f.sockets.Release(1); errors.Is(err, net.ErrClosed) {
					return
				}
				c.logger.Warn("cannot accept a connection", "error", err)
				_ = notify.Sleep(f.ctx, retryEvery)
				continue
			}
			place := f.arrivals.Await(f.accepting, secure != nil, func(error) { _ = socket.Close() })
			f.running.Go(func() {
				defer f.sockets.Release(1)
				defer place.Release()
				f.take(socket, secure, place)
			})
		}
	})
}

// origin is where a client has connected, and what TLS has shown of it there.
type origin struct {
	Node          string
	Remote, Local netip.AddrPort
	TLS           clienttls.Secured
	// Via is the node that has relayed it last.
	Via string
}

// A client is a socket that leads to one, directly or through other nodes.
type client struct {
	net.Conn
	origin
	// closed, if set, is called by Close.
	closed func()
	// admitted, if set, is called when it begins to count as a relayed connection.
	admitted func()
}

func (c *client) RemoteAddr() net.Addr       { return net.TCPAddrFromAddrPort(c.Remote) }
func (c *client) LocalAddr() net.Addr        { return net.TCPAddrFromAddrPort(c.Local) }
func (c *client) Secured() clienttls.Secured { return c.TLS }

func (c *client) UsesTLS() bool {
	_, secure := c.Conn.(*tls.Conn)
	return secure
}

func (c *client) Close() error {
	if c.closed != nil {
		defer c.closed()
	}
	return c.Conn.Close()
}

func (f *front) take(socket net.Conn, secure *clienttls.Settings, place *memory.Share) {
	c := &client{Conn: socket, origin: origin{Node: f.c.config.Address}, admitted: place.Release}
	// These are the addresses of a TCP socket.
	c.Remote, _ = netip.ParseAddrPort(socket.RemoteAddr().String())
	c.Local, _ = netip.ParseAddrPort(socket.LocalAddr().String())
	if secure != nil {
		ctx, cancel := context.WithTimeout(f.ctx, tlsTime)
		defer cancel()
		secured := tls.Server(socket, secure.Config)
		var err error
		if c.TLS, err = secure.Handshake(ctx, secured); err != nil {
			f.c.logger.Debug("handshake failed", "client", c.Remote, "error", err)
			_ = socket.Close()
			return
		}
		c.Conn = secured
	}
	_ = place.Excused(func() error { f.direct(c); return nil })
}

// takeRelayed returns when the client has gone, since its caller then closes the connection.
func (f *front) takeRelayed(conn net.Conn) {
	gone, closed := context.WithCancel(f.ctx)
	defer closed()
	if c := (&client{Conn: conn, closed: closed}); readNote(conn, &c.origin) == nil {
		ends := [2]string{c.RemoteAddr().String(), c.LocalAddr().String()}
		f.relayed.Store(ends, &c.origin)
		defer f.relayed.CompareAndDelete(ends, &c.origin)
		defer f.relays.add(c.Via, conn)()
		f.direct(c)
		<-gone.Done()
	}
}

// direct sees to it that a client is served or refused, and closed in the end.
func (f *front) direct(c *client) {
	here := func(s *Spell) bool { return f.c.Hindrance() == "" && s.door.admit(c) }
	if !f.c.toLeader(f.ctx, here, func(r *reign) bool { return f.relay(c, r) }) && !f.sorry.admit(c) {
		_ = c.Close()
	}
}

// relay reports whether it has refused the client or reached the leader, and then returns when the client has gone.
func (f *front) relay(c *client, r *reign) bool {
	weight := amqp.PlainWeight + amqp.TLSWeight
	if c.UsesTLS() {
		weight += amqp.TLSWeight
	}
	if !f.options.Admit(weight) {
		return f.full.admit(c)
	}
	defer f.options.Leave(weight)
	leader, err := f.c.dial(r.ctx, r.leader, speaksClient)
	if err != nil {
		return false
	}
	defer hangUp(leader)
	defer f.relays.add(r.leader, leader)()
	if c.Via = f.c.config.Address; writeNote(leader, c.origin) != nil {
		return false
	}
	if c.admitted != nil {
		c.admitted()
	}
	cut := func() { hangUp(leader); hangUp(c.Conn) }
	// What the old leader has said last is still on its way.
	defer context.AfterFunc(r.ctx, func() { time.AfterFunc(retryEvery, cut) })()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		// The leader is to read the client's last acks before the end.
		_ = copyWithin(&f.buffers, leader, c)
		time.AfterFunc(answerTime, cut)
		_ = leader.(*tls.Conn).CloseWrite()
	})
	if copyWithin(&f.buffers, c, leader) == nil {
		_ = c.Close()
	}
	time.AfterFunc(answerTime, cut)
	_, _ = io.Copy(io.Discard, leader)
	_ = c.Close()
	return true
}

// A door is a listener for sockets that have been accepted elsewhere.
type door struct {
	sockets chan net.Conn
	open    context.Context
	close   context.CancelFunc
}

func newDoor() *door {
	d := &door{sockets: make(chan net.Conn)}
	d.open, d.close = context.WithCancel(context.Background())
	return d
}

func (d *door) admit(socket net.Conn) bool {
	select {
	case d.sockets <- socket:
		return true
	case <-d.open.Done():
		return false
	}
}

func (d *door) Accept() (net.Conn, error) {
	select {
	case socket := <-d.sockets:
		return socket, nil
	case <-d.open.Done():
		return nil, net.ErrClosed
	}
}

func (d *door) Close() error { d.close(); return nil }
func (*door) Addr() net.Addr { return &net.TCPAddr{} }

// anybody lets each client as far as its refusal, which it would take for a wrong password if it came earlier.
type anybody struct{ amqp.Engine }

func (anybody) ClusterName() string { return "" }

func (anybody) Authenticate(context.Context, string, string, net.Addr) (record.Number, error) {
	return 0, nil
}
func (anybody) Recognize(context.Context, string, net.Addr) (record.Number, error) { return 0, nil }
