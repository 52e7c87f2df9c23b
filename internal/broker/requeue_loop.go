package broker

import (
	"math"

	"github.com/spoormq/spoor/internal/record"
)

// A message that keeps coming back would fill the log with its deliveries. So it is made to wait
// aside, as for a retry. To others it looks as if its consumer were slow: while it waits, it takes
// up one place of the consumers' prefetch. So exactly those messages pass it that would otherwise.
//
// Times are in milliseconds.
const (
	// freeRetries is how often a message comes back at once. Then it waits 1 ms, which doubles with each closed channel
	// or retriesPerDoubling nacks. So a few hundred retries, as frameworks make through a short outage, take seconds.
	freeRetries, retriesPerDoubling = 20, 48
	// loopWait is the longest time from one delivery to the next, for a round of the lowest cost.
	loopWait = 1000
	// closingCost is how many times as much a round writes if it closes a channel, and opens another.
	closingCost = 3
	// boundedLoop is the cost of all the rounds of a loop that may be left to its delivery limit.
	boundedLoop = 1000
	// cycleWait is how long a dead letter waits that is in a cycle of rejections.
	cycleWait = 2000
	// pacingTTL is the shortest TTL on such a cycle that counts as its owner's choice of pace.
	pacingTTL = 100
)

// A slowdown is the messages of a queue that wait for being in a loop. All
// return together, so they keep their order and share their blocks.
type slowdown struct {
	// delivered is when the first of them was last delivered.
	delivered, until record.Time
	// messages counts them, and ahead counts by priority level those that later ones do not simply pass.
	messages int
	ahead    map[uint8]int
}

// progress is what a channel has done since its latest basic.consume. A worker that takes a few messages in each
// run gives back the rest of its prefetch each time. Those come back often, but the queue moves, so that is no loop.
type progress struct {
	// finished means that it has disposed of a message that had come back often.
	finished bool
	// firstReturn is when it first gave a message back, or 0.
	firstReturn record.Time
}

func (p *progress) finish(e *entry) {
	if e.Attempts >= freeRetries {
		p.finished = true
	}
}

// slowLoop returns until when e, which ch has given back, waits for being in a loop, or 0 if it does not.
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
	// Progress excuses the channel's first round and its last, so one that stays cannot loop on the strength of it.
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
	// Nor is one that gets new messages along with this one, and could not while a basic.get waited.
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
		s.ahead[e.Place.Level()]++
	}
}

// restoreSlowdown keeps the messages that an earlier run slowed ahead of the others.
// They cannot be told from those that soon end a long series of retries, which are then kept ahead too.
func (b *Broker) restoreSlowdown(q *queue) {
	if q.retry == retryAll || q.view.Counts().Waiting == 0 {
		return
	}
	seen := 0
	for e := range q.view.Waiting() {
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
	case s.until <= b.now || q.view.Counts().Waiting == 0:
		q.slowed = nil
	default:
		b.setAlarm(&q.due, s.until)
	}
}

// cutSlowdownShort brings back the first of q's slowed messages now.
func (b *Broker) cutSlowdownShort(q *queue) {
	var items record.Items
	for e := range q.view.Waiting() {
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
	return min(n, int(q.view.Counts().Waiting))
}

// freePlaces returns how many more deliveries c may hold.
func (c *consumer) freePlaces() int {
	if c.isEnding() {
		return 0
	}
	free := math.MaxInt32
	if c.prefetch > 0 && !c.autoAck {
		free = c.prefetch - c.held
	}
	if ch := c.channel; ch.shared > 0 && !c.autoAck {
		free = min(free, ch.shared-ch.held)
	}
	return max(free, 0)
}

// rankPast gives so many messages the free places of q's consumers, the highest rank's first. It returns
// the first rank that has a place left, or else the number of ranks, and how many of the messages found none.
func (q *queue) rankPast(messages int) (rank, unplaced int) {
	if q.singleActive {
		if len(q.consumers) > 0 && q.activeConsumer() != nil {
			if messages -= q.active.freePlaces(); messages < 0 {
				return 0, 0
			}
		}
		return len(q.ranks), messages
	}
	for i, r := range q.ranks {
		for turn := r.turns.Front(); turn != nil; turn = turn.Next() {
			if messages -= turn.Value.(*consumer).freePlaces(); messages < 0 {
				return i, 0
			}
		}
	}
	return len(q.ranks), messages
}

// consumerFor returns the consumer that gets the first Ready entry, or nil if none has room for it.
func (q *queue) consumerFor(e *entry) *consumer {
	rank := 0
	if ahead := q.slowedAhead(e.Place.Level()); ahead > 0 {
		if rank, _ = q.rankPast(ahead); rank == len(q.ranks) {
			return nil
		}
	}
	return q.nextConsumer(rank)
}

// slowedButReady returns how many slowed messages no consumer has room for. Clients see those as Ready.
func (q *queue) slowedButReady() int {
	if q.slowed == nil {
		return 0
	}
	_, unplaced := q.rankPast(min(q.slowed.messages, int(q.view.Counts().Waiting)))
	return unplaced
}

// isCycling reports whether consumers have often rejected a dead letter, and
// its route leads to a queue that it has died in before, with no TTL to pace it.
func (b *Broker) isCycling(q *queue, l *letter) bool {
	if l.entry.Reason != record.Rejected || q.deleted || l.message.Deaths() <= freeRetries {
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
