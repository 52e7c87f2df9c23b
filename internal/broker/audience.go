package broker

import (
	"cmp"
	"container/list"
	"slices"

	"github.com/spoormq/spoor/internal/broker/routing"
	"github.com/spoormq/spoor/internal/record"
)

// An audience is a queue's consumers, and whose turn it is.
type audience struct {
	// consumers are in the order in which they came.
	consumers []*consumer
	// ranks are by priority, the highest first.
	ranks []*rank
	// active is the one that a single-active queue serves.
	active *consumer
	// nextReader is the consumer that a stream's next slice begins with.
	nextReader int
}

// A rank is the consumers of one priority. Those that may have room take turns.
type rank struct {
	priority int64
	members  int
	turns    list.List
}

func (a *audience) join(c *consumer) {
	i, found := slices.BinarySearchFunc(a.ranks, c.priority, func(r *rank, priority int64) int {
		return cmp.Compare(priority, r.priority)
	})
	if !found {
		a.ranks = slices.Insert(a.ranks, i, &rank{priority: c.priority})
	}
	a.consumers, c.rank = append(a.consumers, c), a.ranks[i]
	c.rank.members++
	c.turn = c.rank.turns.PushBack(c)
	if len(a.consumers) == 1 {
		a.active = c
	}
}

func (a *audience) leave(c *consumer) {
	if c.turn != nil {
		c.rank.turns.Remove(c.turn)
	}
	if c.rank.members--; c.rank.members == 0 {
		a.ranks = slices.DeleteFunc(a.ranks, func(r *rank) bool { return r == c.rank })
	}
	a.consumers = routing.Remove(a.consumers, c.number, func(c *consumer) record.Number { return c.number })
	if a.active == c {
		a.active = nil
	}
}

// nextConsumer returns the consumer that gets the next message, or nil if none has room. It looks from a rank on.
func (q *queue) nextConsumer(rank int) *consumer {
	if q.singleActive {
		if c := q.activeConsumer(); c != nil && c.turn != nil && c.takeTurn() {
			return c
		}
		return nil
	}
	for _, r := range q.ranks[rank:] {
		for r.turns.Len() > 0 {
			if c := r.turns.Front().Value.(*consumer); c.takeTurn() {
				return c
			}
		}
	}
	return nil
}

// activeConsumer returns the single active consumer, or nil during a handover.
// In a quorum queue a higher priority takes over, once the active one holds nothing.
func (q *queue) activeConsumer() *consumer {
	if q.active == nil || q.kind == quorum && q.active.rank != q.ranks[0] {
		if q.active != nil && q.active.held > 0 {
			return nil
		}
		q.active = q.consumers[slices.IndexFunc(q.consumers, func(c *consumer) bool { return c.rank == q.ranks[0] })]
	}
	return q.active
}

func (q *queue) consumerCount() uint32 {
	if q.kind == quorum && q.singleActive {
		return uint32(min(len(q.consumers), 1))
	}
	return uint32(len(q.consumers))
}
