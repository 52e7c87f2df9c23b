package broker

import (
	"time"

	"github.com/spoormq/spoor/internal/record"
)

// A consumer is silent while it holds deliveries and settles none. It is stuck once its silence is longer than both
//
//   - stuckAmongPeers if another consumer of its queue has settled a delivery meanwhile, and otherwise stuckAlone;
//   - stuckFactor times the longest silence that a consumer of its queue has recently ended by settling.
//
// The second keeps the mark from consumers whose work is slow. None of this is stored, and it decides nothing.
const (
	stuckAmongPeers = 5 * time.Second
	stuckAlone      = 30 * time.Second
	stuckFactor     = 3
	// paceWindow is how long a silence counts at least, in milliseconds.
	paceWindow = 5 * 60 * 1000
)

// consumerHolds is what monitoring knows of a consumer's settlements.
type consumerHolds struct {
	acked uint64
	// settled is when it last acked, nacked or rejected a delivery.
	settled record.Time
	// heldFrom is a tag below which it holds no delivery. A scan advances it, so that settling need not.
	heldFrom record.Tag
}

// A pace says how promptly a queue's consumers settle.
type pace struct {
	settled record.Time
	// longest has the longest silence that ended in the present window, and in the one before. Only a settlement begins a
	// window, so an idle queue keeps its pace.
	longest   [2]record.Time
	windowEnd record.Time
}

func (p *pace) note(silence, now record.Time) {
	if now >= p.windowEnd {
		p.longest, p.windowEnd = [2]record.Time{0, p.longest[0]}, now.AddMillis(paceWindow)
	}
	p.settled, p.longest[0] = now, max(p.longest[0], silence)
}

// patience returns how long a silence that began at a time may last.
func (p *pace) patience(began record.Time) time.Duration {
	least := stuckAlone
	if p.settled > began {
		least = stuckAmongPeers
	}
	return max(least, stuckFactor*asDuration(max(p.longest[0], p.longest[1])))
}

func asDuration(span record.Time) time.Duration { return time.Duration(span) * time.Microsecond }

// countSettled counts the deliveries that a client has settled, a run of one consumer's at a time.
func (b *Broker) countSettled(ch *channel, entries []entry, acked bool) {
	for len(entries) > 0 {
		first, n := &entries[0], 1
		for n < len(entries) && entries[n].Consumer == first.Consumer && entries[n].Queue == first.Queue {
			n++
		}
		var acks uint64
		if acked {
			acks = uint64(n)
		}
		ch.traffic.Acked += acks
		if c := b.consumers[first.Consumer]; c != nil {
			c.queue.traffic.Acked += acks
			c.queue.pace.note(b.now-max(c.settled, first.Since), b.now)
			c.acked, c.settled = c.acked+acks, b.now
		} else {
			b.queues[first.Queue].traffic.Acked += acks
		}
		entries = entries[n:]
	}
}

// Hold describes a consumer's unacked deliveries.
type Hold struct {
	// Longest is the age of the oldest, and Silent how long the consumer has held some without settling any.
	Longest, Silent time.Duration
	Stuck           bool
}

// holdOf may release the lock. Its channel's deliveries are in one order, so it passes over those of other consumers, each
// at most once in c's life.
func (w *walk) holdOf(c *consumer) Hold {
	for ch := c.channel; w.locked && !c.cancelled && !ch.closing; w.next() {
		if c.unacked == 0 {
			c.heldFrom = ch.lastTag + 1
			break
		}
		w.work += pageWork
		passed := 0
		for e := range w.b.state.Unacked(ch.number, c.heldFrom) {
			if e.Consumer == c.number {
				began := max(c.settled, e.Since)
				silent := asDuration(w.b.now - began)
				return Hold{asDuration(w.b.now - e.Since), silent, silent > c.queue.pace.patience(began)}
			}
			if c.heldFrom, passed = e.Tag+1, passed+1; passed == scanBatch {
				break
			}
		}
		if passed < scanBatch {
			break
		}
	}
	return Hold{}
}

// longestHold returns the age of a channel's oldest unacked delivery, or 0.
func (w *walk) longestHold(ch *channel) time.Duration {
	for e := range w.b.state.Unacked(ch.number, 0) {
		w.work += pageWork
		return asDuration(w.b.now - e.Since)
	}
	return 0
}
