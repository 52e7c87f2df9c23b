package replay

import (
	"cmp"
	"context"
	"math"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
)

// Records have log times. Queries and their results have wall-clock times.

// clock returns the periods that convert between the two. Its Now is 0 unless a broker is running.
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

// refreshClock refreshes the clock if a running broker has changed it since the query began. It also does so at a Start, since a
// start's Clock record comes after its Start record.
func (l *listing) refreshClock(ctx context.Context, r record.Record) {
	switch r.(type) {
	case *record.Clock, *record.Start:
		if l.history.broker != nil && l.number > l.clockKnownTo {
			clock, err := l.history.clock(ctx)
			l.err = cmp.Or(l.err, err)
			l.setClock(clock)
		}
	}
}
