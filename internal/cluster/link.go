package cluster

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/server/listener"
	"github.com/spoormq/spoor/wal"
)

const (
	// linkQueue is more than Raft allows in flight. A message that finds the queue full is dropped.
	linkQueue  = 4096
	linkBuffer = 64 << 10
	// maxMessage leaves room for the largest block.
	maxMessage = 1<<30 + 16<<20
	// The receiver of a stream sends a byte this often. After a partition TCP would back off ever longer,
	// so a silent stream is replaced.
	keepaliveEvery = 500 * time.Millisecond
	// linkIdle is how long a stream stays open after its last message.
	linkIdle = time.Minute
)

// A hello is the preamble of a one-way stream of Raft messages.
type hello struct {
	Log      string
	From, To uint64
	Address  string
	Bulk     bool
}

// logName distinguishes a cluster's log from any other, and from a restored copy of itself.
func logName(log *wal.Reader) string { return fmt.Sprintf("%x-%d", log.ID(), log.Timeline()) }

// A streamKey names one of the two streams to a node. Blocks have the bulk stream, so that a large block delays no heartbeat.
type streamKey struct {
	to   uint64
	bulk bool
}

// links is the transport that carries a member's Raft messages to the other nodes.
type links struct {
	c       *Cluster
	m       *member
	running sync.WaitGroup
	// inbound has, by node id, the latest stream that has brought that node's heartbeats and votes.
	inbound sync.Map

	mu        sync.Mutex
	addresses map[uint64]string
	queues    map[streamKey]chan *pb.Message
	// broken has the streams that have messages and no connection.
	broken map[streamKey]bool
}

func newLinks(c *Cluster, m *member) *links {
	return &links{c: c, m: m, addresses: map[uint64]string{}, queues: map[streamKey]chan *pb.Message{}, broken: map[streamKey]bool{}}
}

func (l *links) setAddresses(members *record.Members) {
	for _, m := range members.Nodes {
		l.setAddress(m.ID, m.Address)
	}
}

// setAddress is also called for a node that is newer than the members that this node knows.
func (l *links) setAddress(id uint64, address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addresses[id] = address
}

func (l *links) addressOf(id uint64) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.addresses[id]
}

// reaches is false while this node cannot connect to another, even if it receives that node's messages.
func (l *links) reaches(id uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.broken[streamKey{to: id}]
}

func (l *links) setBroken(key streamKey, broken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.broken[key] = broken
}

func (l *links) send(m *pb.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := streamKey{m.GetTo(), m.GetType() == pb.MsgApp}
	queue, address := l.queues[key], l.addresses[key.to]
	if address == "" {
		return
	}
	if queue == nil {
		queue = make(chan *pb.Message, linkQueue)
		l.queues[key] = queue
		l.running.Go(func() { l.maintainStream(key, address, queue) })
	}
	select {
	case queue <- m:
	default:
	}
}

var (
	errIdle   = errors.New("there is nothing to send")
	errSilent = errors.New("it has fallen silent")
	errHungUp = errors.New("it has closed the connection")
)

// maintainStream keeps one stream up for as long as it has messages.
func (l *links) maintainStream(key streamKey, address string, queue chan *pb.Message) {
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.queues, key)
		delete(l.broken, key)
	}()
	var known configError
	for ctx, warned := l.m.ctx, false; ; {
		var first *pb.Message
		select {
		case first = <-queue:
		case <-time.After(linkIdle):
			return
		case <-ctx.Done():
			return
		}
		// A heartbeat that was queued while a node was unreachable may have an older commit index than that node has been sent.
		if warned && first.GetType() == pb.MsgHeartbeat {
			first = nil
		}
		conn, err := l.connect(key, address)
		if err == nil {
			if warned && !key.bulk {
				l.c.logger.Info("reached a node", "node", address)
			}
			for warned && len(queue) > 0 {
				<-queue
			}
			l.setBroken(key, false)
			// The end of a stream makes its receiver give up on a leader, so the stream tolerates more silence
			// than an election timeout.
			warned, known, err = false, "", stream(ctx, conn, first, queue, max(peerTimeout, 2*l.c.config.Timeout))
		}
		if errors.Is(err, errSilent) && !key.bulk {
			for _, relay := range l.c.clients.relays.with(address) {
				listener.Abort(relay)
			}
		}
		if errors.Is(err, errIdle) || ctx.Err() != nil {
			return
		}
		// A node that was stopped may come back misconfigured, which is worth another log line.
		err = describePeerError(err)
		switch now, misconfigured := errors.AsType[configError](err); {
		case key.bulk || warned && (!misconfigured || now == known):
		case err.Error() == noLogOpen:
			l.c.logger.Info("waiting for a node", "node", address, "why", noLogOpen)
		default:
			known = now
			l.c.logger.Warn("cannot reach a node", "node", address, "error", err)
		}
		warned = true
		l.setBroken(key, true)
		l.m.Unreachable(key.to)
		_ = notify.Sleep(ctx, replica.TickEvery/2)
		for len(queue) > 1 {
			<-queue
		}
	}
}

func (l *links) connect(key streamKey, address string) (net.Conn, error) {
	conn, err := l.c.dial(l.m.ctx, address, protocolRaft)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(l.m.ctx, func() { listener.Abort(conn) })()
	var refusal string
	if err = writePreamble(conn, hello{logName(l.m.log.Reader()), l.m.ID(), key.to, l.c.config.Address, key.bulk}); err == nil {
		err = readPreamble(conn, &refusal)
	}
	switch {
	case err != nil || refusal == "":
	case refusal == otherLog, refusal == errNotMember.Error(), refusal == errImpostor.Error():
		err = configError(refusal)
	default:
		err = errors.New(refusal)
	}
	if err != nil {
		listener.Abort(conn)
		return nil, err
	}
	return conn, nil
}

// stream writes first, unless that is nil, and then the queue's messages. It closes conn.
func stream(ctx context.Context, conn net.Conn, first *pb.Message, queue chan *pb.Message, timeout time.Duration) error {
	ctx, fail := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { listener.Abort(conn) })
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() {
		var err error
		for keepalive := make([]byte, 16); err == nil; _, err = conn.Read(keepalive) {
			_ = conn.SetReadDeadline(time.Now().Add(timeout))
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = errSilent
		} else if errors.Is(err, io.EOF) {
			err = errHungUp
		}
		fail(err)
	})
	out, idle := bufio.NewWriterSize(conn, linkBuffer), time.NewTicker(linkIdle)
	defer idle.Stop()
	for m, used := first, false; ctx.Err() == nil; {
		if m != nil {
			err := writeMessage(out, m)
			if used = true; err == nil && len(queue) == 0 {
				err = out.Flush()
			}
			if err != nil {
				fail(err)
			}
		}
		select {
		case m = <-queue:
		case <-idle.C:
			if !used {
				fail(errIdle)
			}
			m, used = nil, false
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// receive passes an incoming stream's messages to the replica.
func (c *Cluster) receive(conn *tls.Conn) {
	var h hello
	if readPreamble(conn, &h) != nil {
		return
	}
	m := c.currentMember()
	refusal, caller := m.checkHello(h), certificateOf(conn.ConnectionState())
	release, err := c.guard(conn, func(t peerPolicy) error { return t.checkStream(caller, h) })
	defer release()
	if refusal == "" && err != nil {
		refusal = err.Error()
	}
	if writePreamble(conn, refusal) != nil || refusal != "" {
		return
	}
	if m.links.setAddress(h.From, h.Address); !h.Bulk {
		m.Connected()
	}
	ctx, cancel := context.WithCancel(m.ctx)
	var keepalives sync.WaitGroup
	defer keepalives.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Abort(conn) })
	keepalives.Go(func() {
		defer cancel()
		for err := error(nil); err == nil && notify.Sleep(ctx, keepaliveEvery) == nil; {
			_, err = conn.Write([]byte{0})
		}
	})
	in := bufio.NewReaderSize(conn, linkBuffer)
	for first := true; ; first = false {
		message := new(pb.Message)
		if (protodelim.UnmarshalOptions{MaxSize: maxMessage}).UnmarshalFrom(in, message) != nil || message.GetFrom() != h.From {
			break
		}
		if first && !h.Bulk {
			m.links.inbound.Store(h.From, conn)
		}
		if !c.withholdsVote(h.Address, message) {
			m.Step(message)
		}
	}
	// The end of a stream that was replaced during a partition may arrive long after, and means nothing.
	if m.links.inbound.CompareAndDelete(h.From, conn) {
		m.Disconnected(h.From)
	}
}

const (
	noLogOpen = "it is starting, or getting its log"
	otherLog  = "it has another cluster's log; check its data directory, or empty that for it to join this cluster"
)

func (m *member) checkHello(h hello) string {
	switch {
	case m == nil:
		return noLogOpen
	case h.Log != logName(m.log.Reader()):
		return otherLog
	case h.To != m.ID():
		return "it has lost the log that it had, and is a new node"
	}
	return ""
}
