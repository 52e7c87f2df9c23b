//go:build partition && linux

package partition

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench/crash"
)

const (
	user, password = "ann", "secret"
	heartbeat      = 2 * time.Second
	reconnectAfter = 50 * time.Millisecond
	// balancer stands for a node's number where the client does not know it.
	balancer = -1
)

// A load is the clients of one cluster. They connect again after any error, and send nothing twice.
type load struct {
	*crash.Ledger
	addresses map[int]string
	stop      func()

	mu    sync.Mutex
	phase *phase
	// failures has each client's latest.
	failures map[string]error
	// unbacked counts what was confirmed through a node without a majority, and dared what was sent through one.
	unbacked, dared int
}

// A phase is a time in which nothing is done to the cluster. Only what is both asked and answered within it counts for it.
type phase struct {
	// outcasts cannot reach a majority.
	outcasts []int
	// These are guarded by the load's lock.
	firstConfirm time.Time
	served       map[string]bool
}

// newLoad starts the clients. It gives each node a publisher that keeps to it. The other clients go anywhere.
func newLoad(t *testing.T, nodes []string) *load {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &load{Ledger: crash.NewLedger(), addresses: maps.Collect(slices.All(nodes)), failures: map[string]error{}}
	l.addresses[balancer] = listener.Addr().String()
	l.begin(nil)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	l.stop = func() { cancel(); running.Wait() }
	t.Cleanup(l.stop)
	running.Go(func() { balance(ctx, listener, nodes) })
	start := func(name string, role func(*client) error, choose func() int) {
		l.fail(name, nil)
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(reconnectAfter) {
				l.fail(name, l.visit(ctx, name, choose(), role))
			}
		})
	}
	anywhere := func() int { return rand.IntN(len(nodes)) }
	for i := range nodes {
		start("the publisher at "+hostIP(i), (*client).fanOut, func() int { return i })
	}
	start("the publisher behind the balancer", (*client).fanOut, func() int { return balancer })
	start("the publisher of transactions", (*client).publishInTransactions, anywhere)
	start("the consumer that acks", (*client).ackAndReject, anywhere)
	start("the consumer that moves", (*client).moveInTransactions, anywhere)
	return l
}

// visit plays a role on one connection.
func (l *load) visit(ctx context.Context, name string, node int, role func(*client) error) error {
	return connect(ctx, l.addresses[node], func(ch *amqp.Channel) error { return role(&client{l, ch, name, node}) })
}

func url(address string) string { return fmt.Sprintf("amqp://%s:%s@%s/", user, password, address) }

// connect drops its connection at the end, since the other side may not answer a close.
func connect(ctx context.Context, address string, use func(*amqp.Channel) error) error {
	ctx, drop := context.WithCancel(ctx)
	defer drop()
	conn, err := amqp.DialConfig(url(address), amqp.Config{
		Heartbeat: heartbeat,
		Dial: func(network, address string) (net.Conn, error) {
			socket, err := amqp.DefaultDial(5*time.Second)(network, address)
			if err == nil {
				context.AfterFunc(ctx, func() { socket.Close() })
			}
			return socket, err
		},
	})
	if err != nil {
		return err
	}
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(ch)
}

func (l *load) fail(name string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failures[name] = err
}

// begin starts a phase. Call it after a fault is in place, and again before that is mended.
func (l *load) begin(outcasts []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.phase = &phase{outcasts: outcasts, served: map[string]bool{}}
}

// resumed returns when this phase had its first confirm, or zero.
func (l *load) resumed() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.phase.firstConfirm
}

// unserved returns the clients that have got nothing done in this phase, with their latest errors.
func (l *load) unserved() map[string]error {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := maps.Clone(l.failures)
	maps.DeleteFunc(waiting, func(name string, _ error) bool { return l.phase.served[name] })
	return waiting
}

// A request is a change that waits for the broker's word.
type request struct {
	*crash.Change
	phase *phase
}

func (c *client) ask(adds, removes []crash.Entry) request {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.phase.outcasts, c.node) {
		c.dared++
	}
	return request{c.Request(adds, removes), c.phase}
}

func (c *client) granted(r request) {
	c.Confirm(r.Change)
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.phase != c.phase {
		return
	}
	if slices.Contains(c.phase.outcasts, c.node) {
		c.unbacked++
	}
	if c.phase.served[c.name] = true; c.phase.firstConfirm.IsZero() {
		c.phase.firstConfirm = time.Now()
	}
}
