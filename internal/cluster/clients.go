package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/server/listener"
)

// spareSockets is how many clients beyond the limit on connections may be waiting for a leader or relayed.
const spareSockets = 1024

// A FrontEnd speaks the clients' protocol. Both methods return once they have closed the connection.
type FrontEnd interface {
	Serve(*listener.Conn)
	// Reject tells the client why it cannot be served, until ctx ends.
	Reject(ctx context.Context, client *listener.Conn, why error)
}

// clients is the state for taking clients to the leader: to the front end if that
// is this node, and otherwise byte for byte, over one connection for each client.
type clients struct {
	// ctx ends when the remaining clients are to be dropped.
	ctx  context.Context
	drop context.CancelFunc

	sockets *semaphore.Weighted
	buffers memory.Quota
	relays  relays
	// origins has the *origin of each client that has come through another node, by the two addresses of its socket.
	origins sync.Map
}

func (c *Cluster) startClients() {
	f := &c.clients
	f.ctx, f.drop = context.WithCancel(context.Background())
	f.sockets = semaphore.NewWeighted(int64(c.config.Limits.MaxConnections + spareSockets))
	f.buffers.Size = c.engine.Memory().Size(memory.Incoming) / 2
	f.relays.nodes = map[net.Conn]string{}
}

// origin is the preamble of a relayed connection: where the client has connected, and what TLS has shown of it there.
type origin struct {
	Node          string
	Remote, Local netip.AddrPort
	TLS           listener.TLSInfo
	// Via is the node that has relayed it last.
	Via string
}

// ServeClient serves, relays or rejects a client that has connected to this node, and returns once it has gone.
func (c *Cluster) ServeClient(client *listener.Conn) { c.routeClient(client, c.config.Address) }

// receiveClient is ServeClient for a client that another node relays.
func (c *Cluster) receiveClient(conn *tls.Conn) {
	release, err := c.guardMember(conn)
	defer release()
	var from origin
	if err != nil || readPreamble(conn, &from) != nil {
		return
	}
	client := listener.NewConn(conn)
	client.Remote, client.Local, client.TLS = net.TCPAddrFromAddrPort(from.Remote), net.TCPAddrFromAddrPort(from.Local), from.TLS
	ends := [2]string{client.Remote.String(), client.Local.String()}
	c.clients.origins.Store(ends, &from)
	defer c.clients.origins.CompareAndDelete(ends, &from)
	defer c.clients.relays.add(from.Via, conn)()
	c.config.Acceptor.AwaitHandshakeSlot(client)
	defer client.Handshake.Release()
	c.routeClient(client, from.Node)
}

// routeClient takes a client that has connected to the given node.
func (c *Cluster) routeClient(client *listener.Conn, node string) {
	var local bool
	// The wait for a leader is not the client's fault, so it keeps its handshake slot.
	err := client.Handshake.Excused(func() (err error) {
		// While this waits the handshake slots fill up, which leaves a flood in the kernel's queue.
		if err := c.clients.sockets.Acquire(c.clients.ctx, 1); err != nil {
			return err
		}
		defer c.clients.sockets.Release(1)
		here := func(*RoleRun) bool { local = c.Hindrance() == ""; return local }
		there := func(leader *leaderTerm) (done bool) { done, err = c.relay(client, node, leader); return done }
		if !c.toLeader(c.clients.ctx, here, there) {
			return fmt.Errorf("%s; try again, or another node", c.whyUnavailable())
		}
		return err
	})
	if err != nil {
		c.config.FrontEnd.Reject(c.clients.ctx, client, err)
	} else if local {
		c.config.FrontEnd.Serve(client)
	}
}

// relay copies bytes between a client and the leader until the client has gone. It reports
// false if it cannot reach the leader, and returns an error if the client is to be rejected.
func (c *Cluster) relay(client *listener.Conn, node string, to *leaderTerm) (done bool, _ error) {
	release, err := c.config.Limits.AdmitRelay(client)
	if err != nil {
		return true, err
	}
	defer release()
	leader, err := c.dial(to.ctx, to.leader, protocolClient)
	if err != nil {
		return false, nil
	}
	defer listener.Abort(leader)
	defer c.clients.relays.add(to.leader, leader)()
	from := origin{Node: node, TLS: client.TLS, Via: c.config.Address}
	// These are the addresses of a TCP socket.
	from.Remote, _ = netip.ParseAddrPort(client.Remote.String())
	from.Local, _ = netip.ParseAddrPort(client.Local.String())
	if writePreamble(leader, from) != nil {
		return false, nil
	}
	client.Handshake.Release()

	abort := func() { listener.Abort(leader); client.Abort() }
	// The old leader's last bytes may still be on their way.
	defer context.AfterFunc(to.ctx, func() { time.AfterFunc(retryEvery, abort) })()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		// The leader must read the client's last acks before the end of the stream.
		_ = relayCopy(&c.clients.buffers, leader, client)
		time.AfterFunc(peerTimeout, abort)
		_ = leader.(*tls.Conn).CloseWrite()
	})
	if relayCopy(&c.clients.buffers, client, leader) == nil {
		_ = client.Close()
	}
	time.AfterFunc(peerTimeout, abort)
	_, _ = io.Copy(io.Discard, leader)
	_ = client.Close()
	return true, nil
}
