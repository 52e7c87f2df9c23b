package replay

import (
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

// link gives each member its parent, and returns those that have none. A parent is always earlier, so there is no cycle.
func (f *flow) link() (roots []*flowMember) {
	earlier := map[flowID][]*flowMember{}
	for _, n := range f.messages() {
		m := f.members[n]
		parent := f.chooseParent(m, earlier)
		if m.Inferred = m.Link == LinkInferred; parent == nil {
			roots = append(roots, m)
		} else {
			m.Parent, parent.children = parent.Message, append(parent.children, m)
		}
		for _, id := range m.ids() {
			if id.value != "" {
				earlier[id] = append(earlier[id], m)
			}
		}
	}
	return roots
}

// chooseParent sets m's Link, and returns its parent or nil. earlier has the members before it, by their ids.
func (f *flow) chooseParent(m *flowMember, earlier map[flowID][]*flowMember) *flowMember {
	if m.copyOf != 0 {
		m.Link = LinkCopy
		return f.members[m.copyOf]
	}
	if named := earlier[m.answers()]; len(named) > 0 {
		m.Link = LinkMessageID
		if parent := m.handled(named); parent != nil {
			return parent
		}
		return named[len(named)-1]
	}
	for _, id := range []flowID{m.traceID(), m.correlationID()} {
		if relatives := earlier[id]; len(relatives) > 0 {
			m.Link = id.kind
			return f.likeliestCause(m, relatives)
		}
	}
	if held := f.members[m.holding]; held != nil && m.infers {
		m.Link = LinkInferred
		return held
	}
	return nil
}

// likeliestCause chooses among the earlier messages that share an id with m.
func (f *flow) likeliestCause(m *flowMember, relatives []*flowMember) *flowMember {
	if parent := m.handled(relatives); parent != nil {
		return parent
	}
	// A service may publish on a connection of its own. What it sends there for one flow has one cause.
	for _, sibling := range slices.Backward(relatives) {
		if m.Connection != 0 && sibling.Connection == m.Connection {
			return choose(sibling.Link == m.Link || sibling.Link == LinkMessageID, f.members[record.Number(sibling.Parent)], nil)
		}
	}
	return lastDelivered(relatives, m.number, func(uint64) bool { return true })
}

// handled returns the candidate that m's connection had unacked, or else had last been given, or else nil.
func (m *flowMember) handled(candidates []*flowMember) *flowMember {
	if i := slices.IndexFunc(candidates, func(c *flowMember) bool { return c.number == m.holding }); i >= 0 {
		return candidates[i]
	}
	return lastDelivered(candidates, m.number, func(connection uint64) bool { return connection == m.Connection })
}

// lastDelivered returns the candidate that was delivered last before a record, to one of some connections, or nil.
func lastDelivered(candidates []*flowMember, before record.Number, to func(connection uint64) bool) (last *flowMember) {
	var latest record.Number
	for _, c := range candidates {
		for connection, deliveries := range c.received {
			if i, _ := slices.BinarySearch(deliveries, before); i > 0 && deliveries[i-1] >= latest && to(connection) {
				last, latest = c, deliveries[i-1]
			}
		}
	}
	return last
}
