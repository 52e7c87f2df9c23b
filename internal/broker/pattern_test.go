package broker

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record"
)

// slowPattern matches slowName, but only after years.
const slowPattern = `^(?!(a|aa)+\\1$)`

var slowName = strings.Repeat("a", 200) + "!"

func TestAMatchThatRunsOutOfTimeGrantsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.step(func() {
		r.check(r.broker.Grant(record.Grant{User: "guest", VHost: "/", Configure: strings.Replace(slowPattern, `\\`, `\`, 1), Write: ".*"}))
	})
	require.Empty(t, r.play("queue jobs", `set topic-permissions guest {"amq.topic":{"write":"`+slowPattern+`"}}`, "publish m exchange=amq.topic key=b"))
	require.Regexp(t, "ACCESS_REFUSED - configure access to queue 'aa' .* user 'guest'$", r.play("queue aa"))
	require.Contains(t, r.play("queue "+slowName), "ACCESS_REFUSED - configure access")
	require.Contains(t, r.play("publish m exchange=amq.topic key="+slowName), "ACCESS_REFUSED - write access to topic")
	require.Equal(t, "jobs", r.play("show"))
}

func TestAMatchThatRunsOutOfTimeRefusesThePolicyOrTheDeclaration(t *testing.T) {
	t.Parallel()
	const value = `{"pattern":"` + slowPattern + `","definition":{"max-length":1}}`
	for _, declare := range []string{"queue " + slowName, "exchange " + slowName + " type=direct"} {
		r := newRig(t)
		require.Contains(t, r.play(declare, "set policy p "+value), "takes too long")
		require.Empty(t, r.broker.parameters)

		// That another policy outranks it does not help, since that one may go.
		r = newRig(t)
		require.Empty(t, r.play("set policy p "+value, `set policy q {"pattern":"","priority":1,"definition":{"max-length":1}}`))
		require.Contains(t, r.play(declare), "PRECONDITION_FAILED - cannot tell whether policy 'p' applies")
	}

	r := newRig(t)
	policies := []record.Parameter{{Component: Policy, VHost: "/", Name: "p", Value: value}}
	queues := []QueueDefinition{{"/", command.DeclareQueue{Queue: slowName, Durable: true}}}
	refuses := func(d Definitions) {
		plan, err := r.broker.Import(&d, ImportOptions{DryRun: true})
		require.NoError(t, err)
		problems := plan.Problems
		require.Len(t, problems, 1)
		require.ErrorContains(t, problems[0], "takes too long")
	}
	refuses(Definitions{Parameters: policies, Queues: queues})
	r.play("set policy p " + value)
	refuses(Definitions{Queues: queues})
	r.play("clear policy p", "queue "+slowName)
	refuses(Definitions{Parameters: policies})
}
