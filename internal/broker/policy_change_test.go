package broker

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

// newSlicingRig returns one with short steps, whose offloaded work waits for turn.
func newSlicingRig(t *testing.T) *rig {
	t.Parallel()
	r := newRig(t)
	r.broker.SetStepBudget(64)
	r.broker.EnableOffloading()
	return r
}

// turn does one piece of offloaded work, or else takes one step of the tasks.
func (r *rig) turn() {
	if o := r.broker.TakeOffloaded(); o != nil {
		o.Work()
		r.step(func() { r.broker.FinishOffloaded(o) })
	} else {
		r.now = max(r.now, r.broker.tasks.due.at)
		r.step(r.broker.RunTimers)
	}
}

// interleave runs f as a task, and calls between before each of its later steps. It returns how many those were.
func (r *rig) interleave(f func(), between func(step int)) (steps int) {
	var done bool
	r.step(func() { r.broker.Run(func() { f(); done = true }) })
	for ; !done; steps++ {
		between(steps)
		r.turn()
	}
	return steps
}

func policyRecord(name, pattern, definition string) record.Parameter {
	return record.Parameter{Component: Policy, VHost: "/", Name: name, Value: `{"pattern":"` + pattern + `","definition":{` + definition + `}}`}
}

func TestAPolicyHoldsForAllQueuesFromOneMoment(t *testing.T) {
	const queues = 300
	r := newSlicingRig(t)
	r.play("confirms", "queue unrouted", "bind unrouted exchange=amq.fanout")
	for i := range queues {
		r.play(fmt.Sprint("queue q", i), fmt.Sprintf("exchange q%d type=direct", i))
	}
	full := policyRecord("full", `^(?!x)q`, `"max-length":0,"overflow":"reject-publish","alternate-exchange":"amq.fanout"`)
	for round, change := range []func() error{
		func() error { return r.broker.SetParameter(full) },
		func() error { return r.broker.ClearParameter(keyOf(&full), record.Actor{}) },
	} {
		var late []string
		var before, after int
		probe := func(name string) {
			inForce := r.broker.Parameter(keyOf(&full)) != nil
			require.Equal(t, inForce, strings.HasPrefix(r.play("publish m key="+name), "refuse"), "queue %s", name)
			require.Equal(t, !inForce, strings.HasPrefix(r.play("publish m mandatory exchange="+name), "return"), "exchange %s", name)
		}
		r.interleave(func() { r.check(change()) }, func(step int) {
			if (r.broker.Parameter(keyOf(&full)) != nil) == (round == 0) {
				after++
			} else {
				before++
			}
			late = append(late, fmt.Sprint("q-", round, "-", step))
			r.play("queue "+late[step], "exchange "+late[step]+" type=direct")
			probe(late[step/2])
			probe(fmt.Sprint("q", queues-1-step%queues))
		})
		require.Greater(t, min(before, after), 10, "steps before and after the record")
		for _, name := range late {
			probe(name)
		}
	}
}

func TestANewLimitHoldsBeforeTheSweepReachesAQueue(t *testing.T) {
	const queues = 100
	r := newSlicingRig(t)
	for i := range queues {
		r.play(fmt.Sprint("queue q", i), fmt.Sprint("publish a,b,c,d key=q", i))
	}
	r.play("queue dead", "qos 1", "consume q99", "get q98")
	short := policyRecord("short", "^q", `"max-length":1,"dead-letter-exchange":"","dead-letter-routing-key":"dead"`)
	var probed bool
	written := len(r.records)
	r.interleave(func() { r.check(r.broker.SetParameter(short)) }, func(int) {
		require.Less(t, len(r.records)-written, 200, "records of one step")
		if r.broker.Parameter(keyOf(&short)) != nil && !probed {
			probed = true
			require.NotNil(t, r.broker.vhosts["/"].queues["q97"].plan, "the sweep has been there")
			require.Equal(t, "deliver d to=c tag=3", r.play("ack 1"))
			require.Equal(t, "get d tag=4", r.play("get q97"))
			r.play("reject 2")
			require.Contains(t, r.show(), "a(rejected from q98 ×1)")
		}
		written = len(r.records)
	})
	r.wait(1)
	require.True(t, probed)
	require.EqualValues(t, 3*queues-1, r.broker.vhosts["/"].queues["dead"].ready())
}

func TestChangesOfPolicyTakeTurns(t *testing.T) {
	r := newSlicingRig(t)
	for i := range 100 {
		r.play(fmt.Sprint("queue q", i))
	}
	first, second := policyRecord("a", "^q", `"max-length":1`), policyRecord("b", "^q", `"max-length":2`)
	var done bool
	r.step(func() { r.broker.Run(func() { r.check(r.broker.SetParameter(first)) }) })
	r.step(func() { r.broker.Run(func() { r.check(r.broker.SetParameter(second)); done = true }) })
	r.interleave(func() {
		r.broker.await(func() bool { return done })
		r.check(r.broker.ClearParameter(keyOf(&first), record.Actor{}))
	}, func(int) {})
	for _, q := range r.broker.queues {
		require.EqualValues(t, 2, q.maxLength)
	}
}

func TestAPolicyWhosePatternIsHugeOnceCompiledIsRefused(t *testing.T) {
	r := policyRecord("p", strings.Repeat("a{1000}", 21), `"max-length":1`)
	require.ErrorContains(t, CheckParameter(&r), "more than 20000 terms")
}

func TestASlowMatchIsNotMadeInAStep(t *testing.T) {
	const value = `{"pattern":"` + slowPattern + `","definition":{"max-length":1}}`
	const slowGrant = `^(?!(a|aa)+\1$)`
	grant := func(r *rig, g record.Grant) {
		g.User, g.VHost = "guest", "/"
		r.do(func() { r.check(r.broker.Grant(g)) })
	}
	for name, test := range map[string]struct {
		prepare    func(*rig)
		line, want string
	}{
		"a permission": {func(r *rig) { grant(r, record.Grant{Configure: slowGrant}) }, "queue " + slowName, "ACCESS_REFUSED"},
		"a topic permission": {
			func(r *rig) { r.play(`set topic-permissions guest {"amq.topic":{"write":"` + slowPattern + `"}}`) },
			"publish m exchange=amq.topic key=" + slowName, "ACCESS_REFUSED",
		},
		"a policy": {func(r *rig) { r.play("set policy p " + value) }, "queue " + slowName, "cannot tell whether policy 'p' applies"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSlicingRig(t)
			test.prepare(r)
			require.Empty(t, r.play(test.line))
			require.True(t, r.broker.HasOffloaded())
			for r.clients[""].connection.Busy() != nil {
				r.turn()
			}
			require.Contains(t, r.play(), test.want)
		})
	}
}

// So many matches do not fit in a step, though each is quick.
func TestACommandGoesOnOnceItsMatchesHaveBeenOffloaded(t *testing.T) {
	r := newSlicingRig(t)
	for i := range 300 {
		r.step(func() {
			r.check(r.broker.SetParameter(policyRecord(fmt.Sprint("p", i), strings.Repeat("z", 1000), `"max-length":5`)))
		})
	}
	r.play(`set policy z {"pattern":"^amq.gen","definition":{"max-length":7}}`)
	r.client("").send(1, request{Method: &wire.QueueDeclare{}})
	require.True(t, r.broker.HasOffloaded())
	for r.clients[""].connection.Busy() != nil {
		r.turn()
	}
	require.Len(t, r.broker.queues, 1)
	require.EqualValues(t, 7, inOrder(r.broker.queues)[0].maxLength)
}

func TestAConsumerGetsNothingWhileItsNewPermissionIsMatched(t *testing.T) {
	r := newSlicingRig(t)
	r.play("queue "+slowName, "queue jobs", "consume "+slowName+" as=slow", "consume jobs as=quick")
	r.do(func() {
		r.check(r.broker.Grant(record.Grant{User: "guest", VHost: "/", Write: ".*", Read: `^jobs$|^(?!(a|aa)+\1$)a`}))
	})
	require.Empty(t, r.play("publish m key="+slowName))
	for len(r.broker.tasks.suspended) > 0 {
		r.turn()
	}
	require.Equal(t, "cancel slow\ndeliver m to=quick tag=1", r.play("publish m key=jobs"))
}

func manyDefinitions(queues int) *Definitions {
	d := &Definitions{VHosts: []string{"new"}, Parameters: []record.Parameter{policyRecord("p", "^q", `"max-length":1`)}}
	for i := range queues {
		for _, vhost := range []string{"/", "new"} {
			name := fmt.Sprint("q", i)
			d.Queues = append(d.Queues, QueueDefinition{vhost, command.DeclareQueue{Queue: name, Durable: true}})
			d.Bindings = append(d.Bindings, BindingInfo{VHost: vhost, Source: "amq.direct", Destination: name, ToQueue: true, RoutingKey: name})
		}
	}
	return d
}

func TestAnImportIsCheckedInSlicesAndMadeInOneStep(t *testing.T) {
	const queues = 100
	r := newSlicingRig(t)
	r.play("queue q-old")
	steps := r.interleave(func() {
		plan, err := r.broker.Import(manyDefinitions(queues), ImportOptions{})
		r.check(err)
		require.Empty(t, plan.Problems)
	}, func(step int) {
		_, imported := r.broker.vhosts["new"]
		require.Len(t, r.broker.queues, 1+step+map[bool]int{true: 2 * queues}[imported])
		r.play(fmt.Sprint("queue q-late", step))
	})
	require.Greater(t, steps, 20)
	for _, q := range r.broker.vhosts["/"].queues {
		require.EqualValues(t, 1, q.maxLength, q.name)
	}
	require.Equal(t, "get b tag=1", r.play("publish a,b exchange=amq.direct key=q7", "get q7"))
}

func TestAnImportThatIsUpsetChangesNothing(t *testing.T) {
	for _, upset := range []string{"queue q1 x-max-length=5", "delete q0", "bind q0 exchange=amq.direct key=q0", `set global g 1`} {
		t.Run(upset, func(t *testing.T) {
			r := newSlicingRig(t)
			r.play("queue q0")
			var err error
			r.interleave(func() { _, err = r.broker.Import(manyDefinitions(100), ImportOptions{}) }, func(step int) {
				if step == 40 {
					r.play(upset)
				}
			})
			require.ErrorIs(t, err, ErrOutdated)
			require.LessOrEqual(t, len(r.broker.queues), 2)
			require.Nil(t, r.broker.vhosts["new"])
			require.Nil(t, r.broker.vhosts["/"].change)
		})
	}
}

func TestAnInvalidPolicyValueIsReportedWithThePolicysName(t *testing.T) {
	err := CheckParameter(&record.Parameter{Component: Policy, VHost: "/", Name: "p", Value: `{"pattern":"","definition":{"max-length":-1}}`})
	require.EqualError(t, err, `policy "p" in vhost "/" is not valid: invalid arg 'x-max-length' for a policy: it must be at least 0, not -1`)
	require.ErrorIs(t, err, ErrInvalid)
	require.NotErrorAs(t, err, new(*status.Error), "the HTTP API would send only that error's message")
}
