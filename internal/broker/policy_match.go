package broker

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/text/pattern"
)

// A MatchStatus says what a policy does to a queue or an exchange.
type MatchStatus string

// Each but MatchReleased means that the policy's pattern matches.
const (
	MatchApplies MatchStatus = "applies"
	// MatchOutranked means that a policy of a higher priority applies instead.
	MatchOutranked MatchStatus = "outranked"
	// MatchSkipped means that the policy has keys for another type of queue.
	MatchSkipped MatchStatus = "skipped"
	// MatchReleased means that the policy applies now, and would no longer match.
	MatchReleased MatchStatus = "released"
)

// PolicyMatch is a queue or an exchange that a policy matches, or would no longer match.
type PolicyMatch struct {
	// Kind is queue or exchange.
	Kind   string      `json:"kind"`
	Name   string      `json:"name"`
	Status MatchStatus `json:"status"`
	// Current is the policy of the same component that applies now, and Next the one that would. Either may be empty.
	Current string `json:"current"`
	Next    string `json:"next"`
	// ForeignKeys are the reason for MatchSkipped.
	ForeignKeys []string `json:"foreign_keys,omitempty"`
	// Dropped is how many Ready messages would be over the queue's max-length, and be dropped or dead-lettered at once.
	Dropped uint64 `json:"dropped,omitempty"`
}

// Compare gives the order of a listing, with the queues first.
func (m PolicyMatch) Compare(other PolicyMatch) int {
	return cmp.Or(cmp.Compare(other.Kind, m.Kind), cmp.Compare(m.Name, other.Name))
}

// PolicyMatches returns, in order, what a policy would match if it were set to next, or were removed if next is nil. It
// matches the names outside the lock.
func (s *Scan) PolicyMatches(key ParameterKey, next *record.Parameter) ([]PolicyMatch, error) {
	var added []*policy
	var parsed any
	var err error
	if next != nil {
		if parsed, err = parseParameter(next); err != nil {
			return nil, err
		}
		added = []*policy{parsed.(*policy)}
	}
	var old *policy
	var present []*policy
	s.Peek(func(b *Broker) {
		var v *vhost
		if v, err = b.findVHost(key.VHost); err == nil {
			old, present = parsedAs[*policy](b.parameters[key]), v.policies
		}
		if err == nil && next != nil && (old == nil || b.parameters[key].set.Value != next.Value) {
			err = b.admitParameter(key, parsed)
		} else if next != nil {
			added = []*policy{old}
		}
	})
	if err != nil || s.err != nil {
		return nil, err
	}
	rivals := slices.DeleteFunc(slices.Clone(present), func(p *policy) bool { return p == old || p.operator != (key.Component == OperatorPolicy) })
	all := withPolicies(rivals, added, nil)
	of := func(g *appliedPolicies) **policy {
		if key.Component == OperatorPolicy {
			return &g.operatorPolicy
		}
		return &g.policy
	}

	var matches []PolicyMatch
	var budget pattern.Budget
	for t := range s.matchTargets(key.VHost) {
		m := PolicyMatch{Kind: "queue", Name: t.name, Status: MatchReleased, Current: nameOf(*of(&t.present))}
		matched := false
		if next != nil && added[0].targets(t.target) {
			if matched, err = budget.Match(added[0].pattern, t.name); err != nil {
				return nil, fmt.Errorf("%s %w: %w", key, ErrInvalid, err)
			}
		}
		if !matched && m.Current != key.Name {
			continue
		}
		if t.target == exchangeTarget {
			m.Kind = "exchange"
		}
		// The name may be newer than a policy that has been removed since, and so may never have been matched against it.
		chosen, err := choose(all, t.target, t.name, new(pattern.Budget))
		if err != nil {
			return nil, fmt.Errorf("%s %w: %w", key, ErrInvalid, err)
		}
		switch m.Next = nameOf(*of(&chosen)); {
		case !matched:
		case m.Next == key.Name:
			m.Status = MatchApplies
		case !added[0].format1 && len(added[0].foreignKeys(t.target)) > 0:
			m.Status, m.ForeignKeys = MatchSkipped, added[0].foreignKeys(t.target)
		default:
			m.Status = MatchOutranked
		}
		*of(&t.present) = *of(&chosen)
		m.Dropped = t.overLength(t.present)
		matches = append(matches, m)
	}
	return Sorted(slices.Values(matches)), nil
}

func nameOf(p *policy) string {
	if p == nil {
		return ""
	}
	return p.name
}

// A matchTarget is a policyTarget with what a length limit needs to know of a queue.
type matchTarget struct {
	policyTarget
	declared *record.QueueDeclare
	kind     queueKind
	ready    uint64
}

// overLength returns how many Ready messages the max-length that comes with some policies would remove.
func (t *matchTarget) overLength(g appliedPolicies) uint64 {
	if t.ready == 0 || t.kind == stream {
		return 0
	}
	q := newQueue(t.declared, t.kind)
	if q.applyPolicies(g); q.overflow != dropHead || q.maxLength == none {
		return 0
	}
	return t.ready - min(t.ready, uint64(q.maxLength))
}

func (s *Scan) matchTargets(vhost string) iter.Seq[matchTarget] {
	return inBatches(s, func(w *walk, found func(matchTarget)) {
		for v := range named(w, s.b.vhosts, vhost) {
			for q := range within(w, v.queues) {
				q.refreshPolicies()
				found(matchTarget{targetOfQueue(q), q.declared, q.kind, q.indexed.Counts().Ready})
			}
			for x := range within(w, v.exchanges) {
				if x.refreshPolicies(); x.name != "" {
					found(matchTarget{policyTarget: targetOfExchange(x)})
				}
			}
		}
	})
}
