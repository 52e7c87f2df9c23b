package broker

import (
	"math"

	"github.com/spoormq/spoor/internal/record"
)

// A message that is requeued again and again would fill the log with its deliveries. So it is delayed, as for a retry.
// To other messages this looks like a slow consumer: while it waits, it uses one slot of the consumers' prefetch, so
// exactly the same messages overtake it as would without the delay.
//
// Times are in milliseconds.
const (
	// freeRetries is how often a message is requeued without delay. After that it waits 1 ms, which doubles with each
	// closed channel or retriesPerDoubling nacks. So the few hundred retries that frameworks make during a short outage
	// take seconds.
	freeRetries, retriesPerDoubling = 20, 48
	// loopWait is the longest time from one delivery to the next, for a loop of nacks.
	loopWait = 1000
	// closingCost is how many times as much a round of the loop logs if it closes and opens a channel.
	closingCost = 3
	// boundedLoop is the total cost up to which a loop is not slowed, since its delivery limit will end it.
	boundedLoop = 1000
	// cycleWait is how long a dead letter waits that is in a cycle of rejections.
	cycleWait = 2000
	// pacingTTL is the shortest TTL in such a cycle that counts as a deliberate retry delay.
	pacingTTL = 100
)

// A slowdown tracks the messages of a queue that are delayed for being in a requeue loop. They all return together, so
// they keep their order and share blocks.
type slowdown struct {
	// delivered is when the first of them was last delivered.
	delivered, until record.Time
	// messages counts them. ahead counts, by priority level, those that stay ahead of later messages.
	messages int
	ahead    map[uint8]int
}

// progress is what a channel has done since it last started a consumer. A worker that handles a few messages in each run
// requeues the rest of its prefetch each time. Those are requeued often, but the queue advances, so it is not a loop.
type progress struct {
	// finished means that the channel has acked or dropped a message that had been requeued often.
	finished bool
	// firstReturn is when the channel first requeued a message, or 0.
	firstReturn record.Time
}

func (p *progress) finish(e *entry) {
	if e.Attempts >= freeRetries {
		p.finished = true
	}
}

// slowLoop returns until when e, which ch has requeued, is delayed for being in a loop, or 0 if it is not.
func (b *Broker) slowLoop(ch *channel, q *queue, e *entry, reason record.Reason) record.Time {
	answered := reason == record.Nacked || reason == record.RejectedWithRequeue || reason == record.Recovered
	cost := int64(closingCost)
	if answered {
		cost = 1
	}
	if ch.progress.firstReturn == 0 {
		ch.progress.firstReturn = b.now
	}
	if e.Attempts < freeRetries || q.deliveryLimit != none && q.deliveryLimit <= boundedLoop/cost || ch.connection.isRequest() {
		return 0
	}
	// Progress exempts only the channel's first and last round, so a channel that stays open cannot use it to loop for
	// ever.
	leaving := !answered || e.Consumer != 0 && b.consumers[e.Consumer] == nil
	if ch.progress.finished && (leaving || e.Since <= ch.progress.firstReturn) {
		return 0
	}
	// The time that the consumer took counts, so one that pauses by itself is not slowed.
	doublings := e.Attempts - freeRetries
	if answered {
		doublings /= b.retriesPerDoubling
	}
	due := e.Since.AddMillis(min(1<<min(doublings, 32), cost*loopWait))
	// Nor is a client that also gets new messages, which it could not do while its Get waited.
	if due <= b.now || e.Consumer == 0 && ch.gotFresh > e.Since {
		return 0
	}
	if q.slowed == nil {
		q.slowed = &slowdown{delivered: e.Since, until: due, ahead: map[uint8]int{}}
	}
	// RabbitMQ puts what a consumer returns to such a queue at the back.
	q.slowed.add(e, !answered || q.kind != quorum || q.deliveryLimit != none)
	q.traffic.Slowed++
	if e.Deadline != 0 {
		return min(q.slowed.until, e.Deadline)
	}
	return q.slowed.until
}

func (s *slowdown) add(e *entry, staysAhead bool) {
	if s.messages++; staysAhead {
		s.ahead[e.Position.Priority()]++
	}
}

// restoreSlowdown keeps the messages that an earlier run slowed ahead of the others. They cannot be told from messages
// near the end of a long series of retries, so those are kept ahead too.
func (b *Broker) restoreSlowdown(q *queue) {
	if q.retry == retryAll || q.indexed.Counts().Waiting == 0 {
		return
	}
	seen := 0
	for e := range q.indexed.Waiting() {
		if seen++; seen > record.MaxItems || e.Due > b.now.AddMillis(closingCost*loopWait) {
			return
		}
		if e.Attempts > freeRetries {
			if q.slowed == nil {
				q.slowed = &slowdown{ahead: map[uint8]int{}}
			}
			q.slowed.until = e.Due
			q.slowed.add(&e, true)
		}
	}
}

// endSlowdown forgets q's slowdown once its messages are back, or gone.
func (b *Broker) endSlowdown(q *queue) {
	switch s := q.slowed; {
	case s == nil:
	case s.until <= b.now || q.indexed.Counts().Waiting == 0:
		q.slowed = nil
	default:
		b.setTimer(&q.due, s.until)
	}
}

// cutSlowdownShort brings back the first of q's slowed messages now.
func (b *Broker) cutSlowdownShort(q *queue) {
	var items record.Items
	for e := range q.indexed.Waiting() {
		if e.Due > q.slowed.until || len(items) == record.MaxItems {
			break
		}
		// Others may wait for a retry that their queue asks for.
		if e.Due == q.slowed.until || q.retry == retryDisabled {
			items = append(items, e.Item(q.number))
		}
	}
	if len(items) > 0 {
		b.emit(&record.Retry{Items: items})
	}
	q.slowed, q.grew = nil, true
}

// slowedAhead returns how many slowed messages come before the Ready ones of a priority level.
func (q *queue) slowedAhead(level uint8) (n int) {
	if q.slowed == nil {
		return 0
	}
	for l, count := range q.slowed.ahead {
		if l >= level {
			n += count
		}
	}
	// Some may have expired.
	return min(n, int(q.indexed.Counts().Waiting))
}

// freeSlots returns how many more unacked deliveries c may have.
func (c *consumer) freeSlots() int {
	if c.isEnding() {
		return 0
	}
	free := math.MaxInt32
	if c.prefetch > 0 && !c.autoAck {
		free = c.prefetch - c.unacked
	}
	if ch := c.channel; ch.shared > 0 && !c.autoAck {
		free = min(free, ch.shared-ch.unacked)
	}
	return max(free, 0)
}

// reserveSlots assigns that many messages to the free prefetch slots of q's consumers, by priority. It returns the first
// priority group that has a slot left, or else the number of groups, and how many messages found no slot.
func (q *queue) reserveSlots(messages int) (group, withoutSlot int) {
	if q.singleActive {
		if len(q.consumers) > 0 && q.activeConsumer() != nil {
			if messages -= q.active.freeSlots(); messages < 0 {
				return 0, 0
			}
		}
		return len(q.groups), messages
	}
	for i, r := range q.groups {
		for turn := r.turns.Front(); turn != nil; turn = turn.Next() {
			if messages -= turn.Value.(*consumer).freeSlots(); messages < 0 {
				return i, 0
			}
		}
	}
	return len(q.groups), messages
}

// consumerFor returns the consumer that gets the first Ready entry, or nil if none has room for it.
func (q *queue) consumerFor(e *entry) *consumer {
	group := 0
	if ahead := q.slowedAhead(e.Position.Priority()); ahead > 0 {
		if group, _ = q.reserveSlots(ahead); group == len(q.groups) {
			return nil
		}
	}
	return q.nextConsumer(group)
}

// slowedButReady returns how many slowed messages no consumer has room for. Clients see those as Ready.
func (q *queue) slowedButReady() int {
	if q.slowed == nil {
		return 0
	}
	_, withoutSlot := q.reserveSlots(min(q.slowed.messages, int(q.indexed.Counts().Waiting)))
	return withoutSlot
}

// isCycling reports whether consumers have often rejected a dead letter, and its route leads to a queue that has
// dead-lettered it before, with no TTL to slow it down.
func (b *Broker) isCycling(q *queue, l *letter) bool {
	if l.entry.Reason != record.Rejected || q.deleted || l.message.DeathCount() <= freeRetries {
		return false
	}
	for _, to := range l.path.queues {
		paced := to != q && len(to.consumers) == 0 && to.ttl >= pacingTTL
		if !paced && l.message.DiedIn(to.name) {
			return true
		}
	}
	return false
}
