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
	"github.com/spoormq/spoor/wal"
)

const (
	// linkQueue is above what Raft lets be in flight. A message that finds it full is lost.
	linkQueue  = 4096
	linkBuffer = 64 << 10
	// maxMessage leaves room for the largest block.
	maxMessage = 1<<30 + 16<<20
	// The receiver of a stream sends a byte this often. After a partition TCP
	// would wait ever longer to try again, so a silent stream is replaced.
	pulseEvery = 500 * time.Millisecond
	// linkIdle is how long a link outlasts its last message.
	linkIdle = time.Minute
)

// A hello opens a stream of Raft's messages, which flows one way.
type hello struct {
	Log      string
	From, To uint64
	Address  string
	Bulk     bool
}

// logName tells a cluster's log from any other, and from a restored copy of itself.
func logName(log *wal.Reader) string { return fmt.Sprintf("%x-%d", log.ID(), log.Timeline()) }

// A lane is one of the two streams to a node. Blocks have their own, so that a
// large one holds up no heartbeat.
type lane struct {
	to   uint64
	bulk bool
}

// links carry a member's messages to the others.
type links struct {
	c       *Cluster
	m       *member
	running sync.WaitGroup
	// inbound has, by a node's id, the latest stream to have brought its heartbeats and votes.
	inbound sync.Map

	mu        sync.Mutex
	addresses map[uint64]string
	queues    map[lane]chan *pb.Message
	// broken has the lanes that have messages and no stream.
	broken map[lane]bool
}

func newLinks(c *Cluster, m *member) *links {
	return &links{c: c, m: m, addresses: map[uint64]string{}, queues: map[lane]chan *pb.Message{}, broken: map[lane]bool{}}
}

func (l *links) learn(members *record.Members) {
	for _, m := range members.Nodes {
		l.meet(m.ID, m.Address)
	}
}

// meet is for a node that may be newer than the members that this one knows.
func (l *links) meet(id uint64, address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addresses[id] = address
}

func (l *links) addressOf(id uint64) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.addresses[id]
}

// reaches is false while this node's calls to another fail, even if it hears that one.
func (l *links) reaches(id uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.broken[lane{to: id}]
}

func (l *links) mark(way lane, broken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.broken[way] = broken
}

func (l *links) send(m *pb.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	way := lane{m.GetTo(), m.GetType() == pb.MsgApp}
	queue, address := l.queues[way], l.addresses[way.to]
	if address == "" {
		return
	}
	if queue == nil {
		queue = make(chan *pb.Message, linkQueue)
		l.queues[way] = queue
		l.running.Go(func() { l.carry(way, address, queue) })
	}
	select {
	case queue <- m:
	default:
	}
}

var (
	errIdle   = errors.New("there is nothing to send")
	errSilent = errors.New("it has fallen silent")
	errHungUp = errors.New("it has hung up")
)

// carry keeps one stream up for as long as it has messages.
func (l *links) carry(way lane, address string, queue chan *pb.Message) {
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.queues, way)
		delete(l.broken, way)
	}()
	var known mistake
	for ctx, told := l.m.ctx, false; ; {
		var first *pb.Message
		select {
		case first = <-queue:
		case <-time.After(linkIdle):
			return
		case <-ctx.Done():
			return
		}
		// A heartbeat that waits while a node is away may say less than that node was last told.
		if told && first.GetType() == pb.MsgHeartbeat {
			first = nil
		}
		conn, err := l.connect(way, address)
		if err == nil {
			if told && !way.bulk {
				l.c.logger.Info("reached a node", "node", address)
			}
			for told && len(queue) > 0 {
				<-queue
			}
			l.mark(way, false)
			// A stream that ends makes its receiver give up on a leader, so it outlasts the timeout.
			told, known, err = false, "", stream(ctx, conn, first, queue, max(answerTime, 2*l.c.config.Timeout))
		}
		if errors.Is(err, errSilent) && !way.bulk {
			l.c.clients.relays.cut(address)
		}
		if errors.Is(err, errIdle) || ctx.Err() != nil {
			return
		}
		// A node that was stopped may come back with a mistake, which is news.
		err = explain(err)
		switch now, mistaken := errors.AsType[mistake](err); {
		case way.bulk || told && (!mistaken || now == known):
		case err.Error() == noLogOpen:
			l.c.logger.Info("waiting for a node", "node", address, "why", noLogOpen)
		default:
			known = now
			l.c.logger.Warn("cannot reach a node", "node", address, "error", err)
		}
		told = true
		l.mark(way, true)
		l.m.Unreachable(way.to)
		_ = notify.Sleep(ctx, replica.TickEvery/2)
		for len(queue) > 1 {
			<-queue
		}
	}
}

func (l *links) connect(way lane, address string) (net.Conn, error) {
	conn, err := l.c.dial(l.m.ctx, address, speaksRaft)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(l.m.ctx, func() { hangUp(conn) })()
	var refusal string
	if err = writeNote(conn, hello{logName(l.m.log.Reader()), l.m.ID(), way.to, l.c.config.Address, way.bulk}); err == nil {
		err = readNote(conn, &refusal)
	}
	switch {
	case err != nil || refusal == "":
	case refusal == otherLog, refusal == errNotMember.Error(), refusal == errImpostor.Error():
		err = mistake(refusal)
	default:
		err = errors.New(refusal)
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	return conn, nil
}

// stream writes first, unless that is nil, and then what comes. It closes conn.
func stream(ctx context.Context, conn net.Conn, first *pb.Message, queue chan *pb.Message, patience time.Duration) error {
	ctx, fail := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { hangUp(conn) })
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() {
		var err error
		for pulse := make([]byte, 16); err == nil; _, err = conn.Read(pulse) {
			_ = conn.SetReadDeadline(time.Now().Add(patience))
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

// receive gives the replica a stream's messages.
func (c *Cluster) receive(conn *tls.Conn) {
	var h hello
	if readNote(conn, &h) != nil {
		return
	}
	m := c.membership()
	refusal, caller := m.refuse(h), certificateOf(conn.ConnectionState())
	release, err := c.guard(conn, func(t trust) error { return t.checkStream(caller, h) })
	defer release()
	if refusal == "" && err != nil {
		refusal = err.Error()
	}
	if writeNote(conn, refusal) != nil || refusal != "" {
		return
	}
	if m.links.meet(h.From, h.Address); !h.Bulk {
		m.Met()
	}
	ctx, cancel := context.WithCancel(m.ctx)
	var pulsing sync.WaitGroup
	defer pulsing.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { hangUp(conn) })
	pulsing.Go(func() {
		defer cancel()
		for err := error(nil); err == nil && notify.Sleep(ctx, pulseEvery) == nil; {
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
		m.Lost(h.From)
	}
}

const (
	noLogOpen = "it is starting, or getting its log"
	otherLog  = "it has another cluster's log; check its data directory, or empty that for it to join this cluster"
)

func (m *member) refuse(h hello) string {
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
