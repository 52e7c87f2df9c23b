package broker

import (
	"hash/maphash"
	"iter"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
)

// A letter is a pending dead letter whose route has been planned. It is valid until the next message is routed.
type letter struct {
	entry   *entry
	message *message.Message
	path    *path
	record  record.DeadLetter
	// mustArrive means that it stays in its queue for as long as its route would drop it. lost means that the route
	// would drop it now.
	mustArrive, lost bool
	// cycling means that consumers keep rejecting it, and its route leads straight back to them.
	cycling bool
}

// deadLetter routes q's pending dead letters, in order, as far as their payloads are in memory. It then offers q's free
// capacity to other queues' dead letters that wait for it.
func (b *Broker) deadLetter(q *queue) {
	if q.indexed.Counts().PendingDeadLetters > 0 {
		if b.advanceLanes(q) {
			b.routeNewLetters(q)
		}
		b.scheduleLanes(q)
	}
	if len(q.lanes.all) > 0 && q.indexed.Counts().PendingDeadLetters == 0 {
		b.dropLanes(q)
	}
	b.offerRoom(q)
}

// routeNewLetters sends the pending dead letters that are in no lane yet, or puts them into one.
func (b *Broker) routeNewLetters(q *queue) {
	k := &q.lanes
	for len(k.all) < maxLanes {
		e, found := first(q.indexed.PendingDeadLetters(&k.sorted))
		if !found {
			return
		}
		l := b.planLetter(q, &e, &q.due, q.indexed.PendingDeadLetters(&k.sorted))
		if l == nil {
			return
		}
		switch key := k.keyFor(l); {
		case k.lane(key) != nil:
		case l.cycling:
			b.openLane(q, key).until = b.now.AddMillis(cycleWait)
		case b.trySend(q, l, nil):
			continue
		default:
			b.block(b.openLane(q, key), l)
		}
		k.sorted = e
	}
}

// planLetter returns nil if e's payload is damaged or not in memory. resume then fires when it is worth trying again.
func (b *Broker) planLetter(q *queue, e *entry, resume *timer, ahead iter.Seq[entry]) *letter {
	if b.isDamaged(e) {
		b.parkLeading(q.number, ahead, resume)
		return nil
	}
	m := b.restoreMessage(e, e.Delayed, resume, ahead)
	if m == nil {
		return nil
	}
	m.DeadLetter(message.Death{
		Queue: q.name, Reason: e.Reason, Time: b.wallNow(),
		Exchange: q.deadLetterExchange, RoutingKey: q.deadLetterKey, NewKey: q.hasDeadLetterKey,
	}, b.salt())
	var x *exchange
	// The policy that named a dead-letter exchange may have been removed since e left the queue.
	if q.deadLetters {
		x = q.vhost.exchanges[m.Exchange]
	}
	l := &letter{entry: e, message: m, path: b.findPath(x, m), record: record.DeadLetter{
		Queue: q.number, Message: e.Message, Position: e.Position, DeadLetteredBy: e.DeadLetteredBy, Reason: e.Reason,
		Exchange: m.Exchange, RoutingKey: m.RoutingKey, Hash: m.Hash,
	}}
	b.chargeRouting(m, l.path)
	refused := b.planRoute(&l.record.Route, l.path, m, e.Size)
	switch {
	case q.atLeastOnce:
		l.mustArrive, l.lost = true, refused || l.path.unroutable()
	case q.parks(e) && b.awaitsUpgrade():
		// Until all nodes of a cluster can read Park records, it stays a pending dead letter.
		l.mustArrive, l.lost = true, whyLost(l.path, &l.record.Route) != 0
	}
	l.cycling = b.isCycling(q, l)
	return l
}

// parks reports whether a pending dead letter is parked if its route would drop it.
func (q *queue) parks(e *entry) bool {
	return e.Reason == record.DeliveryLimit && q.defaultLimit && !q.deleted
}

// trySend moves a letter with one record, so that it is never in both queues or in neither. It reports false if the
// letter has to wait. from is its lane, or nil.
func (b *Broker) trySend(q *queue, l *letter, from *lane) bool {
	if l.mustArrive && (l.lost || l.queueWithOlder(from) != nil) {
		return false
	}
	if e := l.entry; q.parks(e) {
		if lost := whyLost(l.path, &l.record.Route); lost != 0 {
			b.emit(&record.Park{Reason: lost, DeadLetteredBy: e.DeadLetteredBy, Items: record.Items{e.Item(q.number)}})
			return true
		}
	}
	b.emitWithPayload(&l.record, l.message.Payload)
	b.afterRoute(l.path)
	return true
}

// queueWithOlder returns a queue on l's path for which an older letter of another lane is waiting, or nil.
func (l *letter) queueWithOlder(from *lane) *queue {
	for _, q := range l.path.queues {
		if len(q.awaited) > 0 && q.awaited[0] != from && q.awaited[0].next.before(orderOf(l.entry)) {
			return q
		}
	}
	return nil
}

// refusedBy returns the first queue on l's path that is full, or nil. It prefers a queue that could not take l even when
// empty, and then sets forGood.
func (l *letter) refusedBy() (full *queue, forGood bool) {
	for i, t := range l.record.Route.Targets {
		if t.Outcome == record.Refused || t.Outcome == record.RefusedToDeadLetter {
			if q := l.path.queues[i]; q.exceeds(1, uint64(l.entry.Size)) {
				return q, true
			} else if full == nil {
				full = q
			}
		}
	}
	return full, false
}

// routeSeed makes the hashes of routes. They are only compared, so no record depends on it.
var routeSeed = maphash.MakeSeed()

// hashRoute returns a hash of the queues that the letter goes to.
func (l *letter) hashRoute() (sum uint64) {
	for _, q := range l.path.queues {
		sum += maphash.Comparable(routeSeed, q.number)
	}
	return sum
}
