package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

// A Redefinition is a record that adds, replaces or removes a virtual host, a user, a grant, a parameter, an exchange, a queue
// or a binding. It is not a promised API.
type Redefinition struct {
	// Event has the names, and says who did it and why.
	Event
	// Old is nil if it adds, and New if it removes. OldRecord is Old's number.
	Old, New  record.Record
	OldRecord uint64
}

// Redefinitions visits those after the point since, up to and including the point until. Zero is either end of the history that
// is kept. It reads only the parts of the log that have some. It is not a promised API.
func Redefinitions(ctx context.Context, h *History, since, until When, visit func(Redefinition) error) error {
	l, err := h.newListing(ctx, Filter{}, nil)
	if err != nil {
		return err
	}
	q := lookup.Query{Topology: true, Losses: true, Progress: h.options.searching}
	if q.From, q.To, err = l.between(ctx, since, until); err != nil || q.From > q.To {
		return err
	}
	defer func() { h.options.noteLoss(l.lost) }()
	return h.lookups.Scan(ctx, q, func(stored wal.Record, r record.Record) error {
		l.moveTo(stored)
		if _, ok := r.(*record.Lost); ok {
			l.lost = cmp.Or(l.lost, l.number)
			return nil
		}
		d := Redefinition{Event: l.describe(r)}
		d.Record, d.Time = stored.Number, l.clock.Wall(l.time)
		if record.EndOf(r) == nil {
			d.New = r
		}
		if ending, ok := r.(record.Ending); ok && ending.Ends() != 0 {
			if old, ok := l.nameResolver.read(ending.Ends(), new(record.Decoder)).(record.Definition); ok {
				d.Old, d.OldRecord = old, uint64(ending.Ends())
			}
		}
		if l.err != nil || d.Old == nil && d.New == nil {
			return l.err
		}
		return cmp.Or(visit(d), throttle.Yield(ctx))
	})
}

// between returns the records after since, up to and including until.
func (l *listing) between(ctx context.Context, since, until When) (first, last record.Number, err error) {
	kept, after, upTo := l.log.Kept(), uint64(0), l.log.End().Record
	switch {
	case since.IsZero():
	case l.removed(kept, since) && since.Record != kept.Base:
		return 0, 0, fmt.Errorf("what changed since %s is %w: %s", since, wal.ErrNotKept, retentionNote(kept, l.clock))
	case since.Record == 0 && !since.Time.After(l.clock.Wall(l.firstTime())):
		// Nothing was defined before the log began.
	default:
		after, err = l.history.recordAt(ctx, since)
	}
	switch {
	case err != nil || until.IsZero():
	case until.Record != 0:
		upTo = min(upTo, until.Record)
	default:
		upTo, err = l.log.RecordAt(int64(l.clock.LogTime(until.Time)))
	}
	if err == nil && upTo < after {
		err = errors.New("until is before since; swap them")
	}
	return record.Number(after + 1), record.Number(upTo), err
}

// firstTime returns the time of the first record, or 0 if that is gone.
func (l *listing) firstTime() record.Time {
	first, _ := l.log.Record(1)
	return record.Time(first.Time)
}

// WithState calls use with the state at a point, or at the last record if at is zero. It is not a promised API.
func WithState(ctx context.Context, h *History, at When, use func(*index.State) error) error {
	return h.withState(ctx, at, use)
}

// LogOf returns a history's log. It is not a promised API.
func LogOf(h *History) *wal.Reader { return h.log }
