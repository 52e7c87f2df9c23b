package broker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const keepsLetters = " x-queue-type=quorum x-overflow=reject-publish x-dead-letter-strategy=at-least-once x-message-ttl=0 x-dead-letter-exchange=x"

// A drain publishes messages that become dead letters at once, and takes them from their targets.
type drain struct {
	*rig
	// sent and got have the numbers of the letters, by source and key.
	sent, got map[string][]int
	// all has them as they were taken, and read counts the payloads that the broker has asked for.
	all             []int
	published, read int
}

func newDrain(t *testing.T, sources int) *drain {
	d := &drain{rig: newRig(t), sent: map[string][]int{}, got: map[string][]int{}}
	d.run("exchange x type=direct")
	for i := range sources {
		d.run(fmt.Sprint("queue s", i, keepsLetters))
		d.run(fmt.Sprintf("exchange in%d type=fanout", i))
		d.run(fmt.Sprintf("bind s%d exchange=in%d", i, i))
	}
	d.cold = true
	return d
}

func (d *drain) target(name string, length int, keys ...string) {
	d.run(fmt.Sprintf("queue %s x-overflow=reject-publish x-max-length=%d", name, length))
	for _, key := range keys {
		d.run(fmt.Sprintf("bind %s exchange=x key=%s", name, key))
	}
}

func (d *drain) publish(source int, key string) {
	from := fmt.Sprint(source, "/", key)
	d.sent[from] = append(d.sent[from], d.published)
	d.run(fmt.Sprintf("publish %s:%d exchange=in%d key=%s", from, d.published, source, key))
	d.published++
}

// settle supplies payloads until the broker wants none.
func (d *drain) settle() {
	for d.wait(1); len(d.broker.Wanted()) > 0; d.wait(1) {
		d.read += len(d.broker.Wanted())
		d.supply()
	}
}

// take gets a letter from a target, and reports whether there was one.
func (d *drain) take(target string) bool {
	d.settle()
	d.seen = nil
	d.run("get " + target + " auto")
	id, _, found := strings.Cut(strings.TrimPrefix(d.seen[0], "get "), "(")
	if found {
		from, number, _ := strings.Cut(id, ":")
		n, _ := strconv.Atoi(number)
		d.got[from], d.all = append(d.got[from], n), append(d.all, n)
	}
	return found
}

func (d *drain) takeAll(target string) {
	for d.take(target) {
	}
}

func TestKeptDeadLettersDrainInOrderAndInLinearTime(t *testing.T) {
	t.Parallel()
	const letters = 600
	for name, test := range map[string]struct {
		sources       int
		before, after func(*drain)
	}{
		"one source":      {1, func(d *drain) { d.target("t", 3, "k") }, func(*drain) {}},
		"many sources":    {50, func(d *drain) { d.target("t", 3, "k") }, func(*drain) {}},
		"a later target":  {3, func(*drain) {}, func(d *drain) { d.target("t", 3, "k") }},
		"a later binding": {3, func(d *drain) { d.target("t", 3) }, func(d *drain) { d.target("t", 3, "k") }},
		"a raised limit": {3, func(d *drain) {
			d.run(`set policy p {"pattern":"^t$","definition":{"max-length":0}}`)
			d.target("t", letters, "k")
		}, func(d *drain) { d.run(`set policy p {"pattern":"^t$","definition":{"max-length":50}}`) }},
		"a replaced target": {3, func(d *drain) { d.target("old", 0, "k") }, func(d *drain) {
			d.run("delete old")
			d.target("t", 3, "k")
		}},
		"a crash": {3, func(d *drain) { d.target("t", 3, "k") }, func(d *drain) { d.crash() }},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDrain(t, test.sources)
			test.before(d)
			for i := range letters {
				d.publish(i%test.sources, "k")
				d.settle()
			}
			test.after(d)
			// This one must not overtake those that waited.
			d.publish(0, "k")
			d.wait(recheckAfter)
			d.takeAll("t")
			require.Equal(t, d.sent, d.got)
			require.Less(t, d.read, 8*letters, "payloads read")
			if strings.Contains(name, "source") {
				require.True(t, slices.IsSorted(d.all), "the oldest letter of all sources goes first: %v", d.all)
			}
		})
	}
}

// A step cannot use the payloads of so many queues, and must not have them read in vain.
func TestDeadLettersOfVeryManyQueuesAreReadInTurn(t *testing.T) {
	t.Parallel()
	const sources = 4 * maxWaiters
	d := newDrain(t, sources)
	d.target("t", 2*sources, "k")
	for i := range 2 * sources {
		d.publish(i%sources, "k")
		require.LessOrEqual(t, len(d.broker.Wanted()), maxWaiters)
	}
	d.takeAll("t")
	require.Equal(t, d.sent, d.got)
	require.Less(t, d.read, 2*d.published, "payloads read")
}

func TestKeptDeadLettersHoldUpNoOtherRoute(t *testing.T) {
	t.Parallel()
	const rounds = 200
	d := newDrain(t, 1)
	d.target("never", 1, "stuck")
	d.target("t", 2, "k")
	for range rounds {
		for _, key := range []string{"nowhere", "later", "stuck", "k"} {
			d.publish(0, key)
		}
	}
	d.takeAll("t")
	require.Equal(t, map[string][]int{"0/k": d.sent["0/k"]}, d.got)

	d.target("t", 2, "later")
	d.publish(0, "later")
	d.takeAll("t")
	require.Equal(t, d.sent["0/later"], d.got["0/later"])
	require.Less(t, d.read, 8*d.published, "payloads read")

	d.read = 0
	d.wait(60_000)
	d.settle()
	d.wait(60_000)
	d.read = 0
	d.settle()
	require.Zero(t, d.read, "payloads read while nothing changes")
}

// Each letter needs room in both targets, which have it in turn.
func TestKeptDeadLettersDrainIntoTwoFullQueues(t *testing.T) {
	t.Parallel()
	const letters = 300
	d := newDrain(t, 1)
	d.target("a", 1, "k")
	d.target("b", 1, "k")
	for range letters {
		d.publish(0, "k")
	}
	var want []int
	for i := range letters {
		require.True(t, d.take([]string{"a", "b"}[i%2]) && d.take([]string{"b", "a"}[i%2]))
		want = append(want, i, i)
	}
	require.Equal(t, want, d.all)
	require.Less(t, d.read, 12*letters, "payloads read")
}

func TestKeptDeadLettersAllArriveWhateverChanges(t *testing.T) {
	t.Parallel()
	for range 10 {
		seed := rand.Uint64()
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng, d := rand.New(rand.NewPCG(seed, 0)), newDrain(t, 3)
			keys := []string{"a", "b", "c"}
			for _, key := range keys {
				d.target(key, 1+rng.IntN(3))
			}
			for range 400 {
				switch key := keys[rng.IntN(len(keys))]; rng.IntN(12) {
				case 0:
					d.run(fmt.Sprintf("%s %s exchange=x key=%s", []string{"bind", "unbind"}[rng.IntN(2)], key, key))
				case 1:
					d.cold = !d.cold
				case 2:
					d.supply()
				case 3:
					d.wait(rng.Int64N(1500))
				case 4, 5, 6:
					d.take(key)
				default:
					d.publish(rng.IntN(3), key)
				}
			}
			for _, key := range keys {
				d.run(fmt.Sprintf("bind %s exchange=x key=%s", key, key))
			}
			d.wait(recheckAfter)
			for _, key := range keys {
				d.takeAll(key)
			}
			require.Equal(t, d.sent, d.got)
		})
	}
}
