package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/server/listener"
)

// relays are the connections that carry clients between this node and others. Those to a node that has
// gone silent are aborted, or its clients' messages would stay unacked until their heartbeats timed out.
type relays struct {
	// nodes has the address of the node at the other end of each net.Conn.
	nodes sync.Map
}

func (r *relays) add(node string, conn net.Conn) (remove func()) {
	r.nodes.Store(conn, node)
	return func() { r.nodes.Delete(conn) }
}

func (r *relays) with(node string) (conns []net.Conn) {
	for conn, other := range r.nodes.Range {
		if other == node {
			conns = append(conns, conn.(net.Conn))
		}
	}
	return conns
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

// A relay waits for bytes with a small buffer, and borrows a large one for as long as they keep coming.
const (
	smallRelayBuffer = 2 << 10
	largeRelayBuffer = 32 << 10
)

var largeRelayBuffers = sync.Pool{New: func() any { return new([largeRelayBuffer]byte) }}

// relayCopy is io.Copy for one of thousands of connections, of which most are idle.
func relayCopy(quota *memory.Quota, to io.Writer, from io.Reader) (err error) {
	for small := make([]byte, smallRelayBuffer); err == nil; {
		var n int
		if n, err = copyOnce(to, from, small); n < smallRelayBuffer || !quota.Take(largeRelayBuffer) {
			continue
		}
		large := largeRelayBuffers.Get().(*[largeRelayBuffer]byte)
		for err == nil && n >= smallRelayBuffer {
			n, err = copyOnce(to, from, large[:])
		}
		largeRelayBuffers.Put(large)
		quota.Give(largeRelayBuffer)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func copyOnce(to io.Writer, from io.Reader, buffer []byte) (int, error) {
	n, err := from.Read(buffer)
	if n > 0 {
		if _, err := to.Write(buffer[:n]); err != nil {
			return n, err
		}
	}
	return n, err
}
