package broker

import (
	"fmt"

	"github.com/spoormq/spoor/internal/record"
)

// isSpent reports whether a delivery that has come back was the entry's last.
func (q *queue) isSpent(e *entry) bool {
	return q.deliveryLimit != none && int64(e.Attempts) >= q.deliveryLimit
}

// whyLost returns the reason for which a dead letter's route would lose it, or 0 if it would not.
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

// An Unparking returns a queue's parked messages to their places, a slice in each step.
type Unparking struct {
	VHost, Queue string
	By           record.Actor

	// Returned counts them. Left is set at the end: so many found the queue full.
	Returned, Left uint64
	// Damaged is set at the end too. Those wait for a repair, and are never returned here.
	Damaged uint64
	Done    bool
	// from lies past those that were returned, which a consumer may have got parked again.
	from record.Place
}

// Unpark takes the next step of u. The messages stay flagged as redelivered, and
// otherwise count their deliveries anew. None is returned to a full queue, which would drop it.
func (b *Broker) Unpark(u *Unparking) error {
	var q *queue
	if v := b.vhosts[u.VHost]; v != nil {
		q = v.queues[u.Queue]
	}
	if q == nil {
		return fmt.Errorf("queue %q in vhost %q %w", u.Queue, u.VHost, ErrNotFound)
	}
	q.followPlan()
	counts, full := q.view.Counts(), false
	items := q.slice(q.view.Parked(u.from), func(e *entry) bool {
		counts.Ready, counts.ReadyBytes = counts.Ready+1, counts.ReadyBytes+uint64(e.Size)
		full = q.exceeds(counts.Ready, counts.ReadyBytes)
		return !full
	})
	for i := range items {
		items[i].Attempts, u.from = 1, items[i].Place+1
	}
	if len(items) > 0 {
		b.emit(&record.Unpark{Items: items, By: u.By})
		// Without this, x-expires could take the queue before a consumer comes.
		q.used = b.now
		b.touch(q)
	}
	u.Returned += uint64(len(items))
	if u.Done, u.Damaged = len(items) < record.MaxItems, counts.Damaged; full {
		u.Left = q.view.Counts().Parked - u.Damaged
	}
	return nil
}
