package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// Copy is where one copy of a message is.
type Copy struct {
	VHost string `json:"vhost"`
	// The copy is in a Queue, or else its state is "delayed" and it waits in an Exchange.
	Queue    string `json:"queue,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	Message
}

// Trace visits all events of the selected messages and of the copies that
// replays made of them, in order, and returns where they are at the last
// record. It reads only the parts of the log that mention them. If there is no
// such message, the error matches [ErrNotFound].
func (h *History) Trace(ctx context.Context, s Selector, visit func(Event) error) ([]Copy, error) {
	t, err := h.find(ctx, s)
	if err != nil {
		return nil, err
	}
	t.visit, t.ctx = t.timingDeliveries(visit), ctx
	t.noteRetention(s)
	if err := t.readOldPublishes(); err != nil {
		return nil, err
	}
	if err := t.emitEvents(ctx); err != nil {
		return nil, err
	}
	// A lost record may have moved a copy, or declared its queue. Only the full state shows where the copy is then.
	if t.lost != 0 {
		if err := t.locate(ctx, t.last, t.includes); err != nil {
			return nil, err
		}
	}
	copies := t.copies()
	t.options.noteLoss(t.lost)
	return copies, t.err
}

// A tracer tracks a few messages through the log. The record of a purge or a deletion names no message, so the tracer keeps track
// of where each copy is. That saves rebuilding the whole state.
type tracer struct {
	*listing
	kept wal.Kept
	last record.Number
	// containers are the queues and exchanges to watch, with the copies in each.
	containers map[record.Number]map[record.Position]*tracked
	// changed means that the set of messages or containers to look for has changed.
	changed bool
	// firstLoss is the log's first Lost record, after a search by id.
	firstLoss record.Number
}

type tracked struct {
	state string
	index.Entry
}

func (h *History) newTracer(l *listing) *tracer {
	l.only = map[record.Number]bool{}
	return &tracer{
		listing: l, kept: h.log.Kept(), last: record.Number(h.log.End().Record),
		containers: map[record.Number]map[record.Position]*tracked{},
	}
}

// list emits the same events as scan, for a filter with an id and no Since. It falls back on scan if too many messages have the
// id, or if records were lost.
func (t *tracer) list(ctx context.Context) error {
	if until := t.filter.Until; until.Record != 0 {
		t.last = min(t.last, record.Number(until.Record))
	} else if !until.IsZero() {
		n, err := t.log.RecordAt(int64(t.until))
		if err != nil {
			return err
		}
		t.last = min(t.last, record.Number(n))
	}
	if uint64(t.last) <= t.kept.Base {
		return nil
	}
	s := Selector{MessageID: t.filter.MessageID}
	if s.MessageID == "" {
		s.CorrelationID = t.filter.CorrelationID
	}
	switch err := t.selectMessages(ctx, s); {
	case errors.Is(err, errTooMany), err == nil && t.firstLoss != 0:
		t.only, t.err = nil, nil
		return t.scan(ctx)
	case err != nil || len(t.only) == 0:
		return err
	}
	return t.emitEvents(ctx)
}

// emitEvents emits the messages' events, as far as history is kept.
func (t *tracer) emitEvents(ctx context.Context) error {
	for t.changed = true; t.changed; {
		t.changed = false
		q := lookup.Query{
			To: t.last, Messages: t.messages(), Definitions: slices.Collect(maps.Keys(t.containers)), Losses: t.lost == 0, Progress: t.options.searching,
		}
		q.From = max(t.number+1, q.Messages[0])
		if err := t.history.lookups.Scan(ctx, q, func(stored wal.Record, r record.Record) error { return t.step(ctx, stored, r) }); err != nil {
			return err
		}
	}
	return nil
}

func (t *tracer) messages() []record.Number { return slices.Sorted(maps.Keys(t.only)) }

// noteRetention notes what retention has removed from a trace. An id does not find a message that had left its queues before the
// start of history.
func (t *tracer) noteRetention(s Selector) {
	var missing []string
	if first := t.messages()[0]; uint64(first) <= t.kept.Base {
		missing = append(missing, fmt.Sprintf("the events that followed the publish of #%d", first))
	}
	if s.Message == 0 && t.kept.Base > 0 {
		missing = append(missing, "earlier messages with this id")
	}
	if missing != nil {
		t.options.note("%s may be missing, as %s", strings.Join(missing, " and "), retentionNote(t.kept, t.clock))
	}
}

// readOldPublishes emits the publishes of messages that are older than the start of history.
func (t *tracer) readOldPublishes() error {
	for _, n := range t.messages() {
		if uint64(n) > t.kept.Base || t.err != nil {
			break
		}
		if r, ok := t.seek(n).(*record.Publish); ok {
			t.readPublish(r)
		}
	}
	return t.err
}

func (t *tracer) step(ctx context.Context, stored wal.Record, r record.Record) error {
	t.moveTo(stored)
	if _, ok := r.(*record.Publish); ok && !t.only[t.number] {
		t.err, t.changed = t.add(t.number), true
	}
	if w, ok := bulkRemovalOf(r); ok {
		t.applyBulkRemoval(r, w)
	} else {
		t.read(ctx, r)
		t.track(r)
	}
	if t.err == nil && t.changed {
		return lookup.ErrStop
	}
	return t.err
}

// applyBulkRemoval emits an event for each copy that a bulk removal removes.
func (t *tracer) applyBulkRemoval(r record.Record, w bulkRemoval) {
	copies, e := t.containers[w.from], w.event(new(t.describe(r)))
	for _, position := range slices.Sorted(maps.Keys(copies)) {
		if c := copies[position]; c.state != stateUnacked && c.state != stateDying && w.covers(&c.Entry) && (c.state != stateDamaged || w.reason != reasonTransient) {
			t.emit(&e, t.origin(c.Message))
			delete(copies, position)
		}
	}
	// A queue that is purged again and again would slow the search down.
	if len(copies) == 0 {
		delete(t.containers, w.from)
		t.changed = true
	}
}

// track mirrors what index's Apply does to the copies.
func (t *tracer) track(r record.Record) {
	switch r := r.(type) {
	case *record.Lost:
		for _, copies := range t.containers {
			if len(copies) > 0 {
				t.lost, t.changed = t.number, true
			}
		}
	case *record.Publish:
		t.route(index.PublishedEntry(t.number, r), &r.Route)
	case *record.DeadLetter:
		t.reroute(r.Queue, r.Position, &r.Route)
	case *record.Release:
		t.reroute(r.Exchange, t.firstDue(r.Exchange, r.Message), &r.Route)
	case *record.Deliver:
		t.each(r.Items, func(c *tracked, it *record.Item) bool {
			c.state, c.Channel, c.Consumer, c.Tag, c.Since = stateUnacked, it.Channel, it.Consumer, it.Tag, t.time
			return !it.AutoAck
		})
	case *record.Ack:
		t.each(r.Items, func(*tracked, *record.Item) bool { return false })
	case *record.Requeue:
		t.each(r.Items, func(c *tracked, it *record.Item) bool {
			if c.state, c.Attempts, c.Due = stateReady, c.Attempts+1, it.Due; it.Due != 0 {
				c.state = stateWaiting
			}
			return true
		})
	case *record.Retry:
		t.each(r.Items, func(c *tracked, _ *record.Item) bool {
			c.state = stateReady
			return true
		})
	case *record.Park:
		if r.Reason == record.Damaged {
			t.parkDamaged(r)
			break
		}
		t.each(r.Items, func(c *tracked, _ *record.Item) bool {
			c.state, c.Attempts = stateParked, c.Attempts+1
			return true
		})
	case *record.Unpark:
		if r.Repaired {
			t.unparkRepaired(r.Items)
			break
		}
		t.each(r.Items, func(c *tracked, it *record.Item) bool {
			c.state, c.Attempts = stateReady, it.Attempts
			return true
		})
	case *record.Discard:
		for _, it := range r.Items {
			if c := t.containers[it.Queue][it.Position]; !r.Overlays {
				delete(t.containers[it.Queue], it.Position)
			} else if c != nil {
				if c.Overlay = 0; c.state == stateUnacked {
					c.state, c.Attempts = stateReady, c.Attempts+1
				}
			}
		}
		t.unparkRepaired(r.Items)
	case *record.Remove:
		for _, it := range r.Items {
			if c := t.containers[it.Queue][it.Position]; c != nil && r.DeadLetter {
				c.state, c.Reason = stateDying, r.Reason
			} else if c != nil && (!it.Stream || it.Channel == 0) {
				delete(t.containers[it.Queue], it.Position)
			}
		}
	}
}

// each changes the copies that items name, and forgets those for which change
// returns false. A delivery from a stream changes nothing.
func (t *tracer) each(items record.Items, change func(*tracked, *record.Item) (stays bool)) {
	for i := range items {
		it := &items[i]
		if c := t.containers[it.Queue][it.Position]; c != nil && !it.Stream && !change(c, it) {
			delete(t.containers[it.Queue], it.Position)
		}
	}
}

func (t *tracer) firstDue(exchange, message record.Number) record.Position {
	var first index.Entry
	for _, c := range t.containers[exchange] {
		if c.Message == message && (first.Message == 0 || cmp.Or(cmp.Compare(c.Due, first.Due), cmp.Compare(c.Position, first.Position)) < 0) {
			first = c.Entry
		}
	}
	return first.Position
}

func (t *tracer) reroute(container record.Number, position record.Position, route *record.Route) {
	if c := t.containers[container][position]; c != nil {
		delete(t.containers[container], position)
		// A queue reroutes only dead letters, and an exchange only delayed messages.
		t.route(index.Entry{Message: c.Message, Size: c.Size, Overlay: choose(t.subject(container).exchange == "", t.number, c.Overlay)}, route)
	}
}

func (t *tracer) route(message index.Entry, route *record.Route) {
	for _, to := range route.Targets {
		e := message
		e.Position, e.Deadline, e.Transient = record.PositionOf(to.Priority, t.number), to.Deadline, to.Transient
		if to.Stream {
			e.Stream, e.Position = true, to.Offset
		}
		switch to.Outcome {
		case record.Accepted:
			t.put(to.Queue, stateReady, e)
		case record.RefusedToDeadLetter:
			e.Reason = record.MaxLength
			t.put(to.Queue, stateDying, e)
		}
	}
	for _, x := range route.Exchanges {
		if e := message; x.Outcome == record.Delayed {
			e.Position, e.Due = record.PositionOf(0, t.number), x.Due
			t.put(x.Exchange, stateDelayed, e)
		}
	}
}

func (t *tracer) put(container record.Number, state string, e index.Entry) {
	if t.containers[container] == nil {
		t.containers[container], t.changed = map[record.Position]*tracked{}, true
	}
	t.containers[container][e.Position] = &tracked{state, e}
}

func (t *tracer) copies() (copies []Copy) {
	wall := func(at record.Time) time.Time { return t.clock.WallAsOf(at, math.MaxInt64) }
	for _, container := range slices.Sorted(maps.Keys(t.containers)) {
		s, entries := t.subject(container), t.containers[container]
		for _, position := range slices.Sorted(maps.Keys(entries)) {
			copies = append(copies, Copy{s.vhost, s.queue, s.exchange, t.describeCopy(container, entries[position].state, &entries[position].Entry, wall)})
		}
	}
	return copies
}

// timingDeliveries sets Held in the first event that follows each delivery, however long that was.
func (t *tracer) timingDeliveries(visit func(Event) error) func(Event) error {
	type delivery struct {
		connection, tag uint64
		channel         uint16
	}
	open := map[delivery]record.Time{}
	return func(e Event) error {
		d := delivery{e.Connection, e.DeliveryTag, e.Channel}
		if since, ok := open[d]; e.Type == Deliver {
			open[d] = t.time
		} else if ok {
			e.Held = t.time.UTC().Sub(since.UTC())
			delete(open, d)
		}
		return visit(e)
	}
}

// parkDamaged mirrors what index's Apply does to the copies. A copy keeps its Due or its Reason only if it will return to that
// state.
func (t *tracer) parkDamaged(r *record.Park) {
	for _, it := range r.Items {
		if u := &r.Unsent; it.AutoAck && t.only[it.Message] {
			t.put(it.Queue, stateReady, index.Entry{
				Position: it.Position, Message: it.Message, Attempts: it.Attempts, Deadline: u.Deadline, Size: u.Size, Transient: u.Transient,
				Overlay: u.Overlay,
			})
		}
		if c := t.containers[it.Queue][it.Position]; c != nil {
			if c.state != stateDying {
				c.Reason = 0
			}
			c.state, c.Due = stateDamaged, it.Due
		}
	}
}

func (t *tracer) unparkRepaired(items record.Items) {
	for _, it := range items {
		switch c := t.containers[it.Queue][it.Position]; {
		case c == nil || c.state != stateDamaged:
		case t.subject(it.Queue).queue == "":
			c.state = stateDelayed
		case c.Reason != 0:
			c.state = stateDying
		default:
			c.state = choose(c.Due != 0, stateWaiting, stateReady)
		}
	}
}
