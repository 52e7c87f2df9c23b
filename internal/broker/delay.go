package broker

import "github.com/spoormq/spoor/internal/record"

// releaseDue routes the messages whose delay in x is over, by the current bindings, as far as their payloads are in
// memory.
func (b *Broker) releaseDue(x *exchange) {
	due := func(yield func(entry) bool) {
		for e := range x.indexed.Delayed() {
			if e.Due > b.now || !yield(e) {
				return
			}
		}
	}
	for !x.deleted {
		e, found := first(x.indexed.Delayed())
		if !found {
			return
		}
		if e.Due > b.now {
			b.setTimer(&x.due, e.Due)
			return
		}
		if b.isDamaged(&e) {
			b.parkLeading(x.number, due, &x.due)
			return
		}
		m := b.restoreMessage(&e, true, &x.due, due)
		if m == nil {
			return
		}
		r, p := &record.Release{Exchange: x.number, Message: e.Message}, b.findPath(x, m)
		// x counted the message as incoming when its delay began.
		p.hops[0].in = false
		b.chargeRouting(m, p)
		b.planRoute(&r.Route, p, m, e.Size)
		b.emit(r)
		b.afterRoute(p)
	}
}
