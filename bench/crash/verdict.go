package crash

import "github.com/spoormq/spoor/bench"

// Verdict counts what a broker got wrong across power cuts. The zero value is a
// pass. Here Lost means confirmed, neither acked nor rejected, and gone.
type Verdict struct {
	bench.Verdict
	Forgotten   int `json:"forgotten"`   // delivered though not yet confirmed, never acked, and gone
	Unflagged   int `json:"unflagged"`   // delivered again with redelivered=false
	Split       int `json:"split"`       // a fan-out, transaction or dead-lettering of which a part was kept
	Reappeared  int `json:"reappeared"`  // back after an answered ack or reject, or published before an earlier cut
	Unstartable int `json:"unstartable"` // cuts after which the broker did not start
}

// Err describes the faults, or is nil for a pass.
func (v Verdict) Err() error {
	return bench.FaultError(v.Verdict, []bench.Fault{
		{Count: v.Forgotten, Name: "forgotten"}, {Count: v.Unflagged, Name: "not flagged redelivered"}, {Count: v.Split, Name: "split"},
		{Count: v.Reappeared, Name: "reappeared"}, {Count: v.Unstartable, Name: "failures to start"},
	})
}

func (v *Verdict) add(w Verdict) {
	v.Lost += w.Lost
	v.Doubled += w.Doubled
	v.Altered += w.Altered
	v.Reordered += w.Reordered
	v.Stray += w.Stray
	v.Forgotten += w.Forgotten
	v.Unflagged += w.Unflagged
	v.Split += w.Split
	v.Reappeared += w.Reappeared
	v.Unstartable += w.Unstartable
}

// An Entry is one message in one queue.
type Entry struct{ queue, publisher, sequence int }

// In returns the same message in another queue.
func (e Entry) In(queue int) Entry { return Entry{queue, e.publisher, e.sequence} }

// A Change is a request that the broker must apply atomically: a publish, an ack, a reject or a
// transaction. It is recorded before it is sent, so it may never have reached the broker.
type Change struct {
	adds, removes []Entry
	// confirmed means that the broker confirmed or committed the adds. answered means that a reply
	// followed the removes on their channel.
	confirmed, answered bool
}

// A delivery is an Entry as a consumer received it.
type delivery struct {
	Entry
	redelivered, altered bool
}

// A history is what the clients saw around one cut. The queues were empty at its start. before has the
// deliveries before the cut, and after has all that the queues contained after the restart.
type history struct {
	// Publishers below firstPublisher belong to earlier cuts.
	firstPublisher int
	changes        []*Change
	before, after  []delivery
}

// An entryState is all that a history says about one Entry.
type entryState struct {
	added, removed  *Change
	delivered, kept bool
}

func (s *entryState) owed() bool { return s.added != nil && s.added.confirmed && s.removed == nil }

// missing means that the entry is absent after the cut, and no client acked or rejected it.
func (s *entryState) missing() bool { return !s.kept && s.removed == nil }

type entryStates map[Entry]*entryState

func (states entryStates) of(e Entry) *entryState {
	if states[e] == nil {
		states[e] = &entryState{}
	}
	return states[e]
}

func (h *history) states() entryStates {
	states := entryStates{}
	for _, c := range h.changes {
		for _, e := range c.adds {
			states.of(e).added = c
		}
		for _, e := range c.removes {
			states.of(e).removed = c
		}
	}
	return states
}

// countConfirmed counts the confirmed entries, and how many of them must survive the cut.
func (h *history) countConfirmed() (confirmed, owed int) {
	for _, s := range h.states() {
		if s.added != nil && s.added.confirmed {
			confirmed++
		}
		if s.owed() {
			owed++
		}
	}
	return confirmed, owed
}

func (h *history) verdict() (v Verdict) {
	states := h.states()
	h.checkDeliveries(h.before, states, &v, func(s *entryState, _ delivery) { s.delivered = true })
	h.checkDeliveries(h.after, states, &v, func(s *entryState, d delivery) {
		s.kept = true
		if s.delivered && !d.redelivered {
			v.Unflagged++
		}
	})
	for _, s := range states {
		switch {
		case s.kept && s.removed != nil && s.removed.answered:
			v.Reappeared++
		case s.missing() && s.owed():
			v.Lost++
		case s.missing() && s.delivered:
			v.Forgotten++
		}
	}
	for _, c := range h.changes {
		// The missing entries of a confirmed change are already counted as lost.
		if !c.confirmed && states.split(c) {
			v.Split++
		}
	}
	return v
}

// checkDeliveries checks the deliveries from one run of the broker, and calls accept for the first intact
// delivery of each expected entry.
func (h *history) checkDeliveries(deliveries []delivery, states entryStates, v *Verdict, accept func(*entryState, delivery)) {
	type lane struct{ queue, publisher int }
	seen, highest := map[Entry]bool{}, map[lane]int{}
	for _, d := range deliveries {
		switch s := states[d.Entry]; {
		case d.altered:
			v.Altered++
		case d.publisher < h.firstPublisher:
			v.Reappeared++
		case s == nil || s.added == nil:
			v.Stray++
		case seen[d.Entry]:
			v.Doubled++
		default:
			seen[d.Entry] = true
			l := lane{d.queue, d.publisher}
			if d.sequence < highest[l] {
				v.Reordered++
			}
			highest[l] = max(highest[l], d.sequence)
			accept(s, d)
		}
	}
}

// split reports whether there is proof both that a change happened and that it did not.
func (states entryStates) split(c *Change) bool {
	var happened, didNot bool
	for _, e := range c.adds {
		happened = happened || states[e].kept || states[e].delivered
		didNot = didNot || states[e].missing()
	}
	for _, e := range c.removes {
		happened = happened || !states[e].kept
		didNot = didNot || states[e].kept
	}
	return happened && didNot
}
