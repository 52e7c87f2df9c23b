package definitions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/broker"
)

func (t *translation) policy(component string, p policy) {
	in, where, ok := t.resolveVHost(component, p.Name, p.VHost)
	if !ok {
		return
	}
	if p.Pattern == nil {
		t.problem("%s has no pattern; an empty one matches every name", where)
		return
	}
	kept := map[string]any{}
	var mirrors bool
	for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
		switch err := broker.CheckPolicyKey(component, key); {
		case strings.HasPrefix(key, "ha-"):
			mirrors = true
			t.note(fmt.Sprintf("the policy key %q is about RabbitMQ's nodes, and is left out", key), where)
		case err != nil:
			t.unsupported(err.Error()+" in Spoor", where)
		default:
			if kept[key] = p.Definition[key]; broker.IsIgnoredPolicyKey(key) {
				t.note(fmt.Sprintf("the policy key %q is kept, and has no effect", key), where)
			}
		}
	}
	if mirrors && kept["queue-mode"] == nil && kept["queue-master-locator"] == nil && p.ApplyTo != "classic_queues" && p.ApplyTo != "exchanges" {
		key, value := "queue-mode", "default"
		if component == broker.OperatorPolicy {
			key, value = "queue-master-locator", "client-local"
		}
		kept[key] = value
		t.note(fmt.Sprintf("a policy with ha- keys gets %s, which has no effect, so that it still passes over quorum queues and streams", key), where)
	}
	if len(kept) == 0 && len(p.Definition) > 0 {
		// Without this policy, one with a lower priority would take effect.
		kept["queue-version"] = 2
		t.note("a policy that has no key left gets queue-version, which has no effect, so that it still outranks others", where)
	}
	t.setParameter(component, in, p.Name, broker.PolicyValue{Pattern: *p.Pattern, ApplyTo: cmp.Or(p.ApplyTo, "all"), Definition: kept, Priority: p.Priority})
}

// noteUnappliedPolicies notes the queues that a policy in the file matches but is not applied to.
func (t *translation) noteUnappliedPolicies(plan *broker.Import) {
	for _, r := range t.Parameters {
		key := broker.ParameterKey{Component: r.Component, VHost: r.VHost, Name: r.Name}
		for _, skipped := range plan.SkippedQueues[key] {
			text := fmt.Sprintf("%s passes over these %s queues, as RabbitMQ does, because of %s", key, skipped.Type, strings.Join(skipped.Keys, " and "))
			for _, name := range skipped.Queues {
				t.note(text, fmt.Sprintf("%q", name))
			}
		}
	}
}
