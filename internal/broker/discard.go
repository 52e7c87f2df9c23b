package broker

import (
	"fmt"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
)

// A Discarding removes chosen entries from one queue or delayed-message exchange, a part in each step. Each part is one record, so
// a crash keeps all of it or none.
type Discarding struct {
	// From is the record that declared the queue or the exchange.
	From   record.Number
	Reason string
	By     record.Actor
	// Pending has the entries that are yet to be removed, as an earlier state had them. No entry may be listed twice.
	Pending []index.Entry

	// Discarded counts the entries removed so far. Moved counts those that had been delivered or had left by their turn.
	Discarded, Moved uint64
	// First and Last are the first and the latest of its records, or 0.
	First, Last record.Number
}

// Discard takes the next step of d, which shortens d.Pending. It takes no message from a consumer, and dead-letters none.
func (b *Broker) Discard(d *Discarding) error {
	if err := CheckReason(d.Reason); err != nil {
		return err
	}
	if b.awaitsUpgrade() {
		return fmt.Errorf("discarding messages %w", ErrNeedsUpgrade)
	}
	q := b.queues[d.From]
	if q != nil && q.kind == stream {
		return fmt.Errorf("discarding from %s %w: it is a stream", q, ErrInvalid)
	}
	r := &record.Discard{Reason: record.Requested, By: d.By, Text: d.Reason, First: d.First}
	for len(d.Pending) > 0 && len(r.Items) < record.MaxItems {
		if e, ok := b.state.Locate(d.From, &d.Pending[0]); ok {
			r.Items = append(r.Items, e.Item(d.From))
		} else {
			d.Moved++
		}
		// Scattered entries may each need a page from the disk.
		b.charged++
		if d.Pending = d.Pending[1:]; b.budgetSpent() {
			break
		}
	}
	if len(r.Items) == 0 {
		return nil
	}
	if d.Last = b.emit(r); d.First == 0 {
		d.First = d.Last
	}
	d.Discarded += uint64(len(r.Items))
	b.wakeOwner(d.From)
	return nil
}

// wakeOwner schedules the work of the queue or exchange that record n declared, after entries have come or gone.
func (b *Broker) wakeOwner(n record.Number) {
	if q := b.queues[n]; q != nil {
		// Without this, x-expires could take the queue before a consumer comes.
		q.used = b.now
		b.markDirty(q)
	} else if r, ok := b.state.Definition(n).(*record.ExchangeDeclare); ok {
		if v := b.vhosts[r.VHost]; v != nil && v.exchanges[r.Name] != nil {
			b.setTimer(&v.exchanges[r.Name].due, b.now)
		}
	}
}

// IsStream reports whether a queue is a stream, from which nothing can be discarded.
func IsStream(r *record.QueueDeclare) bool { return declaredKind(r) == stream }

// Delays reports whether an exchange is a delayed-message exchange, the only type that holds messages.
func Delays(r *record.ExchangeDeclare) bool { return r.Type == delayingType }
