package crash

import (
	"slices"
	"sync"
)

// A Ledger is a history for clients that reconnect, as a cluster's clients do. It is safe for concurrent
// use.
//
// Each queue must have one consumer at a time, and a publisher must call Publisher again for each
// connection. Order is then checked across connections too.
type Ledger struct {
	mu sync.Mutex
	stampers
	history    history
	publishers int
	// removals has each entry that was delivered, with the change that removes it, if any.
	removals map[Entry]*Change
	// undone has the changes that a later delivery has shown not to have happened.
	undone map[*Change]bool
	// redeliveryFaults counts the faults in deliveries after an entry's first.
	redeliveryFaults Verdict
}

// One message in largeEvery of a Ledger's has a large body.
const largeEvery = 400

// NewLedger returns a ledger for empty queues.
func NewLedger() *Ledger {
	return &Ledger{stampers: newStampers(), removals: map[Entry]*Change{}, undone: map[*Change]bool{}}
}

// Publisher returns a source of new messages, in the order in which they must arrive.
func (l *Ledger) Publisher() (next func(queue int) Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.publishers++
	publisher, sequence := l.publishers, 0
	return func(queue int) Entry {
		sequence++
		return Entry{queue, publisher, sequence}
	}
}

// Body returns the bytes to publish.
func (l *Ledger) Body(e Entry) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.body(e, e.sequence%largeEvery == 0))
}

// Request records a change. Call it before sending any part of the change.
func (l *Ledger) Request(adds, removes []Entry) *Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &Change{adds: slices.Clone(adds), removes: slices.Clone(removes)}
	for _, e := range removes {
		l.removals[e] = c
	}
	l.history.changes = append(l.history.changes, c)
	return c
}

// Confirm records a confirm, a commit-ok, or a reply that followed an ack or a reject.
func (l *Ledger) Confirm(c *Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.confirmed, c.answered = true, true
}

// Receive records a delivery during the load.
func (l *Ledger) Receive(queue int, body []byte, redelivered bool) Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	d := l.newDelivery(queue, body, redelivered)
	removal, again := l.removals[d.Entry]
	l.removals[d.Entry] = nil
	if !again || d.altered {
		l.history.before = append(l.history.before, d)
		return d.Entry
	}
	if !redelivered {
		l.redeliveryFaults.Unflagged++
	}
	if removal != nil && removal.answered {
		l.redeliveryFaults.Reappeared++
	} else if removal != nil {
		l.undone[removal] = true
	}
	return d.Entry
}

// Remaining records a message that was still in a queue at the end.
func (l *Ledger) Remaining(queue int, body []byte, redelivered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.history.after = append(l.history.after, l.newDelivery(queue, body, redelivered))
}

func (l *Ledger) newDelivery(queue int, body []byte, redelivered bool) delivery {
	st, intact := l.pick(len(body) == largeBody).Check(body)
	return delivery{Entry{queue, st.Publisher, st.Sequence}, redelivered, !intact}
}

// Verdict checks the history once the queues have been drained. It also counts the confirmed entries.
func (l *Ledger) Verdict() (v Verdict, confirmed int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := history{before: l.history.before, after: l.history.after}
	for _, c := range l.history.changes {
		if !l.undone[c] {
			h.changes = append(h.changes, c)
		}
	}
	v = h.verdict()
	v.add(l.redeliveryFaults)
	confirmed, _ = h.countConfirmed()
	return v, confirmed
}
