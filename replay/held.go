package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/parallel"
	"github.com/spoormq/spoor/internal/resource/throttle"
)

// The values of Held.State.
const (
	HeldReady   = stateReady
	HeldWaiting = stateWaiting
	HeldParked  = stateParked
	HeldDamaged = stateDamaged
	HeldDelayed = stateDelayed
	HeldUnacked = stateUnacked
)

// Held is one copy of a message that a queue holds, or that an exchange delays. It is not a promised API.
type Held struct {
	index.Entry
	// Owner is the queue or the exchange.
	Owner record.Number
	State string
	// Cause and Source are as in a [Filter], and are empty unless the copy is a failure. A parked message's Source is its own queue.
	Cause, Source string
	// Imported means that they come from an x-death header that the message was published with.
	Imported bool
	// Time is when a dead letter died, and otherwise when the message was published. The index does not have the time of a parking.
	Time time.Time

	names *nameResolver
}

// MessageID reads the id that the message's publisher gave it.
func (h *Held) MessageID() string { return h.names.origin(h.Message).messageID }

// IncludeUnacked makes [ListHeld] begin with the Unacked messages that match.
func (f *Filter) IncludeUnacked() { f.withUnacked = true }

// ListHeld visits the messages in f.Queue that match f: the Ready ones in delivery order, and then those that wait to retry, or are
// parked. If f names no queue, it visits those that f.Exchange delays. A Held is valid only during the call. A nil state stands for the
// current one. It is not a promised API.
//
// The other fields of f mean this:
//
//	Exchange, RoutingKey   how the message was published, or how it was last dead-lettered
//	Since, Until           bounds of Held.Time or, as record numbers, of its last dead-lettering or else its publish
//	Types, User, Consumer  history has such an event of the message; Since and Until then bound that event instead
//	Where                  sees the headers that a consumer would get now
func ListHeld(ctx context.Context, h *History, state *index.State, f Filter, visit func(*Held) error) error {
	if f.Queue == "" && f.Exchange == "" {
		return errors.New("name the queue, or the delayed-message exchange, that holds the messages")
	}
	return h.withHeld(ctx, state, When{}, f, func(l *heldLister) error {
		c, err := l.container()
		if err != nil {
			return err
		}
		return l.list(c, func(it *heldItem) error { return visit(&it.Held) })
	})
}

// A container is a queue or an exchange, with the entries of it that are to be listed.
type container struct {
	number record.Number
	// queue is empty for an exchange.
	vhost, queue string
	parts        []part
	// total is about how many entries the parts have.
	total uint64
}

func heldParts(q *index.Queue) []part {
	return []part{{stateReady, q.Ready(0)}, {stateWaiting, q.Waiting()}, {stateParked, q.Parked(0)}, {stateDamaged, q.Damaged(0)}}
}

func delayedParts(x *index.Exchange) []part {
	return []part{{stateDelayed, x.Delayed()}, {stateDamaged, x.Damaged(0)}}
}

func containerOf(q *index.Queue) container {
	return container{q.Number, q.Declared.VHost, q.Declared.Name, heldParts(q), q.Counts().Purgeable()}
}

// A heldLister is one query's pass over the entries of queues. It hands them to workers in batches, which read the records of each
// batch in the order of the log. So a block is decompressed once for many entries, wherever in the log they lie.
type heldLister struct {
	*listing
	state *index.State
	// headers are the names of the headers whose values the items need.
	headers []string
	// withEvent, unless it is nil, has the messages with an event that matches the filter.
	withEvent *roaring64.Bitmap

	batches *parallel.Queue[heldBatch]
	current container
	accept  func(*heldItem) error
}

// withHeld calls use with a lister on a state or, if that is nil, on the state at a point.
func (h *History) withHeld(ctx context.Context, state *index.State, at When, f Filter, use func(*heldLister) error) error {
	if err := f.Validate(); err != nil {
		return err
	}
	listing, err := h.newListing(ctx, f, nil)
	if err != nil {
		return err
	}
	l := &heldLister{listing: listing}
	l.batches = parallel.NewQueue(l.read, l.finish)
	// Listing events may need a state of its own, which a query must not wait for while it has one.
	if err := l.findEvents(); err != nil {
		return err
	}
	if f.Where != "" {
		l.where, _ = compile(ctx, f.Where, h) // it is valid
		defer l.where.finish(l.options, f.unread)
	}
	run := func(state *index.State) error {
		l.state = state
		return use(l)
	}
	if state == nil {
		err = h.withState(ctx, at, run)
	} else if damage := index.Guard(func() { err = run(state) }); damage != nil {
		return damage
	}
	if err != nil {
		return err
	}
	return l.checkNames(ctx)
}

// container returns the queue or the exchange that the filter names.
func (l *heldLister) container() (c container, err error) {
	f := &l.filter
	if f.Queue != "" {
		q, err := Scope{VHost: f.VHost, Queue: f.Queue}.queue(l.state)
		if err != nil {
			return c, err
		}
		if c = containerOf(q); f.withUnacked {
			c.parts = slices.Insert(c.parts, 0, part{stateUnacked, l.state.UnackedFrom(q)})
		}
		return c, nil
	}
	for _, d := range l.state.Definitions() {
		r, ok := d.Record.(*record.ExchangeDeclare)
		if !ok || r.Name != f.Exchange || !allows(f.VHost, r.VHost) {
			continue
		}
		if c.number != 0 && c.vhost != r.VHost {
			return c, fmt.Errorf("there is an exchange %q in vhost %q and in vhost %q; name the vhost too", f.Exchange, c.vhost, r.VHost)
		}
		x := l.state.Exchange(d.Number)
		c = container{number: d.Number, vhost: r.VHost, parts: delayedParts(x), total: x.MessageCount()}
	}
	if c.number == 0 {
		return c, fmt.Errorf("exchange %q %w; spoor state lists the exchanges that delay messages", f.Exchange, ErrNotFound)
	}
	return c, nil
}

// findEvents sets withEvent, if the filter has a field that only an event can match.
func (l *heldLister) findEvents() error {
	f := &l.filter
	if len(f.Types) == 0 && f.User == "" && f.Consumer == "" {
		return nil
	}
	l.withEvent = roaring64.New()
	events := Filter{
		VHost: f.VHost, Types: f.Types, User: f.User, Consumer: f.Consumer,
		Since: f.Since, Until: f.Until, Messages: f.Messages, MessageID: f.MessageID, CorrelationID: f.CorrelationID, Earlier: true,
	}
	return l.history.Events(l.ctx, events, func(e Event) error {
		if e.Type != Read || len(f.Types) > 0 {
			l.withEvent.Add(e.Message)
		}
		return nil
	})
}

// The batches begin small, for a caller that wants only the first few entries.
const (
	firstHeldBatch = 128
	maxHeldBatch   = 4096
)

// list passes the entries that match the filter to accept, in order.
func (l *heldLister) list(c container, accept func(*heldItem) error) (err error) {
	l.current, l.accept = c, accept
	// No worker outlives the call, even if a page of the index cannot be read.
	defer func() { err = cmp.Or(l.batches.Drain(), err, l.err) }()
	size, end, done := firstHeldBatch, l.log.End().Record, uint64(0)
	for _, p := range c.parts {
		for e := range p.entries {
			if done++; done%progressStep == 0 {
				l.options.report("reading the queue", done, max(done, c.total))
			}
			if done%firstHeldBatch == 0 {
				if err := throttle.Yield(l.ctx); err != nil {
					return err
				}
			}
			if !l.filter.matchesNumber(e.Message) || l.withEvent != nil && !l.withEvent.Contains(uint64(e.Message)) {
				continue
			}
			b := l.batches.Open()
			b.items = append(b.items, heldItem{Held: Held{Entry: e, Owner: c.number, State: p.state, names: l.nameResolver}})
			if l.where != nil {
				b.bytes += int(e.Size)
			}
			if len(b.items) < size && b.bytes < batchBytes {
				continue
			}
			// While clients make the log grow, the query keeps to its one processor, and to short turns.
			if grown := l.log.End().Record; grown != end || size == firstHeldBatch {
				end, size, err = grown, 2*firstHeldBatch, l.batches.Drain()
			} else {
				size, err = min(2*size, maxHeldBatch), l.batches.Start()
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// finish passes on the matches of a batch that a worker has read.
func (l *heldLister) finish(b *heldBatch) (err error) {
	if b.reader != nil {
		err = b.reader.err
	}
	for i := 0; i < len(b.items) && err == nil; i++ {
		it := &b.items[i]
		if it.matches && l.where != nil {
			it.matches, err = l.where.conclude(l.targetOf(b, it), it.verdict)
			err = cmp.Or(err, throttle.Yield(l.ctx))
		}
		if it.matches && err == nil {
			l.found, err = true, cmp.Or(l.accept(it), l.err)
		}
	}
	b.items, b.bytes = b.items[:0], 0
	return err
}
