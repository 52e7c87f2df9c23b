package replay

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/resource/throttle"
)

// maxRanks is the longest ranking.
const maxRanks = 10_000

// Ranking says how to rank messages.
type Ranking struct {
	// By is ByRedeliveries if it is empty.
	By Measure
	// Limit is how many to return, from 1 to 10,000.
	Limit int
}

// Measure is what messages are ranked by.
type Measure string

// The measures.
const (
	ByRedeliveries Measure = "redeliveries"
	// ByUnacked is the time that consumers took over a message: its Handling.
	ByUnacked Measure = "unacked"
)

// Rank sums up one message's deliveries from one queue.
type Rank struct {
	Message   uint64 `json:"message"`
	MessageID string `json:"message_id,omitempty"`
	VHost     string `json:"vhost"`
	Queue     string `json:"queue,omitempty"`
	// Redeliveries also counts those after a round through a dead-letter exchange.
	Redeliveries uint64 `json:"redeliveries"`
	// Held is the total time that these deliveries were unacked.
	Held time.Duration `json:"held_ns"`
	// Of the latest delivery, as in [Delivery].
	Consumer string `json:"consumer,omitempty"`
	Outcome  Type   `json:"outcome"`
	Reason   string `json:"reason,omitempty"`
	// Handling and Buffered add up to Held.
	Handling time.Duration `json:"handling_ns"`
	Buffered time.Duration `json:"buffered_ns"`
}

// Top ranks the messages of [History.Deliveries], the worst first. Memory grows
// with the messages that have come back and have not been acked since.
func (h *History) Top(ctx context.Context, f Filter, by Ranking) ([]Rank, error) {
	if by.Limit < 1 || by.Limit > maxRanks {
		return nil, fmt.Errorf("the limit is %d; choose one from 1 to %d", by.Limit, maxRanks)
	}
	if by.By = cmp.Or(by.By, ByRedeliveries); by.By != ByRedeliveries && by.By != ByUnacked {
		return nil, fmt.Errorf("there is no measure %q; choose %s or %s", by.By, ByRedeliveries, ByUnacked)
	}
	type key struct {
		message uint64
		queue   string
	}
	board, failing := leaderboard{Ranking: by}, map[key]Rank{}
	memory := throttle.NewTally(ctx)
	err := h.Deliveries(ctx, f, func(d Delivery) error {
		k := key{d.Message, d.Queue}
		before, again := failing[k]
		if again {
			before.Redeliveries++
		}
		r := Rank{
			Message: d.Message, MessageID: d.MessageID, VHost: d.VHost, Queue: d.Queue, Consumer: d.Consumer, Outcome: d.Outcome, Reason: d.Reason,
			Redeliveries: max(before.Redeliveries, uint64(d.Attempts)), Held: before.Held + d.Held,
			Handling: before.Handling + d.Handling, Buffered: before.Buffered + d.Buffered,
		}
		if failing[k] = r; d.Outcome == Ack {
			delete(failing, k)
			board.offer(r)
		}
		return memory.Set(len(failing) * deliveryBytes)
	})
	for _, r := range failing {
		board.offer(r)
	}
	board.trim()
	return board.ranks, err
}

type leaderboard struct {
	Ranking
	ranks []Rank
	// full means that ranks has at least Limit elements, of which the first Limit are sorted.
	full bool
}

func (b *leaderboard) compare(x, y Rank) int {
	byCount := cmp.Compare(y.Redeliveries, x.Redeliveries)
	if b.By == ByUnacked {
		byCount = 0
	}
	return cmp.Or(byCount, cmp.Compare(y.Handling, x.Handling), cmp.Compare(y.Held, x.Held), cmp.Compare(x.Message, y.Message), cmp.Compare(x.Queue, y.Queue))
}

func (b *leaderboard) offer(r Rank) {
	if b.By == ByRedeliveries && r.Redeliveries == 0 || b.full && b.compare(r, b.ranks[b.Limit-1]) > 0 {
		return
	}
	if b.ranks = append(b.ranks, r); len(b.ranks) == 2*b.Limit {
		b.trim()
	}
}

func (b *leaderboard) trim() {
	slices.SortFunc(b.ranks, b.compare)
	b.ranks, b.full = b.ranks[:min(len(b.ranks), b.Limit)], len(b.ranks) >= b.Limit
}

// Consumer sums up the deliveries to one consumer, or to one channel's basic.get from one queue.
type Consumer struct {
	VHost string `json:"vhost"`
	Queue string `json:"queue,omitempty"`
	Client
	// Deliveries is the sum of the next four. Refused ones were nacked or
	// rejected, and Lost ones ended with no answer, as when a consumer dies.
	Deliveries uint64 `json:"deliveries"`
	Acked      uint64 `json:"acked"`
	Refused    uint64 `json:"refused"`
	Lost       uint64 `json:"lost"`
	Unacked    uint64 `json:"unacked"`
	// Longest is the longest time that it left one message unacked, and Last is the time of its last delivery.
	Longest time.Duration `json:"longest_ns"`
	Last    time.Time     `json:"last"`
	// LongestHandling is Longest without the time in its buffer.
	LongestHandling time.Duration `json:"longest_handling_ns"`
}

// Consumers sums up [History.Deliveries] by consumer, in the order of their connections.
func (h *History) Consumers(ctx context.Context, f Filter) ([]Consumer, error) {
	type key struct {
		connection uint64
		channel    uint16
		queue, tag string
	}
	all, memory := map[key]Consumer{}, throttle.NewTally(ctx)
	err := h.Deliveries(ctx, f, func(d Delivery) error {
		k := key{d.Connection, d.Channel, d.Queue, d.Consumer}
		c := all[k]
		c.add(&d)
		all[k] = c
		return memory.Set(len(all) * deliveryBytes)
	})
	return slices.SortedFunc(maps.Values(all), func(a, b Consumer) int {
		return cmp.Or(cmp.Compare(a.Connection, b.Connection), cmp.Compare(a.Channel, b.Channel), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Consumer, b.Consumer))
	}), err
}

func (c *Consumer) add(d *Delivery) {
	c.VHost, c.Queue, c.Client, c.Longest = d.VHost, d.Queue, d.Client, max(c.Longest, d.Held)
	c.LongestHandling = max(c.LongestHandling, d.Handling)
	if c.Deliveries++; d.Time.After(c.Last) {
		c.Last = d.Time
	}
	switch d.Outcome {
	case Ack:
		c.Acked++
	case Nack, Reject:
		c.Refused++
	case Unacked:
		c.Unacked++
	default:
		c.Lost++
	}
}
