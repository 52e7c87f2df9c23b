package engine

import (
	"context"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
)

const (
	clockTolerance = record.Time(record.ClockTolerance / time.Microsecond)
	// clockBurstTime is the least time for record.RecentClockPeriods changes, so that a clock that flaps cannot flood the log.
	clockBurstTime = record.Time(160 * time.Second / time.Microsecond)
)

// A clock gives log time, which all deadlines use. While the broker runs, log time moves with the machine's
// monotonic clock, whatever happens to the wall clock. The log records the offset between the two.
//
// A small correction of the wall clock needs no record. After a forward correction log time jumps with
// it, and after a backward one log time runs a tenth slow until the wall clock has caught up.
type clock struct {
	// last is the time that it gave at readAt.
	last   record.Time
	readAt time.Time
	// periods are the clock periods in the log.
	periods record.ClockPeriods
	// started says that the role has logged its first records, which no Clock record may precede.
	started bool
	// skew is as in Config, and clockError as in SetClockError. Either may be nil.
	skew, clockError func() time.Duration
}

// SetClockError has the engine keep a cluster's time: clockError returns how far the wall clock is ahead of that.
// Call it before the first role.
func (e *Engine) SetClockError(clockError func() time.Duration) { e.clockError = clockError }

// resume sets the clock for a start on a state, and returns the period that must then be recorded, if any.
func (c *clock) resume(now time.Time, state *index.State) *record.ClockPeriod {
	reading, next := state.ClockPeriods().Resume(state.Time(), c.corrected(c.wall(now)).UTC())
	c.last, c.readAt = reading.Now, now
	return next
}

func (c *clock) wall(now time.Time) record.Time {
	if c.skew != nil {
		now = now.Add(c.skew())
	}
	return record.At(now)
}

// corrected applies clockError. That is too slow for every step, and is needed only when the wall clock has diverged from log time.
func (c *clock) corrected(wall record.Time) record.Time {
	if c.clockError != nil {
		wall -= record.Time(c.clockError().Microseconds())
	}
	return wall
}

// read returns log time. If the wall clock has been set and that can be recorded now, it also returns the new period.
func (c *clock) read(now time.Time, recordable func() bool) (record.Time, *record.ClockPeriod) {
	// Sub uses the monotonic readings, which no setting of the clock affects.
	elapsed := record.Time(now.Sub(c.readAt).Microseconds())
	steady, slow, wall, offset := c.last+elapsed, c.last+elapsed*9/10, c.wall(now), c.periods.Offset()
	wasSet := func() bool { return max(wall-offset-steady, steady-wall+offset) > clockTolerance }
	if wasSet() {
		wall = c.corrected(wall)
	}
	switch target := wall - offset; {
	case wasSet() && !c.flaps(steady) && recordable():
		c.last, c.readAt = steady, now
		return steady, &record.ClockPeriod{From: steady, Offset: wall - steady}
	case target > steady+clockTolerance:
		c.last, c.readAt = steady, now
		return steady, nil
	case target >= slow:
		c.last, c.readAt = target, now
		return target, nil
	}
	return slow, nil
}

func (c *clock) flaps(now record.Time) bool {
	n := len(c.periods) - record.RecentClockPeriods
	return n >= 0 && now-c.periods[n].From < clockBurstTime
}

// readClock defers a change of the wall clock while the log cannot take its record. The engine is locked.
func (e *Engine) readClock(now time.Time) (record.Time, *record.ClockPeriod) {
	e.clock.periods = e.state.ClockPeriods()
	return e.clock.read(now, func() bool { return e.clock.started && e.state.Format() >= record.Format2 })
}

// timeStep returns the time of the step f, and f with a record before it if the wall clock has been set. The engine is locked.
func (e *Engine) timeStep(now time.Time, f func()) (record.Time, func()) {
	t, next := e.readClock(now)
	if next == nil {
		return t, f
	}
	e.reportClock(next)
	return t, func() { e.broker.SetClock(*next); f() }
}

// reportClock logs a new period, unless it is nil or only marks downtime.
func (e *Engine) reportClock(next *record.ClockPeriod) {
	if was := e.state.ClockPeriods().Offset(); next != nil && next.Offset != was {
		e.logger.Warn("the wall clock has been set, which moves no deadline", "by", next.Offset.UTC().Sub(was.UTC()))
	}
}

// Clock returns the present log time, and the periods that convert the times of all committed records.
func (e *Engine) Clock(ctx context.Context) (record.ClockReading, error) {
	e.mu.Lock()
	periods, last, folded := e.state.ClockPeriods(), e.state.Time(), uint64(e.state.Record())
	if !e.Follows() {
		defer e.mu.Unlock()
		now, next := e.readClock(time.Now())
		if now = max(now, last); next != nil {
			// The next step records it.
			next.From = max(now, last+1)
			return record.ClockReading{Now: next.From, ClockPeriods: periods.With(*next)}, nil
		}
		return record.ClockReading{Now: now, ClockPeriods: periods}, nil
	}
	e.mu.Unlock()
	periods, err := recovery.ClockPeriodsAfter(ctx, e.store.Reader(), periods, folded)
	now := e.clock.corrected(e.clock.wall(time.Now())) - periods.Offset()
	return record.ClockReading{Now: max(now, last), ClockPeriods: periods}, err
}
