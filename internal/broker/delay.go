package broker

import "github.com/spoormq/spoor/internal/record"

// releaseDue routes the messages that x has delayed for long enough, by the
// bindings of now, as far as their payloads are at hand.
func (b *Broker) releaseDue(x *exchange) {
	due := func(yield func(entry) bool) {
		for e := range x.view.Delayed() {
			if e.Due > b.now || !yield(e) {
				return
			}
		}
	}
	for !x.deleted {
		e, found := first(x.view.Delayed())
		if !found {
			return
		}
		if e.Due > b.now {
			b.setAlarm(&x.due, e.Due)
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
		// It came in to x before its delay.
		p.hops[0].in = false
		b.spend(m, p)
		b.planRoute(&r.Route, p, m, e.Size)
		b.emit(r)
		b.followRoute(p)
	}
}
