package broker

import (
	"math"

	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

// overdueCheckGap is the least time between two looks at what a channel holds, in milliseconds.
const overdueCheckGap = 250

// checkOverdue closes a channel that has held a delivery for too long, which
// frees all that it holds.
func (b *Broker) checkOverdue(ch *channel) {
	if ch.checkingOverdue {
		b.setAlarm(&ch.overdue, b.now.AddMillis(overdueCheckGap))
		return
	}
	ch.checkingOverdue = true
	defer func() { ch.checkingOverdue = false }()
	tag, due, timeout := b.firstOverdue(ch)
	c := ch.connection
	if tag == 0 || ch.closing || c.closed {
		return
	}
	// The command under way may be settling it, and so may one that came during the search.
	if _, held := b.state.Delivery(ch.number, tag); !held || due > b.now || c.task != nil {
		b.setAlarm(&ch.overdue, max(due, b.now.AddMillis(overdueCheckGap)))
		return
	}
	b.runFor(c, func() {
		b.failChannel(ch, record.AckTimeout, status.Errorf(status.Invalid,
			"delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. The queue argument x-consumer-timeout sets it.", ch.label, timeout))
	})
}

// firstOverdue returns the delivery whose time runs out first, or a tag of 0.
// Deliveries are in the order of their times, so with one timeout for all it looks at two.
func (b *Broker) firstOverdue(ch *channel) (tag record.Tag, due record.Time, timeout int64) {
	shortest := int64(math.MaxInt64)
	for _, c := range ch.consumers {
		if c.held > 0 {
			shortest = min(shortest, c.ackTimeout)
		}
	}
	for q := range ch.unowned {
		q.followPlan()
		shortest = min(shortest, q.ackTimeout)
	}
	for from, more := record.Tag(0), true; more && !ch.closing; b.pause() {
		more = false
		for e := range b.state.Unacked(ch.number, from) {
			if tag != 0 && e.Since.AddMillis(shortest) >= due {
				break
			}
			limit := b.queues[e.Queue].ackTimeout
			if c := b.consumers[e.Consumer]; c != nil {
				limit = c.ackTimeout
			}
			if at := e.Since.AddMillis(limit); tag == 0 || at < due {
				tag, due, timeout = e.Tag, at, limit
			}
			if b.charged++; b.spent() {
				from, more = e.Tag+1, true
				break
			}
		}
	}
	return tag, due, timeout
}
