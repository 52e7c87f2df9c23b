package broker

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
)

// describeConsumers returns the consumers by tag, at the rig's time.
func (r *rig) describeConsumers(lock ScanLock) map[string]ConsumerInfo {
	r.step(func() {})
	all := map[string]ConsumerInfo{}
	for client := range r.broker.Scan(lock).Clients(Any, nil) {
		for _, ch := range client.Channels {
			for _, c := range ch.Consumers {
				all[c.Tag] = c
			}
		}
	}
	return all
}

func TestWhichConsumerIsStuck(t *testing.T) {
	// Each of a and b gets two messages, with the tags 1 and 2.
	const two = "queue q; consume q as=a client=a; consume q as=b client=b; publish m,m,m,m key=q; "
	for name, c := range map[string]struct{ script, stuck string }{
		"not yet":                       {two + "ack 2 multiple client=b; wait 4900", ""},
		"beside a peer that is done":    {two + "ack 2 multiple client=b; wait 5100", "a"},
		"beside a peer that rejects":    {two + "nack 2 multiple client=b; wait 5100", "a"},
		"after some acks of its own":    {two + "ack 1 client=a; ack 2 multiple client=b; wait 5100", "a"},
		"until it settles":              {two + "ack 2 multiple client=b; wait 5100; ack 1 client=a", ""},
		"while nobody settles":          {two + "wait 29000", ""},
		"when nobody has for long":      {two + "wait 31000", "ab"},
		"a get is no peer":              {"queue q; publish m key=q; get q client=b; consume q as=a client=a; publish m key=q; ack 1 client=b; wait 6000", ""},
		"slow, beside a quick peer":     {two + "wait 4000; ack 1 client=a; ack 2 multiple client=b; wait 11000", ""},
		"far slower than it was":        {two + "wait 4000; ack 1 client=a; ack 2 multiple client=b; wait 13000", "a"},
		"all are slow":                  {two + "wait 100000; ack 1 client=b; wait 190000", ""},
		"idle time is not silence":      {two + "ack 2 multiple client=a; ack 2 multiple client=b; wait 900000; publish m,m key=q; ack 3 client=b; wait 4000", ""},
		"nor does it lengthen the rule": {two + "ack 2 multiple client=a; ack 2 multiple client=b; wait 900000; publish m,m key=q; ack 3 client=b; wait 6000", "a"},
		"a closed client is no slow one": {
			two + "consume q as=c client=c; publish m,m,m key=q; ack 3 multiple client=a; ack 3 multiple client=b; wait 60000; " +
				"lose client=c; ack 0 multiple client=a; publish m,m key=q; ack 0 multiple client=a; wait 6000", "b",
		},
		"old slowness is forgotten": {
			two + "wait 20000; ack 2 multiple client=a; ack 2 multiple client=b; " +
				strings.Repeat("wait 301000; publish m,m key=q; ack 0 multiple client=a; ack 0 multiple client=b; ", 2) +
				"publish m,m key=q; ack 0 multiple client=b; wait 6000", "a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.runAll(strings.Split(c.script, "; ")...)
			all, stuck := r.describeConsumers(nil), ""
			for _, tag := range []string{"a", "b"} {
				if all[tag].Stuck {
					stuck += tag
				}
			}
			require.Equal(t, c.stuck, stuck)
		})
	}
}

func TestEachConsumersFiguresAreThoseOfItsOwnDeliveries(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	r.runAll(append(repeatLine(3, "queue q#"), repeatLine(3, "consume q# as=q#")...)...)
	type delivery struct {
		tag   int
		queue string
		at    record.Time
	}
	var held []delivery
	acked, lastTag := map[string]uint64{}, 0
	for range 600 {
		r.wait(10)
		if i := random.IntN(2*len(held) + 1); i < len(held) {
			r.run(fmt.Sprint("ack ", held[i].tag))
			acked[held[i].queue]++
			held = append(held[:i], held[i+1:]...)
		} else {
			queue := fmt.Sprint("q", random.IntN(3))
			r.run("publish m key=" + queue)
			lastTag++
			held = append(held, delivery{lastTag, queue, r.now})
		}
		if random.IntN(4) > 0 {
			continue
		}
		for tag, c := range r.describeConsumers(nil) {
			var unacked int
			var longest time.Duration
			for _, d := range held {
				if d.queue == tag {
					unacked, longest = unacked+1, max(longest, asDuration(r.now-d.at))
				}
			}
			require.Equal(t, []any{unacked, acked[tag], longest}, []any{c.Unacked, c.Acked, c.Longest}, tag)
		}
	}
}

func TestAScanPassesAnotherConsumersDeliveriesInSlicesAndOnlyOnce(t *testing.T) {
	const n = 40 * scanBatch
	r := newRig(t)
	r.runAll("queue many", "queue one", "consume many as=many", "consume one as=one",
		"publish "+strings.Repeat("m,", n-1)+"m key=many", "wait 1000", "publish m key=one", "wait 2000")
	var first, second watchedLock
	all := r.describeConsumers(&first)
	require.Equal(t, n, all["many"].Unacked)
	require.Equal(t, 2*time.Second, all["one"].Longest.Round(time.Second))
	require.Equal(t, 3*time.Second, all["many"].Longest.Round(time.Second))
	require.Greater(t, first.slices, 5)
	r.describeConsumers(&second)
	require.Less(t, second.slices, 3)
}
