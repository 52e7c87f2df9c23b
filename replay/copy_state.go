package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/expr-lang/expr/ast"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/wal"
)

// A copyState is what has happened to one copy of a message that a consumer would see in its headers. It is [message.Changes]
// before the overlay has been read, and is zero for a copy that is as it was published.
type copyState struct {
	overlay         record.Number
	offset          record.Position
	deliveryCount   uint32
	delayed, stream bool
}

// headers returns the copy's headers. If its overlay is gone, they are those that the broker would deliver without it.
func (c *copyState) headers(overlays *wal.SequentialReader, published field.Table) (_ field.Table, err error) {
	changes := message.Changes{Delayed: c.delayed, DeliveryCount: c.deliveryCount, Stream: c.stream, Offset: c.offset}
	if c.overlay != 0 {
		if changes.Overlay, err = overlays.Payload(uint64(c.overlay)); err != nil && !errors.Is(err, wal.ErrGone) {
			return nil, err
		}
	}
	headers, err := changes.Headers(published)
	if err != nil {
		return nil, fmt.Errorf("the payload of record %d: %w; run spoor verify", c.overlay, err)
	}
	return headers, nil
}

// copyOfEntry returns the state of an entry of a queue or an exchange.
func (fr *failureReader) copyOfEntry(owner record.Number, e *index.Entry) copyState {
	c := copyState{overlay: e.Overlay, delayed: e.Delayed, stream: e.Stream}
	if e.Stream {
		c.offset = e.Position
	} else if e.Attempts > 0 && fr.countsDeliveries(owner) {
		c.deliveryCount = e.Attempts
	}
	return c
}

func (fr *failureReader) countsDeliveries(queue record.Number) bool {
	quorum, known := fr.isQuorum[queue]
	if !known {
		if r, ok := fr.read(queue, new(record.Decoder)).(*record.QueueDeclare); ok {
			arguments, _ := field.ParseTable([]byte(r.Arguments)) // a queue with none is classic
			quorum = field.Lookup[string](arguments, "x-queue-type") == "quorum"
		}
		if len(fr.isQuorum) >= subjectCacheSize {
			clear(fr.isQuorum)
		}
		fr.isQuorum[queue] = quorum
	}
	return quorum
}

// copyOfItem returns the state of the copy that a record's item names. The item has no overlay, but its position names the record
// that enqueued the copy.
func (fr *failureReader) copyOfItem(ctx context.Context, h *History, it *record.Item) copyState {
	e := index.Entry{Position: it.Position, Attempts: it.Attempts, Stream: it.Stream}
	by := it.Position.EnqueuedBy()
	if it.Stream {
		by = fr.routedBy(ctx, h, it.Message, 0, func(r *record.Route) bool {
			return slices.ContainsFunc(r.Targets, func(t record.Target) bool { return t.Queue == it.Queue && t.Offset == it.Position })
		})
	}
	if by == 0 {
		return fr.copyOfEntry(it.Queue, &e)
	}
	var release record.Release
	if by != it.Message {
		_, e.Delayed = fr.readInto(fr.letters, by, &release)
	}
	if e.Delayed {
		by = fr.routedBy(ctx, h, it.Message, by-1, func(r *record.Route) bool {
			return slices.ContainsFunc(r.Exchanges, func(x record.ExchangeOutcome) bool {
				return x.Exchange == release.Exchange && x.Outcome == record.Delayed
			})
		})
	}
	if by == it.Message {
		if _, ok := fr.readPublish(by); ok {
			e.Overlay, e.Delayed = fr.publish.Restores.Overlay, e.Delayed || fr.publish.Restores.Delayed
		}
	} else if _, ok := fr.readLetter(by); ok {
		e.Overlay, e.Delayed = by, e.Delayed || fr.wasDelayed()
	}
	return fr.copyOfEntry(it.Queue, &e)
}

// wasDelayed reports whether an exchange had delayed the dead letter that has just been read. It follows the copy back through its
// earlier deaths, which may be many, but only if the message asks for a delay.
func (fr *failureReader) wasDelayed() bool {
	n, by := fr.letter.Message, fr.letter.Position.EnqueuedBy()
	if by == n || !fr.readContent(n) || field.FindHeader(fr.content.Properties, "x-delay") == nil {
		return false
	}
	for {
		if _, ok := fr.readLetter(by); !ok || fr.letter.Position.EnqueuedBy() >= by {
			_, released := fr.readInto(fr.letters, by, new(record.Release))
			return released
		}
		by = fr.letter.Position.EnqueuedBy()
	}
}

// routedBy returns the record that gave message n a matching route: its publish if that did, which saves the search, or else the last
// one up to a given record, or up to the end for 0.
func (fr *failureReader) routedBy(ctx context.Context, h *History, n, upTo record.Number, matches func(*record.Route) bool) record.Number {
	if _, ok := fr.readPublish(n); ok && matches(&fr.publish.Route) || fr.err != nil {
		return n
	}
	last := n
	q := lookup.Query{From: max(n, record.Number(fr.log.Kept().Base)) + 1, To: upTo, Messages: []record.Number{n}}
	fr.err = cmp.Or(fr.err, h.lookups.Scan(ctx, q, func(stored wal.Record, r record.Record) error {
		if _, isCopy := r.(*record.Publish); !isCopy {
			if route := record.RefsOf(r).Route; route != nil && matches(route) {
				last = record.Number(stored.Number)
			}
		}
		return nil
	}))
	return last
}

// An eventCopy is the copy that an event is about, if any. For a bulk removal, it has the entry and its state too.
type eventCopy struct {
	item  record.Item
	entry *index.Entry
	state string
}

// currentCopy returns the state of the current event's copy of m.
func (l *listing) currentCopy(m *origin) copyState {
	switch c := &l.copy; {
	case c.item.Message != m.number:
		return copyState{}
	case c.entry != nil:
		return l.failures.copyOfEntry(c.item.Queue, c.entry)
	default:
		return l.failures.copyOfItem(l.ctx, l.history, &c.item)
	}
}

// readsBrokerHeaders reports whether an expression may read a header that the broker adds. If not, it is evaluated once for a
// message, and no overlay is read.
func readsBrokerHeaders(root *ast.Node) bool {
	var uses brokerHeaderUses
	ast.Walk(root, &uses)
	return uses > 0
}

// brokerHeaderUses counts the uses of headers, other than those that name a header of the publisher's.
type brokerHeaderUses int

// Visit implements ast.Visitor.
func (uses *brokerHeaderUses) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		if n.Value == "headers" || n.Value == "$env" {
			*uses++
		}
	case *ast.MemberNode:
		of, _ := n.Node.(*ast.IdentifierNode)
		if name, ok := n.Property.(*ast.StringNode); ok && of != nil && of.Value == "headers" && !message.IsBrokerHeader(name.Value) {
			*uses--
		}
	}
}
