package test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

// history reads the directory of a broker that has ended, in process, for tests with too many queries to run a command for each.
func (b *broker) history() *replay.History {
	h, err := replay.Open(b.Dir, replay.Options{})
	require.NoError(b.t, err)
	b.t.Cleanup(func() { require.NoError(b.t, h.Close()) })
	return h
}

func gather[T any](into *[]T) func(T) error {
	return func(item T) error {
		*into = append(*into, item)
		return nil
	}
}

// With every feature in the mix, the state at a record is the live one that was
// seen there, and a trace, which does not replay the log, agrees with the whole log and
// the last state.
func TestPastStateEqualsTheLiveStateAtThatRecord(t *testing.T) {
	b := start(t)
	m := &mixture{random: seeded(t), arguments: map[string]amqp.Table{}}
	var live []replay.State
	for round := range rounds(3, 2) {
		if round > 0 {
			b.Start()
		}
		m.connect(b)
		for range 4 {
			for range 120 {
				m.act()
			}
			live = append(live, harness.DecodeLines[replay.State](t, b.MustRun("state", "--json"))...)
		}
		b.Kill()
	}
	for _, was := range live {
		then := harness.DecodeLines[replay.State](t, b.MustRun("state", "--json", "--at", fmt.Sprint(was.Record)))[0]
		then.Ending = was.Ending
		require.Equal(t, was, then)
	}

	h := b.history()
	var all []replay.Event
	require.NoError(t, h.Events(t.Context(), replay.Filter{}, gather(&all)))
	logged, queued := map[uint64][]replay.Event{}, map[uint64][]replay.Copy{}
	for _, e := range all {
		logged[e.Message] = append(logged[e.Message], e)
	}
	delete(logged, 0)
	last, err := h.State(t.Context(), replay.Scope{})
	require.NoError(t, err)
	lingering, delayed := map[string]bool{}, uint64(0)
	for _, q := range last.Queues {
		if lingering[q.Name] = lingering[q.Name] || q.Deleted; q.Deleted {
			continue
		}
		require.NoError(t, h.Messages(t.Context(), replay.Scope{Queue: q.Name}, func(m replay.Message) error {
			queued[m.Message] = append(queued[m.Message], replay.Copy{VHost: q.VHost, Queue: q.Name, Message: m})
			return nil
		}))
	}
	for _, x := range last.Delays {
		delayed += x.Messages
	}
	unlisted := func(c replay.Copy) bool { return c.Queue == "" || lingering[c.Queue] }
	for n, want := range logged {
		var got []replay.Event
		copies, err := h.Trace(t.Context(), replay.Selector{Message: n}, gather(&got))
		require.NoError(t, err)
		require.ElementsMatch(t, want, got, "message %d", n)
		require.True(t, slices.IsSortedFunc(got, func(a, b replay.Event) int { return int(a.Record) - int(b.Record) }))
		for _, c := range copies {
			if c.State == "delayed" {
				delayed--
			}
		}
		require.ElementsMatch(t, slices.DeleteFunc(queued[n], unlisted), slices.DeleteFunc(copies, unlisted), "message %d", n)
	}
	require.Zero(t, delayed)
	require.NotEmpty(t, logged)
}

// A client writes down what it does and sees, across crashes. Each trace must
// show exactly that, and the state at each moment list what the client knew to be there.
func TestTracesAgreeWithWhatAClientSaw(t *testing.T) {
	b := start(t)
	random, ch := seeded(t), b.channel()
	ch.queue("jobs", nil)
	saw, moments := map[string][]string{}, map[time.Time][]string{}
	note := func(id, format string, args ...any) { saw[id] = append(saw[id], fmt.Sprintf(format, args...)) }
	var ready []string // ids sort in the order of publishing
	var held []amqp.Delivery
	giveBack := func(d amqp.Delivery) {
		note(d.MessageId, "requeue %d false", d.DeliveryTag)
		ready = append(ready, d.MessageId)
		slices.Sort(ready)
	}
	for step := range rounds(400, 150) {
		switch n := random.IntN(100); {
		case n < 30:
			id := strconv.Itoa(1000 + step)
			ch.fill("jobs", id)
			saw[id], ready = []string{"publish 0 false", "confirm 0 false"}, append(ready, id)
		case n < 60 && len(ready) > 0:
			d, _, err := ch.Get("jobs", false)
			ch.must(err)
			note(d.MessageId, "deliver %d %t", d.DeliveryTag, d.Redelivered)
			held, ready = append(held, d), ready[1:]
		case n < 90 && len(held) > 0:
			i := random.IntN(len(held))
			d := held[i]
			if held = slices.Delete(held, i, i+1); n%2 == 0 {
				ch.must(d.Ack(false))
				note(d.MessageId, "ack %d false", d.DeliveryTag)
			} else {
				ch.must(d.Nack(false, true))
				note(d.MessageId, "nack %d false", d.DeliveryTag)
				giveBack(d)
			}
		case n == 90:
			ch.must(errorOf(ch.QueuePurge("jobs", false)))
			for _, id := range ready {
				note(id, "purge 0 false")
			}
			ready = nil
		case n == 91:
			ch.sync()
			b.Crash()
			for _, d := range held {
				giveBack(d)
			}
			ch, held = b.channel(), nil
		case n > 96:
			ch.sync()
			var there []string
			for _, d := range held {
				there = append(there, "unacked "+d.MessageId)
			}
			for _, id := range ready {
				there = append(there, "ready "+id)
			}
			moments[time.Now()] = there
		}
	}
	ch.sync()
	b.Kill()

	h := b.history()
	for id, want := range saw {
		var got []string
		_, err := h.Trace(t.Context(), replay.Selector{MessageID: id}, func(e replay.Event) error {
			got = append(got, fmt.Sprintf("%s %d %t", e.Type, e.DeliveryTag, e.Redelivered != nil && *e.Redelivered))
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, want, got, id)
	}
	for at, want := range moments {
		var got []string
		require.NoError(t, h.Messages(t.Context(), replay.Scope{Queue: "jobs", At: replay.When{Time: at}}, func(m replay.Message) error {
			got = append(got, m.State+" "+m.MessageID)
			return nil
		}))
		require.Equal(t, want, got, at)
	}
}
