package outbox

import "github.com/spoormq/spoor/internal/broker/event"

// These bound the time that a Round takes from its caller.
const (
	// maxDirect is how many outboxes send directly in one round.
	maxDirect = 64
	// maxDirectEvents is how many events each of them may have.
	maxDirectEvents = 32
)

// A Round posts events to many outboxes, and then has each send all of its own at once. Waking a sender costs as much
// as a short write, so an outbox with only a few events sends them on the caller's goroutine.
//
// The zero value is ready. It is not safe for concurrent use.
type Round struct{ posted []*Outbox }

// Post queues events that are all for one client. They may not be sent before Send.
func (r *Round) Post(events []event.Event) {
	o, ok := events[0].To.(*Outbox)
	if !ok {
		events[0].To.Post(events)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.add(events); !o.inRound {
		o.inRound, r.posted = true, append(r.posted, o)
	}
}

// Send ends the round, and waits for no client. The round can then be used again.
func (r *Round) Send() {
	// Those beyond the limit go first, since their senders can work meanwhile.
	direct := min(len(r.posted), maxDirect)
	for _, o := range r.posted[direct:] {
		o.endRound(false)
	}
	for _, o := range r.posted[:direct] {
		o.endRound(true)
	}
	clear(r.posted)
	r.posted = r.posted[:0]
}

func (o *Outbox) endRound(direct bool) {
	o.mu.Lock()
	o.inRound = false
	trySend := o.trySend
	direct = direct && trySend != nil && o.count <= maxDirectEvents
	o.mu.Unlock()
	if !direct || !trySend() {
		o.wake()
	}
}
