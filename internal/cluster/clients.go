package cluster

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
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
	c.clients.ctx, c.clients.drop = context.WithCancel(context.Background())
	c.clients.sockets = semaphore.NewWeighted(int64(c.config.Limits.MaxConnections + spareSockets))
	c.clients.buffers.Size = c.engine.Memory().Size(memory.Incoming) / 2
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
	err := client.Handshake.WithoutStalling(func() (err error) {
		// While this waits the handshake slots fill up, which leaves a flood in the kernel's queue.
		if err := c.clients.sockets.Acquire(c.clients.ctx, 1); err != nil {
			return err
		}
		defer c.clients.sockets.Release(1)
		here := func(*RoleRun) bool { local = c.UnavailableReason() == ""; return local }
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

// pathCloseClients takes the address of a node that is stopping.
const pathCloseClients = "/close-clients"

const (
	// closeClientsTimeout bounds how long a node's clients can delay its stop.
	closeClientsTimeout = 2 * time.Second
	closeClientsPoll    = 10 * time.Millisecond
)

// closeRelayedClients has the leader send connection.close to the clients of this node, which is
// stopping, and waits for them to go. A relay copies bytes, and cannot send a frame of its own.
func (c *Cluster) closeRelayedClients() {
	// This node has left Raft by now, and hears no leader.
	term, _ := c.leaders.last()
	if term == nil || term.ctx.Err() != nil || c.clients.relays.with(term.leader) == nil {
		return
	}
	ctx, cancel := context.WithTimeout(term.ctx, closeClientsTimeout)
	defer cancel()
	if err := c.request(ctx, term.leader, pathCloseClients, c.config.Address, nil); err != nil {
		c.logger.Warn("this node's clients are disconnected without a connection.close", "leader", term.leader, "error", err)
		return
	}
	for ctx.Err() == nil && c.clients.relays.with(term.leader) != nil {
		_ = notify.Sleep(ctx, closeClientsPoll)
	}
}

func (c *Cluster) handleCloseClients(_ http.ResponseWriter, r *http.Request) error {
	var node string
	if err := json.NewDecoder(io.LimitReader(r.Body, maxSmallMessage)).Decode(&node); err != nil {
		return err
	}
	var clients []broker.ConnectionInfo
	err := c.engine.PeekScan(r.Context(), func(scan *broker.Scan) { clients = broker.Sorted(scan.Connections(broker.Any)) })
	if err != nil {
		return err
	}
	clients = slices.DeleteFunc(clients, func(client broker.ConnectionInfo) bool { return c.NodeOf(client.Address, client.Local) != node })
	return c.engine.Disconnect(r.Context(), clients, "this node is shutting down", record.Actor{Operator: "node " + node})
}
