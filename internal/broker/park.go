package broker

import (
	"github.com/spoormq/spoor/internal/record"
)

// atDeliveryLimit reports whether a returned delivery was the last that the entry is allowed.
func (q *queue) atDeliveryLimit(e *entry) bool {
	return q.deliveryLimit != none && int64(e.Attempts) >= q.deliveryLimit
}

// whyLost returns why a dead letter's route would drop it, or 0 if it would not.
func whyLost(p *path, route *record.Route) record.Reason {
	reason := record.NoRoute
	for _, t := range route.Targets {
		switch t.Outcome {
		case record.Cycle:
		case record.Refused:
			reason = record.MaxLength
		default:
			return 0
		}
	}
	if p.endsOutsideQueues() {
		return 0
	}
	return reason
}

// An Unparking returns a queue's parked messages to their old positions, a part in each step.
type Unparking struct {
	VHost, Queue string
	By           record.Actor

	// Returned counts the messages so far. Left is set at the end, to the number that stay parked because the queue is
	// full.
	Returned, Left uint64
	// Damaged is set at the end too. Damaged messages wait for a repair, and are not returned here.
	Damaged uint64
	Done    bool
	// from is the position after the last returned message, so one that is parked again meanwhile is not returned twice.
	from record.Position
}

// Unpark takes the next step of u. The messages stay flagged as redelivered, and
// otherwise count their deliveries anew. None is returned to a full queue, which would drop it.
func (b *Broker) Unpark(u *Unparking) error {
	q, err := b.findQueue(u.VHost, u.Queue)
	if err != nil {
		return err
	}
	counts, full := q.indexed.Counts(), false
	items := q.takeWhile(q.indexed.Parked(u.from), func(e *entry) bool {
		counts.Ready, counts.ReadyBytes = counts.Ready+1, counts.ReadyBytes+uint64(e.Size)
		full = q.exceeds(counts.Ready, counts.ReadyBytes)
		return !full
	})
	for i := range items {
		items[i].Attempts, u.from = 1, items[i].Position+1
	}
	if len(items) > 0 {
		b.emit(&record.Unpark{Items: items, By: u.By})
		// Without this, x-expires could take the queue before a consumer comes.
		q.used = b.now
		b.markDirty(q)
	}
	u.Returned += uint64(len(items))
	if u.Done, u.Damaged = len(items) < record.MaxItems, counts.Damaged; full {
		u.Left = q.indexed.Counts().Parked - u.Damaged
	}
	return nil
}
