package engine

import (
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/amqp/amqptest"
	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

const patience = 30 * time.Second

// A testEngine is an engine on a disk whose syncs the test controls, and it counts
// every byte that it writes to a socket.
type testEngine struct {
	*Engine
	t       *testing.T
	dir     string
	address string
	written atomic.Int64
	// from, if set, is where connections seem to come from.
	from atomic.Pointer[net.TCPAddr]

	// disk is locked to stall the syncs, and fault fails them.
	disk  sync.RWMutex
	fault atomic.Pointer[error]
}

func startEngine(t *testing.T, dir string) *testEngine {
	t.Helper()
	n := &testEngine{t: t, dir: dir}
	var err error
	n.Engine, err = Open(t.Context(), Config{DataDir: dir, Log: wal.Options{Intercept: n.intercept}})
	n.check(err)
	t.Cleanup(func() { _ = n.Close() })
	l, err := net.Listen("tcp", "127.0.0.1:0")
	n.check(err)
	n.address = l.Addr().String()
	t.Cleanup(amqptest.Serve(n, watchedListener{l, n}))
	return n
}

func (n *testEngine) intercept(op, _ string) error {
	if op != "sync" {
		return nil
	}
	n.disk.RLock()
	defer n.disk.RUnlock()
	if fault := n.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}

func (n *testEngine) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

type watchedListener struct {
	net.Listener
	node *testEngine
}

func (l watchedListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	return watchedSocket{c, l.node}, err
}

type watchedSocket struct {
	net.Conn
	node *testEngine
}

func (s watchedSocket) Write(b []byte) (int, error) {
	s.node.written.Add(int64(len(b)))
	return s.Conn.Write(b)
}

func (s watchedSocket) RemoteAddr() net.Addr {
	if from := s.node.from.Load(); from != nil {
		return from
	}
	return s.Conn.RemoteAddr()
}

func (n *testEngine) dial(login string) (*amqp.Connection, error) {
	// With the longest heartbeat, nothing is sent that was not asked for.
	return amqp.DialConfig("amqp://"+login+"@"+n.address, amqp.Config{Heartbeat: time.Hour})
}

func (n *testEngine) channel() *amqp.Channel {
	n.t.Helper()
	c, err := n.dial("guest:guest")
	n.check(err)
	ch, err := c.Channel()
	n.check(err)
	_, err = ch.QueueDeclare("jobs", true, false, false, false, nil)
	n.check(err)
	return ch
}

// waitAtGate returns once so many events have been decided and are held back.
func (n *testEngine) waitAtGate(events int) {
	n.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		n.gate.mu.Lock()
		held := n.gate.events
		n.gate.mu.Unlock()
		if held == events {
			return
		}
		if time.Now().After(deadline) {
			n.t.Fatalf("%d events wait at the gate, want %d", held, events)
		}
	}
}

func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

var persistent = amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte("body")}

func TestNothingLeavesWhileItsSyncIsStalled(t *testing.T) {
	n := startEngine(t, t.TempDir())
	publisher, consumer, declarer, asker, committer, closer := n.channel(), n.channel(), n.channel(), n.channel(), n.channel(), n.channel()
	n.check(errors.Join(publisher.Confirm(false), committer.Tx()))
	confirms, returns := publisher.NotifyPublish(make(chan amqp.Confirmation, 2)), publisher.NotifyReturn(make(chan amqp.Return, 1))
	deliveries, err := consumer.Consume("jobs", "", false, false, false, false, nil)
	n.check(err)

	n.disk.Lock()
	unstall := sync.OnceFunc(n.disk.Unlock)
	defer unstall()
	before := n.written.Load()
	n.check(publisher.Publish("", "jobs", false, false, persistent))
	n.waitAtGate(2) // a confirm and a delivery
	n.check(publisher.Publish("", "nowhere", true, false, persistent))
	n.waitAtGate(4) // a return and a confirm
	replies := make(chan error, 4)
	for _, ask := range []func() error{
		func() error { _, err := declarer.QueueDeclare("new", true, false, false, false, nil); return err },
		// This one adds no record, but its answer tells of records that are not durable.
		func() error { _, err := asker.QueueDeclarePassive("jobs", true, false, false, false, nil); return err },
		func() error {
			return errors.Join(committer.Publish("", "nowhere", false, false, persistent), committer.TxCommit())
		},
		closer.Close,
	} {
		go func() { replies <- ask() }()
	}
	n.waitAtGate(8)
	if leaked := n.written.Load() - before; leaked != 0 {
		t.Fatalf("%d bytes reached a socket before the sync", leaked)
	}

	unstall()
	for range cap(replies) {
		n.check(receive(t, replies))
	}
	first, second := receive(t, confirms), receive(t, confirms)
	if !first.Ack || !second.Ack || receive(t, returns).RoutingKey != "nowhere" || string(receive(t, deliveries).Body) != "body" {
		t.Errorf("after the sync, the confirms were %v and %v", first, second)
	}
}

func TestAFailedSyncStopsTheBrokerAndConfirmsNothing(t *testing.T) {
	n := startEngine(t, t.TempDir())
	ch := n.channel()
	n.check(ch.Confirm(false))
	confirms := ch.NotifyPublish(make(chan amqp.Confirmation, 2))
	n.check(ch.Publish("", "jobs", false, false, persistent))
	receive(t, confirms)

	fault := errors.New("the disk is on fire")
	n.disk.Lock()
	before := n.written.Load()
	n.check(ch.Publish("", "jobs", false, false, persistent))
	n.waitAtGate(1)
	n.fault.Store(&fault)
	n.disk.Unlock()
	receive(t, n.Failed())
	if err := n.Close(); !errors.Is(err, fault) {
		t.Errorf("the node stopped with %v", err)
	}
	if confirm := receive(t, confirms); confirm.Ack || n.written.Load() != before {
		t.Errorf("the publisher was told %+v, in %d bytes", confirm, n.written.Load()-before)
	}
	if _, found, err := startEngine(t, n.dir).channel().Get("jobs", true); !found {
		t.Errorf("the confirmed message is gone: %v", err)
	}
}

func TestBlockedPublishersWaitWhileConsumersDrain(t *testing.T) {
	n := startEngine(t, t.TempDir())
	consumer := n.channel()
	connection, err := n.dial("guest:guest")
	n.check(err)
	blocks := connection.NotifyBlocked(make(chan amqp.Blocking, 2))
	publisher, err := connection.Channel()
	n.check(errors.Join(err, publisher.Confirm(false)))
	confirms := publisher.NotifyPublish(make(chan amqp.Confirmation, 2))
	n.check(publisher.Publish("", "jobs", false, false, persistent))
	receive(t, confirms)

	n.Block("disk", "low on disk")
	n.Block("memory", "low on memory")
	n.check(publisher.Publish("", "jobs", false, false, persistent))
	if b := receive(t, blocks); !b.Active || b.Reason != "low on disk; low on memory" {
		t.Errorf("the publisher was told %+v", b)
	}
	n.Unblock("disk")
	for _, want := range []bool{true, false} {
		if _, found, err := consumer.Get("jobs", true); found != want || err != nil {
			t.Fatalf("while blocked, a get found a message: %v, %v", found, err)
		}
	}
	n.Unblock("memory")
	if b := receive(t, blocks); b.Active || !receive(t, confirms).Ack {
		t.Errorf("the publisher was told %+v", b)
	}
}

func TestGuestLogsInFromLoopbackOnly(t *testing.T) {
	n := startEngine(t, t.TempDir())
	hash, err := auth.Hash("secret")
	n.check(err)
	n.check(n.Do(t.Context(), func(b *broker.Broker) error {
		return errors.Join(b.AddUser("ann", nil, hash, record.Actor{}), b.Grant(record.Grant{User: "ann", VHost: "/"}))
	}))
	// The socket is on loopback. Only the address that it reports is not.
	n.from.Store(&net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1})
	for login, allowed := range map[string]bool{"guest:guest": false, "ann:secret": true, "ann:guest": false, "hunter2:x": false} {
		if _, err := n.dial(login); (err == nil) != allowed {
			t.Errorf("%s: %v", login, err)
		}
	}
	n.check(n.Close())

	log, err := wal.OpenReader(datadir.Dir(n.dir).Log())
	n.check(err)
	defer log.Close()
	var refused uint64
	n.check(log.Scan(t.Context(), 1, func(stored wal.Record) error {
		r, err := record.Decode(stored.Body)
		if failures, ok := r.(*record.LoginFailures); ok {
			refused += failures.Count
		}
		if body := string(stored.Body); strings.Contains(body, "secret") || strings.Contains(body, "hunter2") {
			t.Errorf("record %d holds what may be a password: %q", stored.Number, body)
		}
		return err
	}))
	if refused != 3 {
		t.Errorf("the log tells of %d refused logins", refused)
	}
}
