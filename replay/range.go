package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// This file locates a query's times and record numbers in the history that retention has kept.

func retentionNote(kept wal.Kept, clock record.ClockReading) string {
	return fmt.Sprintf("retention has removed the history up to record %d, at %s; query a restored backup for that period",
		kept.Base, formatTime(clock.Wall(record.Time(kept.Time))))
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000000Z") }

func futureNote(w When) string {
	return fmt.Sprintf("%s is in the future; a time without a date is today's, so add the date for an earlier day", w)
}

// removed reports whether retention has removed the events at w.
func (l *listing) removed(kept wal.Kept, w When) bool {
	if w.Record != 0 {
		return w.Record <= kept.Base
	}
	return kept.Base > 0 && l.clock.LogTime(w.Time) <= record.Time(kept.Time)
}

// firstRecord returns where a listing begins, and adds a note if that is later than requested.
func (l *listing) firstRecord() (uint64, error) {
	kept, since, until := l.log.Kept(), l.filter.Since, l.filter.Until
	switch {
	case !until.IsZero() && l.removed(kept, until) && !l.filter.Earlier:
		return 0, fmt.Errorf("what happened until %s is %w: %s", until, wal.ErrNotKept, retentionNote(kept, l.clock))
	case kept.Base > 0 && (since.IsZero() || l.removed(kept, since)):
		l.options.note("%s", retentionNote(kept, l.clock))
		return kept.Base + 1, nil
	case since.Record != 0 || since.Time.IsZero():
		return max(since.Record, 1), nil
	}
	before, err := l.log.RecordAt(int64(l.since) - 1)
	if before == l.log.End().Record && since.Time.After(time.Now()) {
		l.options.note("%s", futureNote(since))
	}
	return before + 1, err
}

// lastRecord returns the last record that the filter's Until allows. After a failure it sets err.
func (l *listing) lastRecord() record.Number {
	n := l.filter.Until.Record
	if l.filter.Until.IsZero() {
		n = l.log.End().Record
	} else if n == 0 {
		n, l.err = l.log.RecordAt(int64(l.until))
	}
	return record.Number(n)
}

// scanEarlier reads the publishes that retention has kept from before the start of history. If the filter can tell a dead letter
// from its message, it reads the dead-letterings too.
func (l *listing) scanEarlier(ctx context.Context) error {
	first, since, until := l.next, l.filter.Since, l.filter.Until
	defer func() { l.next = first }()
	return l.log.ScanBeforeBase(ctx, func(stored wal.Record) error {
		l.moveTo(stored)
		early := stored.Number < since.Record || l.time < l.since
		late := until.Record != 0 && stored.Number > until.Record || l.time > l.until
		if early || late || stored.Number >= first || !stored.HasPayload {
			return nil
		}
		r, err := l.decoder.DecodeRecord(stored.Number, stored.Body)
		if _, isDeadLetter := r.(*record.DeadLetter); isDeadLetter && l.failures != nil {
			l.read(ctx, r)
		} else if p, ok := r.(*record.Publish); ok {
			l.readPublish(p)
		}
		return cmp.Or(err, l.err)
	})
}

// recordAt returns the last record at or before w, which must be a point that the log has reached.
func (h *History) recordAt(ctx context.Context, w When) (n uint64, err error) {
	end := h.log.End().Record
	switch n = w.Record; {
	case n > end:
		return 0, fmt.Errorf("record %d %w, as the log ends at record %d; name an earlier one", n, ErrNotFound, end)
	case n != 0:
		return n, nil
	}
	clock, err := h.clock(ctx)
	if err != nil {
		return 0, err
	}
	if n, err = h.log.RecordAt(int64(clock.LogTime(w.Time))); errors.Is(err, wal.ErrNotKept) {
		return 0, fmt.Errorf("that time is %w: %s", wal.ErrNotKept, retentionNote(h.log.Kept(), clock))
	} else if err != nil {
		return 0, err
	}
	if n == end && w.Time.After(time.Now()) {
		return 0, errors.New(futureNote(w))
	}
	if n == 0 {
		first, err := h.log.Record(1)
		return 0, cmp.Or(err, fmt.Errorf("%s is before the log's first record, at %s; name a later time", w, formatTime(clock.Wall(record.Time(first.Time)))))
	}
	return n, nil
}
