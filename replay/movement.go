package replay

import (
	"github.com/spoormq/spoor/internal/record"
)

// The reasons of a drop that no record spells out.
const (
	reasonDuplicate = "duplicate"
	reasonCycle     = "cycle"
	reasonTransient = "transient"
)

// reasonRepaired is that of an unpark which no operator asked for.
const reasonRepaired = "repaired"

// readMovement emits the events of a record that names messages, and reports
// whether r is one.
func (l *listing) readMovement(r record.Record) bool {
	switch r := r.(type) {
	case *record.Publish:
		l.readPublish(r)
	case *record.Confirm:
		l.readConfirm(r)
	case *record.Return:
		e, m := l.onChannel(Return, r.Channel), l.origin(r.Message)
		e.Exchange, e.RoutingKey, e.Reason = m.exchange, m.routingKey, record.NoRoute.String()
		l.emit(&e, m)
	case *record.Deliver:
		l.readDeliver(r)
	case *record.Ack:
		l.readItems(r.Items, Ack, func(*Event, *record.Item) {})
	case *record.Abandon:
		l.readItems(r.Items, Abandon, func(*Event, *record.Item) {})
	case *record.Nack:
		l.readItems(r.Items, choose(r.Reject, Reject, Nack), func(e *Event, _ *record.Item) { e.Requeue = new(r.Requeue) })
	case *record.Requeue:
		l.readItems(r.Items, Requeue, func(e *Event, it *record.Item) {
			e.Reason, e.Until = r.Reason.String(), l.clock.WallAsOf(it.Due, l.time)
		})
	case *record.Retry:
		l.readItems(r.Items, Retry, func(*Event, *record.Item) {})
	case *record.Park:
		l.readItems(r.Items, Park, func(e *Event, it *record.Item) {
			e.Exchange, e.Reason = l.subject(it.Queue).exchange, r.Reason.String()
		})
	case *record.Unpark:
		l.readItems(r.Items, Unpark, func(e *Event, it *record.Item) {
			e.Exchange, e.Operator, e.Reason = l.subject(it.Queue).exchange, r.By.Operator, choose(r.Repaired, reasonRepaired, "")
		})
	case *record.Remove:
		// A dying message is told of by the dead-letter, or the park, that follows.
		if expired := r.Reason == record.Expired; expired || !r.Dying {
			l.readItems(r.Items, choose(expired, Expire, Drop), func(e *Event, _ *record.Item) { e.Reason = r.Reason.String() })
		}
	case *record.Read:
		e := l.change(Read, &subject{vhost: r.VHost}, r.By)
		if e.Text = r.Selection; r.Message == 0 {
			l.emit(&e, nil)
		} else {
			l.emit(&e, l.origin(r.Message))
		}
	case *record.Discard:
		if !r.Overlays {
			l.readItems(r.Items, Drop, func(e *Event, it *record.Item) {
				e.Exchange, e.Reason = l.subject(it.Queue).exchange, r.Reason.String()
			})
		}
	case *record.DeadLetter:
		e := l.subject(r.Queue).event(DeadLetter)
		e.Exchange, e.RoutingKey, e.Reason = r.Exchange, r.RoutingKey, r.Reason.String()
		l.readRoute(&e, l.origin(r.Message), &r.Route)
	case *record.Release:
		e, m := l.subject(r.Exchange).event(Release), l.origin(r.Message)
		l.readRoute(&e, m, &r.Route)
	default:
		return false
	}
	return true
}

func (l *listing) readPublish(r *record.Publish) {
	m := l.learn(l.number, r)
	if !l.filter.wants(Publish) && !l.filter.wants(Drop) && !l.filter.wants(Delay) {
		return
	}
	e := l.subject(m.publisher).event(Publish)
	e.Exchange, e.RoutingKey, e.Size = r.Exchange, r.RoutingKey, new(r.Size)
	e.Persistent, e.Mandatory, e.RolledBack = r.Persistent, r.Mandatory, r.RolledBack
	e.Priority, e.Expiration, e.CopyOf = r.Priority, r.Expiration, uint64(r.CopyOf)
	l.readRoute(&e, m, &r.Route)
}

// readRoute emits e with the queues that took its message, and then an event
// for each queue or exchange that did something else with it.
func (l *listing) readRoute(e *Event, m *origin, route *record.Route) {
	e.Queues = []string{}
	for _, t := range route.Targets {
		if t.Outcome == record.Accepted {
			e.Queues = append(e.Queues, l.subject(t.Queue).queue)
		}
	}
	l.emit(e, m)
	stopped := func(at record.Number, outcome record.Outcome, due record.Time) {
		if t, reason := readOutcome(outcome); t != "" {
			stop := l.subject(at).event(t)
			stop.Client, stop.Reason, stop.Until = e.Client, reason, l.clock.WallAsOf(due, l.time)
			l.emit(&stop, m)
		}
	}
	for _, w := range route.Stops {
		stopped(w.Exchange, w.Outcome, w.Due)
	}
	for _, t := range route.Targets {
		stopped(t.Queue, t.Outcome, 0)
	}
}

// readOutcome returns the event that an outcome reads as, if any.
func readOutcome(outcome record.Outcome) (t Type, reason string) {
	switch outcome {
	case record.Duplicate:
		return Drop, reasonDuplicate
	case record.Refused:
		return Drop, record.MaxLength.String()
	case record.Cycle:
		return Drop, reasonCycle
	case record.Delayed:
		return Delay, ""
	}
	return "", ""
}

func (l *listing) readConfirm(r *record.Confirm) {
	if !l.filter.wants(Confirm) {
		return
	}
	e := l.onChannel(Confirm, r.Channel)
	for i, n := range r.Messages {
		if l.concerns(n) {
			e.Sequence, e.Refused = uint64(r.First)+uint64(i), r.Refused
			l.emit(&e, l.origin(n))
		}
	}
}

func (l *listing) readDeliver(r *record.Deliver) {
	for i := range r.Items {
		l.readItems(r.Items[i:i+1], Deliver, describeDeliver)
		if r.Items[i].AutoAck {
			l.readItems(r.Items[i:i+1], Ack, func(e *Event, _ *record.Item) { e.Auto = true })
		}
	}
}

func describeDeliver(e *Event, it *record.Item) {
	e.Redelivered, e.Attempts = new(it.Attempts > 0), it.Attempts
}

// readItems emits an event for each item, with what finish adds to it.
func (l *listing) readItems(items record.Items, t Type, finish func(*Event, *record.Item)) {
	if !l.filter.wants(t) {
		return
	}
	for i := range items {
		it := &items[i]
		if !l.concerns(it.Message) {
			continue
		}
		l.item = l.holder(it.Channel, it.Consumer).event(t)
		// A direct reply was never in a queue.
		if it.Queue != 0 {
			q := l.subject(it.Queue)
			l.item.VHost, l.item.Queue = q.vhost, q.queue
		}
		l.item.DeliveryTag = uint64(it.Tag)
		if it.Stream {
			l.item.Offset = new(uint64(it.Place))
		}
		finish(&l.item, it)
		if t != Deliver && it.Channel != 0 && !it.AutoAck {
			l.ends = it
		}
		l.emit(&l.item, l.origin(it.Message))
		l.ends = nil
	}
}

func choose[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
