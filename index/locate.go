package index

import "github.com/spoormq/spoor/internal/record"

// Locate returns the present form of an entry from an earlier state, if it is Ready, parked or delayed in the queue or exchange
// owner, or waits to retry until the same time as it did. It uses only the Message, Position and Due of was.
func (s *State) Locate(owner record.Number, was *Entry) (Entry, bool) {
	type place struct {
		in *set
		at key
	}
	position, due := key{a: uint64(was.Position)}, key{uint64(was.Due), uint64(was.Position)}
	var places []place
	if q := s.queues[owner]; q != nil {
		p, t := &q.persistent, &q.transient
		places = []place{{p.ready, position}, {t.ready, position}, {p.waiting, due}, {t.waiting, due}, {q.parked, position}, {q.damaged, position}}
	} else if x := s.exchanges[owner]; x != nil {
		places = []place{{x.delayed, delayedKey(was.Due, was.Position)}, {x.damaged, position}}
	}
	for _, p := range places {
		if e, ok := p.in.lookUp(p.at); ok && e.Message == was.Message {
			return e, true
		}
	}
	return Entry{}, false
}
