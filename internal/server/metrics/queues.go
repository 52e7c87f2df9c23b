package metrics

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/broker"
)

// maxQueues is how many queues get series of their own. Clients choose the
// names, so there has to be a bound.
const maxQueues = 1000

// A queue with a delivery that has been unacked for longUnacked, or with a parked or a slowed message, gets its series ahead of
// deeper queues, since alerts depend on them.
const longUnacked = time.Minute

// A queueTotals sums the statistics of queues.
type queueTotals struct {
	ready, unacked, waiting, pendingDeadLetters, parked uint64
	consumers                                           int
	traffic                                             broker.Traffic
	oldestUnacked                                       time.Duration
}

func (c *brokerStats) sum(queues ...broker.QueueInfo) (t queueTotals) {
	for i := range queues {
		q := &queues[i]
		t.ready, t.unacked, t.waiting = t.ready+q.Ready, t.unacked+q.Unacked, t.waiting+q.Waiting
		t.pendingDeadLetters += q.PendingDeadLetters
		t.parked += q.Parked
		t.consumers += q.Consumers
		t.traffic.Add(&q.Traffic)
		t.oldestUnacked = max(t.oldestUnacked, c.oldestUnacked[q.Number])
	}
	return t
}

func (t *queueTotals) byState() map[string]uint64 {
	return map[string]uint64{"ready": t.ready, "unacked": t.unacked, "waiting": t.waiting, "dying": t.pendingDeadLetters, "parked": t.parked}
}

func deliveries(t *broker.Traffic) uint64 {
	return t.Delivered + t.DeliveredAutoAck + t.Got + t.GotAutoAck
}

func (c *brokerStats) writeTotals(out samples) {
	out.gauge("spoor_connections", "Open AMQP connections.", float64(c.connections))
	out.gauge("spoor_queues", "Queues.", float64(len(c.queues)))
	all := c.sum(c.queues...)
	for state, n := range all.byState() {
		out.gauge("spoor_messages", "Messages in all queues.", float64(n), "state", state)
	}
}

// deepest returns the queues that get series, by their labels. Two queues whose names are not valid UTF-8 may share labels.
func (c *brokerStats) deepest() map[[2]string][]broker.QueueInfo {
	// Queues of equal rank stay in name order, so that series do not come and go for no reason.
	order := make([]*broker.QueueInfo, len(c.queues))
	for i := range c.queues {
		order[i] = &c.queues[i]
	}
	rank := func(q *broker.QueueInfo) uint64 {
		if q.Parked > 0 || q.Traffic.Slowed > 0 && q.Waiting+q.PendingDeadLetters+q.Unacked > 0 || c.oldestUnacked[q.Number] > longUnacked {
			return math.MaxUint64
		}
		return q.Purgeable() + q.Unacked + q.PendingDeadLetters
	}
	slices.SortStableFunc(order, func(a, b *broker.QueueInfo) int { return cmp.Compare(rank(b), rank(a)) })
	labelled := map[[2]string][]broker.QueueInfo{}
	for _, q := range order[:min(len(order), maxQueues)] {
		names := [2]string{asLabel(q.VHost), asLabel(q.Name)}
		labelled[names] = append(labelled[names], *q)
	}
	return labelled
}

func (c *brokerStats) writeQueues(out samples) {
	for names, queues := range c.deepest() {
		t := c.sum(queues...)
		of := func(more ...string) []string { return append(more, "vhost", names[0], "queue", names[1]) }
		for state, n := range t.byState() {
			out.gauge("spoor_queue_messages", "Messages in each of the deepest queues.", float64(n), of("state", state)...)
		}
		out.gauge("spoor_queue_info", "1, with the queue's type.", 1, of("type", queues[0].Type)...)
		out.gauge("spoor_queue_consumers", "The queue's consumers.", float64(t.consumers), of()...)
		out.gauge("spoor_queue_held_seconds", "Age of the queue's oldest unacked delivery that is also its channel's oldest, or 0.", t.oldestUnacked.Seconds(), of()...)
		out.counter("spoor_queue_routed_total", "Messages routed to the queue.", t.traffic.Published, of()...)
		out.counter("spoor_queue_delivered_total", "Deliveries from the queue.", deliveries(&t.traffic), of()...)
		out.counter("spoor_queue_redelivered_total", "Deliveries from the queue that were not a message's first.", t.traffic.Redelivered, of()...)
		out.counter("spoor_queue_slowed_total", "Times that a message of the queue was delayed because it was in a requeue or dead-letter loop.", t.traffic.Slowed, of()...)
		out.counter("spoor_queue_acked_total", "Deliveries from the queue that a client has acked.", t.traffic.Acked, of()...)
	}
}
