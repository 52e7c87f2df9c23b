package broker

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record"
)

// operatorTasks returns what an operator may ask for at any moment. Any of it may be refused.
func operatorTasks(b *Broker, rng *rand.Rand) []func() {
	var by record.Actor
	name := string(rune('a' + rng.IntN(3)))
	policy := record.Parameter{Component: Policy, VHost: "/", Name: name, Value: fmt.Sprintf(`{"pattern":"%s","definition":{%s}}`, name,
		[]string{`"max-length":1`, `"message-ttl":5`, `"expires":100`, `"dead-letter-exchange":"x"`, `"alternate-exchange":"y"`}[rng.IntN(5)])}
	visit := func(ops ...command.Op) func() {
		return func() { _, _ = b.Request(record.ConnectionOpen{VHost: "/", User: "guest"}, ops...) }
	}
	return []func(){
		func() { _ = b.SetParameter(policy) },
		func() { _ = b.ClearParameter(keyOf(&policy), by) },
		func() {
			_, _ = b.Import(&Definitions{
				VHosts: []string{"/"}, Parameters: []record.Parameter{policy}, Queues: []QueueDefinition{{VHost: "/", DeclareQueue: command.DeclareQueue{Queue: name, Durable: true}}},
			}, ImportOptions{Whole: rng.IntN(3) == 0})
		},
		visit(&command.DeleteQueue{Queue: name}),
		visit(&command.Get{Queue: name}, &command.Get{Queue: name}),
		visit(&command.DeleteExchange{Exchange: "x", IfUnused: rng.IntN(2) == 0}),
		func() {
			_ = b.Grant(record.Grant{User: "guest", VHost: "/", Configure: ".*", Write: ".*", Read: "[^" + name + "]"})
		},
		func() {
			if all := inOrder(b.connections); len(all) > 0 {
				_ = b.Disconnect(all[rng.IntN(len(all))].number, "go", by)
			}
		},
		[]func(){
			func() { _ = b.DeleteVHost("/", by) },
			func() { _ = b.DeleteUser("guest", by) },
			func() { _ = b.Revoke("guest", "/", by) },
			func() {}, func() {}, func() {},
		}[rng.IntN(6)],
	}
}

// However tasks interleave, all of them end, and leave nothing suspended or undone.
func TestRandomTasksAllEnd(t *testing.T) {
	t.Parallel()
	for range 8 {
		seed := rand.Uint64()
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng, r := rand.New(rand.NewPCG(seed, 0)), slicedRig(t)
			for i := range 600 {
				b := r.broker
				if rng.IntN(8) == 0 {
					tasks := operatorTasks(b, rng)
					r.step(func() { b.Run(tasks[rng.IntN(len(tasks))]) })
				}
				if u := b.users["guest"]; u == nil || u.grants["/"] == nil || i%50 == 0 {
					r.do(func() {
						_ = b.AddVHost("/", record.Actor{})
						_ = b.AddUser("guest", nil, []byte("hash"), record.Actor{})
						_ = b.Grant(record.FullGrant("guest", "/"))
					})
				}
				// The one needs whole steps, and the other only takes time.
				if text := randomLine(rng); !strings.HasPrefix(text, "fail") && !strings.Contains(text, " size=") {
					r.run(text)
				}
				if i%40 == 39 {
					r.requireTasksToEnd()
				}
			}
		})
	}
}

func (r *rig) requireTasksToEnd() {
	b := r.broker
	for steps := 0; b.NextTimer() != 0 && b.NextTimer() <= r.now+1; steps++ {
		require.Less(r.t, steps, 100_000, "%d tasks do not end", len(b.tasks.suspended))
		r.step(b.RunTimers)
	}
	require.Empty(r.t, b.tasks.suspended)
	require.Zero(r.t, b.deletions+b.policyChanges)
	for _, q := range b.queues {
		require.Zero(r.t, q.suspensions, "%s", q)
	}
	for _, c := range b.connections {
		require.False(r.t, c.closed || c.task != nil, "connection %d", c.number)
	}
	require.Empty(r.t, r.brokenInvariant(), r.show())
}
