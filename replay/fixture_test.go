package replay_test

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/amqptest"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/server/metrics"
	"github.com/spoormq/spoor/replay"
)

const patience = 30 * time.Second

// A testBroker is a real broker, with a client on one confirming channel.
type testBroker struct {
	*amqp.Channel
	t       *testing.T
	dir     string
	address string
	node    *engine.Engine
	history *replay.History
	metrics *metrics.Metrics
}

func startBroker(t *testing.T) *testBroker { return startBrokerOn(t, t.TempDir(), metrics.New()) }

func startBrokerOn(t *testing.T, dir string, m *metrics.Metrics) *testBroker {
	t.Helper()
	return startBrokerWith(t, engine.Config{DataDir: dir, Version: "v-test"}, m)
}

func startBrokerWith(t *testing.T, config engine.Config, m *metrics.Metrics) *testBroker {
	t.Helper()
	m.Instrument(&config)
	n, err := engine.Open(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.Close()) })
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(amqptest.Serve(n, l))
	s := &testBroker{t: t, dir: config.DataDir, address: l.Addr().String(), node: n, history: replay.FromEngine(n, nil, replay.Options{}), metrics: m}
	s.Channel = s.channel()
	s.must(s.Confirm(false))
	return s
}

func (s *testBroker) must(err error) {
	s.t.Helper()
	require.NoError(s.t, err)
}

func (s *testBroker) channel() *amqp.Channel {
	s.t.Helper()
	c, err := amqp.DialConfig("amqp://"+s.address, amqp.Config{Properties: amqp.Table{"connection_name": "tester"}})
	s.must(err)
	ch, err := c.Channel()
	s.must(err)
	return ch
}

func (s *testBroker) declare(queue string, arguments amqp.Table) {
	s.t.Helper()
	_, err := s.QueueDeclare(queue, true, false, false, false, arguments)
	s.must(err)
}

func (s *testBroker) send(exchange, key string, m amqp.Publishing) {
	s.t.Helper()
	m.DeliveryMode = cmp.Or(m.DeliveryMode, amqp.Persistent)
	confirm, err := s.PublishWithDeferredConfirm(exchange, key, true, false, m)
	s.must(err)
	confirm.Wait()
}

func (s *testBroker) publish(queue string, ids ...string) {
	s.t.Helper()
	for _, id := range ids {
		s.send("", queue, amqp.Publishing{MessageId: id, Body: []byte(id)})
	}
}

// get waits for a message.
func (s *testBroker) get(queue string, auto bool) amqp.Delivery {
	s.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		d, found, err := s.Get(queue, auto)
		s.must(err)
		if found {
			return d
		}
	}
	s.t.Fatalf("nothing came to %s", queue)
	panic("unreachable")
}

// flush returns once all that the client has sent is committed.
func (s *testBroker) flush() {
	s.t.Helper()
	s.must(s.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil))
}

func (s *testBroker) do(step func(*broker.Broker) error) {
	s.t.Helper()
	s.must(s.node.Do(s.t.Context(), step))
}

// crashImage returns a data directory as a crash at this moment would leave it.
func (s *testBroker) crashImage() string {
	s.t.Helper()
	s.flush()
	dir := s.t.TempDir()
	s.must(os.CopyFS(filepath.Join(dir, "log"), os.DirFS(filepath.Join(s.dir, "log"))))
	return dir
}

func (s *testBroker) events(f replay.Filter) []replay.Event {
	s.t.Helper()
	s.flush()
	return events(s.t, s.history, f)
}

func events(t *testing.T, h *replay.History, f replay.Filter) (all []replay.Event) {
	t.Helper()
	require.NoError(t, h.Events(t.Context(), f, func(e replay.Event) error {
		all = append(all, e)
		return nil
	}))
	return all
}

func open(t *testing.T, dir string) *replay.History {
	t.Helper()
	h, err := replay.Open(dir, replay.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, h.Close()) })
	return h
}

// summarize writes events as type(reason)>queues, with a mark for each flag.
func summarize(events []replay.Event) string {
	var words []string
	for _, e := range events {
		word := string(e.Type)
		if e.Reason != "" {
			word += "(" + e.Reason + ")"
		}
		if e.Queues != nil {
			word += ">" + strings.Join(e.Queues, ",")
		}
		for mark, set := range map[string]bool{
			"+auto": e.Auto, "+refused": e.Refused, "+until": !e.Until.IsZero(), "+rolledback": e.RolledBack,
			"+again": e.Redelivered != nil && *e.Redelivered,
		} {
			if set {
				word += mark
			}
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// exampleDirectory returns the directory of a stopped broker that took two orders, and had the first one nacked.
func exampleDirectory() (dir string, remove func()) {
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "spoor-example-")
	must(err)
	n, err := engine.Open(context.Background(), engine.Config{DataDir: dir})
	must(err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer amqptest.Serve(n, l)()
	c, err := amqp.Dial("amqp://" + l.Addr().String())
	must(err)
	ch, err := c.Channel()
	must(err)
	_, err = ch.QueueDeclare("orders", true, false, false, false, nil)
	must(err)
	must(ch.Publish("", "orders", false, false, amqp.Publishing{MessageId: "order-7", Body: []byte(`{"total":250}`)}))
	must(ch.Publish("", "orders", false, false, amqp.Publishing{MessageId: "order-8", Body: []byte(`{"total":9}`)}))
	d, _, err := ch.Get("orders", false)
	must(err)
	must(errors.Join(d.Nack(false, true), c.Close(), n.Close()))
	return dir, func() { must(os.RemoveAll(dir)) }
}
