package definitions

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
)

// policiesOf returns the policy and the operator policy of each queue.
func (r *fixture) policiesOf() map[string]string {
	all := map[string]string{}
	require.NoError(r.t, r.Do(r.t.Context(), func(b *broker.Broker) error {
		for _, q := range b.Queues(broker.Any, broker.Any) {
			all[q.Name] = q.Policy + "," + q.OperatorPolicy
		}
		return nil
	}))
	return all
}

func TestAnImportReportsTheQueuesThatItsPoliciesDoNotApplyTo(t *testing.T) {
	r := newFixture(t)
	r.load(`{"queues":[{"name":"old"},{"name":"skip"}]}`, Options{VHost: "/"})
	const file = `{"policies":[{"name":"poison","pattern":"^(?!skip)","definition":{"delivery-limit":2,"max-length":5}}],
		"queues":[{"name":"new"},{"name":"safe","arguments":{"x-queue-type":"quorum"}},{"name":"log","arguments":{"x-queue-type":"stream"}}]}`
	for _, dry := range []bool{true, false} {
		assert.Equal(t, []string{
			`policy "poison" in vhost "/" passes over these classic queues, as RabbitMQ does, because of delivery-limit: "new"; "old"`,
			`policy "poison" in vhost "/" passes over these stream queues, as RabbitMQ does, because of delivery-limit and max-length: "log"`,
		}, r.load(file, Options{VHost: "/", DryRun: dry}).Notes)
	}
	assert.Equal(t, map[string]string{"old": ",", "skip": ",", "new": ",", "safe": "poison,", "log": ","}, r.policiesOf())
}

func TestAMirroringPolicyStillAppliesOnlyToClassicQueues(t *testing.T) {
	r := newFixture(t)
	const value = `"pattern":"","definition":{"ha-mode":"all","message-ttl":5}`
	r.load(`{"policies":[{"name":"ha",`+value+`}],"parameters":[{"component":"operator_policy","name":"cap","value":{`+value+`}}],
		"queues":[{"name":"mirrored"},{"name":"safe","arguments":{"x-queue-type":"quorum"}}]}`, Options{VHost: "/"})
	assert.Equal(t, map[string]string{"mirrored": "ha,cap", "safe": ","}, r.policiesOf())
}
