package engine

import (
	"slices"
	"sync"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
)

// LeasedPayloads returns the records whose payloads a front end has yet to read. Retention must
// keep them, although their messages may have left the state, as after a delivery with auto-ack.
// An event is leased from its step on: at the gate, then in its outbox or in a [Lease].
func (e *Engine) LeasedPayloads() (payloads []record.Number) {
	add := func(events []event.Event) {
		for i := range events {
			for _, n := range [...]record.Number{events[i].Message, events[i].Overlay} {
				if n != 0 {
					payloads = append(payloads, n)
				}
			}
		}
	}
	// The gate comes first, since events move on from there.
	e.gate.mu.Lock()
	queue := slices.Clone(e.gate.queue)
	e.gate.mu.Unlock()
	for _, w := range queue {
		add(w.events)
	}
	e.outboxes.EachLeased(add)
	for _, events := range e.leases.Range {
		add(events.([]event.Event))
	}
	return payloads
}

// A Lease covers the payloads of events that pass through no outbox, such as an HTTP request's.
type Lease struct{ leases *sync.Map }

// NewLease returns a lease that covers nothing yet.
func (e *Engine) NewLease() *Lease { return &Lease{&e.leases} }

// Cover is called within the step that made the events, which must not change until the lease is released.
func (s *Lease) Cover(events []event.Event) { s.leases.Store(s, events) }

// Release ends the lease.
func (s *Lease) Release() { s.leases.Delete(s) }
