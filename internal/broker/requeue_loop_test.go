package broker

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/session"
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
)

// A looper is a client that gives back every message at once, in some way.
type looper struct {
	rig        *rig
	queue, way string
	connection *Connection
	session    *session.Session
	// due has the loopers with a delivery to answer, and tags this one's deliveries.
	due  *[]*looper
	tags []uint64
}

func (l *looper) Post(events []event.Event) {
	for _, e := range events {
		if e.Tag != 0 {
			if l.tags = append(l.tags, uint64(e.Tag)); len(l.tags) == 1 {
				*l.due = append(*l.due, l)
			}
		}
	}
}

// send gives each method a step, and so a block, of its own.
func (l *looper) send(methods ...wire.Method) {
	for _, m := range methods {
		l.rig.now += 100
		l.rig.step(func() {
			l.rig.broker.Credit(l.connection, event.CreditWindow-l.connection.credit)
			l.rig.broker.Handle(l.connection, l.session.Translate(nil, request{Channel: 1, Method: m}))
		})
	}
}

func (l *looper) connect() {
	b := l.rig.broker
	l.session = &session.Session{Options: session.Options{ChannelMax: 1}}
	l.rig.step(func() {
		l.connection = b.Connect(Client{
			ConnectionOpen: record.ConnectionOpen{VHost: "/", User: "guest"}, Credential: b.Credential("guest"), Outbox: l,
		})
	})
	l.open()
}

func (l *looper) open() {
	if l.send(&wire.ChannelOpen{}); l.way == "get" {
		l.send(&wire.BasicGet{Queue: l.queue})
	} else {
		l.send(&wire.BasicQos{PrefetchCount: 100}, &wire.BasicConsume{Queue: l.queue})
	}
}

func (l *looper) answer() {
	tags := l.tags
	l.tags = nil
	switch l.way {
	case "recover":
		l.send(&wire.BasicRecover{Requeue: true})
	case "close":
		l.send(&wire.ChannelClose{})
		l.open()
	case "disconnect":
		l.rig.step(func() { l.rig.broker.Disconnected(l.connection, "gone") })
		l.connect()
	case "get":
		l.send(&wire.BasicNack{DeliveryTag: tags[0], Requeue: true}, &wire.BasicGet{Queue: l.queue})
	default:
		for _, tag := range tags {
			l.send(map[string]wire.Method{
				"nack":   &wire.BasicNack{DeliveryTag: tag, Requeue: true},
				"reject": &wire.BasicReject{DeliveryTag: tag, Requeue: true},
				"cycle":  &wire.BasicReject{DeliveryTag: tag},
			}[l.way])
		}
	}
}

// bytesOnDisk returns the most that the records from an index on can take: each
// step's are a block, nothing is compressed, and an idle second adds an empty block.
func (r *rig) bytesOnDisk(from int) (size int) {
	const blockHeader, chunkEntry, recordHeader = 162, 13, 4
	for i := from; i < len(r.records); i++ {
		if gap := r.records[i].Time - r.records[i-1].Time; gap >= 1e6 {
			size += 2 * blockHeader
		} else if gap > 0 {
			size += blockHeader
		}
		size += recordHeader + len(r.records[i].Body)
		if payload := r.payloads[record.Number(r.records[i].Number)]; payload != nil {
			size += chunkEntry + len(payload)
		}
	}
	return size
}

func TestAHundredPoisonMessagesWriteLittleInTenMinutes(t *testing.T) {
	t.Parallel()
	const poison, limit = 100, 50 << 20
	for _, way := range []string{"nack", "reject", "recover", "get", "close", "disconnect", "cycle"} {
		for _, queues := range []int{1, poison} {
			t.Run(fmt.Sprint(way, " in ", queues), func(t *testing.T) {
				r := newRig(t)
				var due []*looper
				for i := range queues {
					name := fmt.Sprint("q", i)
					r.run("queue " + name + " x-dead-letter-exchange=")
					r.run("publish " + strings.Repeat("m,", poison/queues-1) + "m key=" + name)
					(&looper{rig: r, queue: name, way: way, due: &due}).connect()
				}
				from, end := len(r.records), r.now.AddMillis(600_000)
				for r.now < end && len(r.records) < limit/40 {
					if len(due) == 0 {
						r.now = max(r.now, r.broker.NextTimer()-1)
						r.step(r.broker.RunTimers)
						continue
					}
					l := due[0]
					due = due[1:]
					l.answer()
				}
				t.Logf("%.1f MiB", float64(r.bytesOnDisk(from))/(1<<20))
				require.GreaterOrEqual(t, r.now, end)
				require.Less(t, r.bytesOnDisk(from), limit)

				var kept uint64
				for _, q := range r.broker.Queues(Any, Any) {
					kept += q.Ready + q.Unacked + q.Waiting + q.PendingDeadLetters
					require.Greater(t, q.Traffic.Slowed, uint64(190), "%s is retried at least every few seconds", q.Name)
				}
				require.EqualValues(t, poison, kept)
			})
		}
	}
}

// loop has the consumer of channel 1 give back its latest delivery so many times, each as soon as it has come.
// It is left holding the message.
func (r *rig) loop(l line) {
	ch, seen := inOrder(r.client(l.text("client")).connection.channels)[0], r.seen
	for range l.number("times") {
		tag := ch.lastTag
		r.run(fmt.Sprintf("%s %d client=%s %s", l.name, tag, l.text("client"), map[bool]string{true: "requeue"}[l.name == "nack"]))
		if l.has("get") {
			r.run("get " + l.text("get"))
		}
		for waited := 0; ch.lastTag == tag && waited < 5000; waited++ {
			r.wait(1)
		}
	}
	r.seen = seen
}

// Such a worker gives back all but one of its messages each time, so they come back often and are in no loop.
func TestAWorkerThatTakesOneMessageInEachRunIsNotSlowed(t *testing.T) {
	const messages = 3 * freeRetries
	for name, leave := range map[string][]string{
		"lose":            {"lose"},
		"close":           {"close"},
		"cancel and nack": {"cancel c", "nack 0 multiple requeue"},
		"nack and cancel": {"nack 0 multiple requeue", "cancel c", "nack 0 multiple requeue"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.runAll("queue q", "publish "+strings.Repeat("m,", messages-1)+"m key=q")
			for left := messages; left > 0; left-- {
				require.Len(t, r.runAll("credit", "consume q"), left)
				r.run(fmt.Sprint("ack ", int(inOrder(r.client("").connection.channels)[0].lastTag)-left+1))
				r.runAll(leave...)
			}
			require.Equal(t, "q\n", r.show())
		})
	}
}

func TestALoopIsSlowedThoughSomeOfItsMessagesGetThrough(t *testing.T) {
	r := newRig(t)
	r.runAll("queue q", "publish a,b,c key=q", "consume q")
	for range freeRetries {
		r.run("recover")
	}
	for _, ahead := range []int{2, 1} {
		r.run(fmt.Sprint("ack ", int(inOrder(r.client("").connection.channels)[0].lastTag)-ahead))
		require.Empty(t, r.runAll("recover"))
		for len(r.seen) == 0 {
			r.wait(1)
		}
	}
}

func TestAFewHundredRetriesTakeSecondsAndMoreASecondEach(t *testing.T) {
	r := newRig(t)
	r.runAll("queue q", "publish poison key=q", "qos 1", "consume q")
	took := func(line string) time.Duration {
		before := r.now
		r.run(line)
		return time.Duration(r.now-before) * time.Microsecond
	}
	require.Less(t, took("loop nack times=400"), 15*time.Second)
	took("loop nack times=100")
	require.InDelta(t, 10, took("loop nack times=10").Seconds(), 0.1)
}
