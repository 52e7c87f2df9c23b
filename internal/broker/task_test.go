package broker

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
)

// slicedRig returns a rig whose steps do next to nothing, after some lines that have run in whole steps.
func slicedRig(t *testing.T, lines ...string) *rig {
	r := newRig(t)
	r.runAll(lines...)
	r.budget = 2
	r.broker.SetStepBudget(r.budget)
	return r
}

// runAll returns what clients saw of the lines.
func (r *rig) runAll(lines ...string) []string {
	r.seen = nil
	for _, line := range lines {
		r.run(line)
	}
	return slices.Clone(r.seen)
}

func (r *rig) requireUnfinished() {
	r.t.Helper()
	require.NotEmpty(r.t, r.broker.tasks.suspended, "the work took one step")
}

func repeatLine(n int, format string) (lines []string) {
	for i := range n {
		lines = append(lines, strings.ReplaceAll(format, "#", fmt.Sprint(i)))
	}
	return lines
}

func TestNoMessageOvertakesThoseThatAreStillToComeBack(t *testing.T) {
	for _, how := range []string{"lose", "close", "recover", "nack 0 multiple requeue", "ack 99"} {
		t.Run(how, func(t *testing.T) {
			// The tags of a and b are the latest, so they come back last.
			r := slicedRig(t, "queue q", "queue other", "publish a,b,c,d,e,f key=q", "get q channel=2", "get q channel=2",
				"consume q as=old", "close channel=2", "cancel old", "publish g key=q", "get other client=2", "get other client=3")
			r.run(how)
			r.requireUnfinished()

			require.Equal(t, []string{"get x tag=1"}, r.runAll("publish x key=other client=3", "publish h key=q client=3", "get other client=3"))
			r.requireUnfinished()

			seen := r.runAll(slices.Repeat([]string{"get q client=2"}, 9)...)
			seen = append(seen, r.runAll("wait 1")...)
			seen = slices.DeleteFunc(seen, func(s string) bool { return strings.HasPrefix(s, "channel closed") })
			require.Equal(t, []string{
				"get a(redelivered) tag=1", "get b(redelivered) tag=2", "get c(redelivered) tag=3", "get d(redelivered) tag=4",
				"get e(redelivered) tag=5", "get f(redelivered) tag=6", "get g tag=7", "get h tag=8", "empty",
			}, seen)
		})
	}
}

func TestAClosingConnectionsExclusiveQueuesCanBeDeclaredAgain(t *testing.T) {
	r := slicedRig(t, append(repeatLine(9, "queue q# exclusive"), "publish a key=q8", "confirms client=2")...)
	r.run("lose")
	r.requireUnfinished()
	r.runAll("queue q8 exclusive client=2")
	require.Equal(t, []string{"empty", "q8"}, r.runAll("get q8 client=2", "wait 1", "show"))
}

func TestAHalfDeletedQueueTakesNoMessages(t *testing.T) {
	for _, kind := range []string{"direct", "fanout", "topic", "headers", "x-consistent-hash"} {
		t.Run(kind, func(t *testing.T) {
			lines := []string{"queue q", "queue spare", "exchange other type=fanout", "bind spare exchange=other", "exchange x type=" + kind + " alternate-exchange=other"}
			lines = append(append(lines, repeatLine(9, "bind q exchange=amq.direct key=#")...), "bind q exchange=x key=1", "get spare client=2")
			r := slicedRig(t, lines...)
			r.run("delete q")
			require.Equal(t, []string{"return b", "get a tag=1"},
				r.runAll("publish a exchange=x key=1 client=2", "publish b key=q mandatory client=2", "get spare client=2"))
			r.requireUnfinished()
		})
	}
}

func TestADeletionThatACrashInterruptsIsFinished(t *testing.T) {
	lines := slices.Concat([]string{"queue q", "queue kept", "exchange x type=direct", "exchange spent type=fanout auto-delete", "bind q exchange=spent", "publish a key=q"},
		repeatLine(5, "bind q exchange=x key=#"), repeatLine(5, "bind kept exchange=x key=#"), repeatLine(3, "consume q as=c# client=2"))
	for name, begin := range map[string]func(*rig){
		"queue":    func(r *rig) { r.run("delete q") },
		"exchange": func(r *rig) { r.run("delete-exchange x") },
		"vhost": func(r *rig) {
			r.step(func() { r.broker.Run(func() { r.check(r.broker.DeleteVHost("/", record.Actor{})) }) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inForce := func(r *rig) (all []string) {
				for _, d := range r.state.Definitions() {
					all = append(all, fmt.Sprintf("%T %d", d.Record, d.Number))
				}
				return all
			}
			whole := slicedRig(t, lines...)
			begin(whole)
			whole.requireUnfinished()
			whole.runAll("wait 1", "crash")
			for steps, unfinished := 0, true; unfinished; steps++ {
				r := slicedRig(t, lines...)
				begin(r)
				for range steps {
					r.step(r.broker.RunTimers)
				}
				unfinished = len(r.broker.tasks.suspended) > 0
				r.run("crash")
				require.Equal(t, inForce(whole), inForce(r), "after %d steps", steps)
			}
		})
	}
}

func TestADeletedUsersConnectionsAllStopAtOnce(t *testing.T) {
	r := slicedRig(t, "queue q", "publish a,b,c,d,e,f key=q", "consume q", "consume q client=2")
	second := r.client("2")
	r.step(func() { r.broker.Run(func() { r.check(r.broker.DeleteUser("guest", record.Actor{})) }) })
	r.requireUnfinished()
	second.send(1, r.publishCommand("late", line{}))
	require.Equal(t, slices.Repeat([]string{"connection closed: CONNECTION_FORCED - user 'guest' is deleted"}, 2), r.runAll("wait 1"))
	require.Equal(t, "q ready=[a(redelivered) b(redelivered) c(redelivered) d(redelivered) e(redelivered) f(redelivered)]\n", r.show())
}

func TestATTLOfZeroGetsItsChanceInEveryQueueOfAFanOut(t *testing.T) {
	r := slicedRig(t, slices.Concat(repeatLine(9, "queue q# x-message-ttl=0"), repeatLine(9, "bind q# exchange=amq.fanout"), repeatLine(9, "consume q# as=c#"))...)
	require.Len(t, r.runAll("publish a exchange=amq.fanout", "wait 1"), 9)
}

// No step may cost time in proportion to what a client holds, or to the topology.
func TestNoStepDoesMoreThanAFewBudgets(t *testing.T) {
	const size, budget = 2000, 64
	held := []string{"queue q", "publish " + strings.Repeat("m,", size-1) + "m key=q", "consume q"}
	queues := slices.Concat(repeatLine(size/2, "queue q# exclusive"), repeatLine(size/2, "bind q# exchange=amq.fanout"), repeatLine(size/2, "consume q# as=c#"))
	bindings := append([]string{"queue q", "exchange x type=fanout"}, repeatLine(size, "bind q exchange=x key=#")...)
	for _, c := range []struct {
		setup []string
		line  string
	}{
		{held, "lose"}, {held, "close"}, {held, "ack 0 multiple"}, {held, "nack 0 multiple"}, {held, "crash"}, {held, "restart"},
		{queues, "lose"}, {queues, "crash"}, {bindings, "delete q"}, {bindings, "delete-exchange x"},
	} {
		r := slicedRig(t, c.setup...)
		r.budget = budget
		r.broker.SetStepBudget(budget)
		before := len(r.records)
		r.runAll(c.line, "wait 100")
		// Each step has a time of its own.
		moved := map[int64]int{}
		for _, stored := range r.records[before:] {
			switch decoded, _ := record.Decode(stored.Body); decoded := decoded.(type) {
			case *record.Requeue:
				moved[stored.Time] += len(decoded.Items)
			case *record.Ack:
				moved[stored.Time] += len(decoded.Items)
			case *record.Remove:
				moved[stored.Time] += len(decoded.Items)
			default:
				moved[stored.Time]++
			}
		}
		require.Greater(t, len(moved), 3, c.line)
		for _, n := range moved {
			require.LessOrEqual(t, n, 6*budget, c.line)
		}
	}
}

func TestAnOverdueDeliveryIsFoundBehindOthersWithLongerTimeouts(t *testing.T) {
	r := slicedRig(t, "queue slow", "queue quick x-consumer-timeout=100", "publish a,b,c,d,e,f,g,h key=slow", "consume slow", "publish z key=quick", "get quick")
	require.Empty(t, r.runAll("wait 99"))
	seen := r.runAll("wait 2")
	require.Len(t, seen, 1)
	require.Contains(t, seen[0], "Timeout value used: 100 ms")
}

// A cluster's next leader takes a log that ends with anything else for a crash.
func TestNothingFollowsTheRecordOfAStop(t *testing.T) {
	r := slicedRig(t, "queue q", "publish a,b,c,d,e,f key=q", "consume q", "queue brief x-message-ttl=1000", "publish z key=brief")
	r.step(func() { r.broker.Run(r.broker.Stop) })
	r.requireUnfinished()
	// The message falls due in the step that ends the stop.
	r.broker.SetStepBudget(defaultStepBudget)
	r.now = r.now.AddMillis(2000)
	r.step(r.broker.RunTimers)
	last, err := record.Decode(r.records[len(r.records)-1].Body)
	require.NoError(t, err)
	require.IsType(t, &record.Stop{}, last)
}
