package replay

import (
	"cmp"
	"context"
	"math"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
)

// Records have log times, and questions and answers have those of the wall clock.

// clock returns what converts the two. Its Now is 0 unless a broker runs.
func (h *History) clock(ctx context.Context) (record.ClockReading, error) {
	if h.broker != nil {
		return h.broker.Clock(ctx)
	}
	if known := h.periods.Load(); known != nil {
		return record.ClockReading{ClockPeriods: *known}, nil
	}
	periods, err := recovery.ClockPeriods(ctx, h.log)
	if err == nil {
		h.periods.Store(&periods)
	}
	return record.ClockReading{ClockPeriods: periods}, err
}

// setClock also turns the filter's times into log times.
func (l *listing) setClock(clock record.ClockReading) {
	l.clock, l.since, l.until = clock, math.MinInt64, math.MaxInt64
	if w := l.filter.Since; w.Record == 0 && !w.Time.IsZero() {
		l.since = clock.FirstAt(w.Time)
	}
	if w := l.filter.Until; w.Record == 0 && !w.Time.IsZero() {
		l.until = clock.LogTime(w.Time)
	}
}

// followClock keeps up with what a running broker records after the question began. The Clock of a start comes after its Start.
func (l *listing) followClock(ctx context.Context, r record.Record) {
	switch r.(type) {
	case *record.Clock, *record.Start:
		if l.history.broker != nil && l.number > l.clockKnownTo {
			clock, err := l.history.clock(ctx)
			l.err = cmp.Or(l.err, err)
			l.setClock(clock)
		}
	}
}
