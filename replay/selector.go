package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

// maxSelected is the most messages that a Selector may match.
const maxSelected = 10_000

var errTooMany = fmt.Errorf("more than %d messages have that id; list their events with spoor log, and name one by its number", maxSelected)

// Selector names messages by exactly one of its fields.
type Selector struct {
	// Message is the number of a publish record.
	Message uint64
	// MessageID and CorrelationID are the publisher's properties, which many messages may share.
	MessageID, CorrelationID string
}

func (s Selector) String() string {
	switch {
	case s.MessageID != "":
		return fmt.Sprintf("a message with the message-id %q", s.MessageID)
	case s.CorrelationID != "":
		return fmt.Sprintf("a message with the correlation-id %q", s.CorrelationID)
	}
	return fmt.Sprintf("message %d", s.Message)
}

// find returns a tracer that knows the selected messages, of which there is at least one.
func (h *History) find(ctx context.Context, s Selector) (*tracer, error) {
	if s == (Selector{}) || s != (Selector{Message: s.Message}) && s != (Selector{MessageID: s.MessageID}) && s != (Selector{CorrelationID: s.CorrelationID}) {
		return nil, errors.New("name either a message's number, its message-id or its correlation-id")
	}
	l, err := h.newListing(ctx, Filter{}, nil)
	if err != nil {
		return nil, err
	}
	t := h.newTracer(l)
	if err := t.selectMessages(ctx, s); err != nil || len(t.only) > 0 {
		return t, err
	}
	return nil, t.errNotFound(s)
}

// errNotFound says why no message has been selected.
func (t *tracer) errNotFound(s fmt.Stringer) error {
	if t.firstLoss != 0 {
		return fmt.Errorf("%s %w in what a salvage has kept; spoor log --type lost,salvage tells which records were lost to damage", s, ErrNotFound)
	}
	if t.kept.Base > 0 {
		return fmt.Errorf("%s %w in what is kept: %s", s, ErrNotFound, retentionNote(t.kept, t.clock))
	}
	return fmt.Errorf("%s %w: none was published to this broker; the id must match exactly, and spoor log --type publish lists the published messages", s, ErrNotFound)
}

// selectMessages restricts the tracer to the selected messages.
func (t *tracer) selectMessages(ctx context.Context, s Selector) (err error) {
	if s.Message != 0 {
		err = t.findNumber(record.Number(s.Message))
	} else {
		err = t.findID(ctx, s)
	}
	if err != nil || t.kept.Base == 0 || s.Message > t.kept.Base {
		return err
	}
	// The messages that were published before history begins are in its first state.
	return t.locate(ctx, record.Number(t.kept.Base), func(n record.Number) bool {
		if s.Message != 0 {
			return uint64(n) == s.Message
		}
		m := t.origin(n)
		return allows(s.MessageID, m.messageID) && allows(s.CorrelationID, m.correlationID)
	})
}

func (t *tracer) findID(ctx context.Context, s Selector) error {
	q := lookup.Query{To: t.last, MessageID: s.MessageID, CorrelationID: s.CorrelationID, Losses: true, Progress: t.options.searching}
	return t.history.lookups.Scan(ctx, q, func(stored wal.Record, r record.Record) error {
		if _, ok := r.(*record.Lost); ok {
			t.firstLoss = cmp.Or(t.firstLoss, record.Number(stored.Number))
			return nil
		}
		return t.add(record.Number(stored.Number))
	})
}

func (t *tracer) add(n record.Number) error {
	if t.only[n] = true; len(t.only) > maxSelected {
		return errTooMany
	}
	return nil
}

func (t *tracer) findNumber(n record.Number) error {
	const remedy = "spoor log shows a message's number after a #, and an id that its publisher gave it goes after --message-id"
	if n > t.last {
		return fmt.Errorf("message %d %w, as the log ends at record %d; %s", n, ErrNotFound, t.last, remedy)
	}
	r, _, err := lookup.Read(t.log, new(record.Decoder), n)
	if err != nil {
		return err
	}
	switch r.(type) {
	case *record.Publish:
		return t.add(n)
	case *record.Lost:
		return fmt.Errorf("record %d was lost to damage, and a salvage has replaced it; spoor log --since %[1]d lists what is left", n)
	}
	return fmt.Errorf("message %d %w, as that record is not a publish; %s", n, ErrNotFound, remedy)
}

// locate finds the selected messages, and their positions, in the state at a record. It takes time in proportion to that state's
// backlog.
func (t *tracer) locate(ctx context.Context, at record.Number, selected func(record.Number) bool) (err error) {
	defer func() { err = errors.Join(err, t.past.close()) }()
	state, err := t.past.at(ctx, at)
	if err != nil {
		return err
	}
	clear(t.containers)
	walk := func(container record.Number, state string, entries iter.Seq[index.Entry]) {
		for e := range entries {
			if t.err = cmp.Or(t.err, throttle.Yield(ctx)); t.err != nil {
				return
			}
			if selected(e.Message) && (!e.Stream || state != stateUnacked) {
				t.err = cmp.Or(t.err, t.add(e.Message))
				t.put(container, state, e)
			}
		}
	}
	err = index.Guard(func() {
		for _, q := range state.Queues() {
			for _, p := range partsOf(state, q) {
				walk(q.Number, p.state, p.entries)
			}
		}
		for _, d := range state.Definitions() {
			if x := state.Exchange(d.Number); x != nil {
				walk(d.Number, stateDelayed, x.Delayed())
				walk(d.Number, stateDamaged, x.Damaged(0))
			}
		}
	})
	return cmp.Or(err, t.err)
}
