package broker

import (
	"github.com/spoormq/spoor/internal/message"
	"github.com/spoormq/spoor/internal/record"
)

// unstickAfter is how long dead letters with nowhere to go are left alone, in
// milliseconds. Each of them adds one more, to bound the cost of trying.
const unstickAfter = 1000

// deadLetter routes q's dying entries, in order, as far as their payloads are at hand.
func (b *Broker) deadLetter(q *queue) {
	if q.view.Counts().Dying == 0 {
		return
	}
	if q.unstick != 0 && q.unstick <= b.now {
		q.stuck, q.unstick = entry{}, 0
	}
	for {
		e, found := first(q.view.Dying(&q.stuck))
		if !found {
			break
		}
		m := b.restoreMessage(&e, e.Delayed, &q.due, q.view.Dying(&q.stuck))
		if m == nil {
			return
		}
		if !b.sendDeadLetter(q, &e, m) {
			q.stuck = e
		}
	}
	if stuck := q.view.Counts().Dying; stuck > 0 {
		if q.unstick == 0 {
			q.unstick = b.now.AddMillis(unstickAfter + int64(stuck))
		}
		b.setAlarm(&q.due, q.unstick)
	}
}

// sendDeadLetter moves e on with one record, so that it is never in both
// places or in neither. It reports false if q keeps e for want of a route.
func (b *Broker) sendDeadLetter(q *queue, e *entry, m *message.Message) bool {
	m.Die(message.Death{
		Queue: q.name, Reason: e.Reason, Time: b.wallNow(),
		Exchange: q.deadLetterExchange, RoutingKey: q.deadLetterKey, NewKey: q.hasDeadLetterKey,
	}, b.salt())
	r := &record.DeadLetter{
		Queue: q.number, Message: e.Message, Place: e.Place, Doomed: e.Doomed, Reason: e.Reason,
		Exchange: m.Exchange, RoutingKey: m.RoutingKey, Hash: m.Hash,
	}
	var x *exchange
	// The policy that named one may have gone since e was doomed.
	if q.deadLetters {
		x = q.vhost.exchanges[m.Exchange]
	}
	p := b.findPath(x, m)
	b.spend(m, p)
	if refused := b.planRoute(&r.Route, p, m, e.Size); q.keepsDeadLetters && (refused || p.leadsNowhere()) {
		return false
	}
	if e.Reason == record.DeliveryLimit && q.defaultLimit && !q.deleted {
		if lost := whyLost(p, &r.Route); lost != 0 {
			// Until all nodes of a cluster can read of parking, it stays among the dying.
			if b.awaitsUpgrade() {
				return false
			}
			b.emit(&record.Park{Reason: lost, Doomed: e.Doomed, Items: record.Items{e.Item(q.number)}})
			return true
		}
	}
	b.emitWithPayload(r, m.Payload)
	b.followRoute(p)
	return true
}
