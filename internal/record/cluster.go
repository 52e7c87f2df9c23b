package record

import "slices"

// Members lists a cluster's nodes. Each change to one node writes a new record, which replaces the previous one.
type Members struct {
	standalone
	Nodes []Member
	// Changed is the node that this record is about. If its ID is not in Nodes, that ID has left the cluster.
	Changed  Member
	Replaces Number
	By       Actor
	// Removed has the addresses that earlier records have removed, and that have not been added again. It needs Format2.
	Removed []string
}

// A Member is one node of a cluster. Nodes exchange it as JSON, so its field names must not change.
type Member struct {
	// Address is where other nodes reach it, and its name for operators.
	Address string
	// ID is the Raft ID of one copy of the log, and is never reused. It is 0 while the node has only been invited.
	ID uint64
	// Voter says that it counts towards a majority. Until then it is a learner.
	Voter bool
}

// Ends implements Ending.
func (r *Members) Ends() Number { return r.Replaces }

func (r *Members) fields(c *codec) {
	list(c, &r.Nodes)
	for i := range r.Nodes {
		r.Nodes[i].fields(c)
	}
	r.Changed.fields(c)
	number(c, &r.Replaces)
	r.By.fields(c)
	if c.reading || len(r.Removed) > 0 {
		list(c, &r.Removed)
		for i := range r.Removed {
			c.text(&r.Removed[i])
		}
	}
}

func (m *Member) fields(c *codec) {
	c.text(&m.Address)
	number(c, &m.ID)
	c.flags(&m.Voter)
}

// IsMembers reports whether a body is that of a Members record, without decoding it.
func IsMembers(body []byte) bool { return len(body) > 0 && kind(body[0]) == kindMembers }

// ChangedStatus returns the status of the Changed node after this record.
func (r *Members) ChangedStatus() string {
	switch now := r.At(r.Changed.Address); {
	case now.Address == "":
		return "removed"
	case now.Voter:
		return "voter"
	case now.ID != 0:
		return "learner"
	case r.Changed.ID != 0:
		return "replaced"
	}
	return "invited"
}

// RemovedNodes returns the addresses that this record or an earlier one has removed.
func (r *Members) RemovedNodes() []string {
	all := slices.Clone(r.Removed)
	if address := r.Changed.Address; address != "" && r.At(address).Address == "" {
		all = append(all, address)
	}
	return all
}

// At returns the node with an address, or else the zero Member.
func (r *Members) At(address string) Member {
	return r.find(func(m Member) bool { return m.Address == address })
}

// WithID returns the node with an id other than 0, or else the zero Member.
func (r *Members) WithID(id uint64) Member {
	return r.find(func(m Member) bool { return m.ID == id && id != 0 })
}

func (r *Members) find(is func(Member) bool) Member {
	if i := slices.IndexFunc(r.Nodes, is); i >= 0 {
		return r.Nodes[i]
	}
	return Member{}
}

// Voters returns the nodes that count towards a majority.
func (r *Members) Voters() []Member {
	return slices.DeleteFunc(slices.Clone(r.Nodes), func(m Member) bool { return !m.Voter })
}
