package record

import (
	"math"
	"slices"
	"sort"
	"time"
)

const (
	// ClockTolerance is the largest step of the wall clock that gets no record. Log time absorbs such a step.
	ClockTolerance = 250 * time.Millisecond
	// MinGap is the shortest downtime that is recorded.
	MinGap = time.Minute
	// MaxClockPeriods bounds a Clock record.
	MaxClockPeriods = 128
	// RecentClockPeriods are never merged away.
	RecentClockPeriods = 16
	// setBackWindow is how long after the clock was set back a forward step, seen at a start, is taken as its correction.
	setBackWindow = 24 * time.Hour
)

// Clock records that the wall clock was set, or that the broker was down for a long time. It is new in format 2. It repeats the
// earlier periods, so the latest Clock is enough to date the whole log.
type Clock struct {
	standalone
	Periods  ClockPeriods
	Replaces Number
}

// Ends implements Ending.
func (r *Clock) Ends() Number { return r.Replaces }

func (r *Clock) fields(c *codec) {
	list(c, (*[]ClockPeriod)(&r.Periods))
	var previous ClockPeriod
	for i := range r.Periods {
		p := &r.Periods[i]
		delta(c, &p.From, previous.From)
		delta(c, &p.Offset, previous.Offset)
		number(c, &p.Gap)
		previous = *p
	}
	number(c, &r.Replaces)
}

// A ClockPeriod is a stretch of log time in which the wall clock was not set.
type ClockPeriod struct {
	From Time
	// Offset is wall-clock time minus log time.
	Offset Time
	// Gap is the downtime just before From. It may really be a clock that was ahead when the broker started: the two cannot be
	// told apart.
	Gap Time
}

// ClockPeriods convert between log time and wall-clock time. They are in order, and
// never changed in place. Before the first, the two times are the same.
type ClockPeriods []ClockPeriod

func micros(d time.Duration) Time { return Time(d.Microseconds()) }

func abs(t Time) Time { return max(t, -t) }

// at returns period i, where -1 is the time before the first.
func (ps ClockPeriods) at(i int) ClockPeriod {
	if i < 0 {
		return ClockPeriod{From: math.MinInt64 / 2}
	}
	return ps[i]
}

// Offset returns the offset of the latest period.
func (ps ClockPeriods) Offset() Time { return ps.at(len(ps) - 1).Offset }

// Wall returns what the wall clock showed at t, or the zero time for none.
func (ps ClockPeriods) Wall(t Time) time.Time { return ps.WallAsOf(t, t) }

// WallAsOf converts t with the offset that applied at asOf, so that the interval between the two is preserved.
func (ps ClockPeriods) WallAsOf(t, asOf Time) time.Time {
	if t == 0 {
		return time.Time{}
	}
	next := sort.Search(len(ps), func(i int) bool { return ps[i].From > asOf })
	return (t + ps.at(next-1).Offset).UTC()
}

// LogTime returns the log time at which the wall clock showed wall.
//
// The latest setting of the clock is assumed to be right, so the latest period gets every time from its start on. An earlier time
// that the clock showed twice belongs to the period whose offset is closest to the latest. A time that the clock skipped maps to
// the last moment before the skip.
func (ps ClockPeriods) LogTime(wall time.Time) Time {
	w, latest := At(wall), ps.at(len(ps)-1)
	if w >= latest.From+latest.Offset {
		return w - latest.Offset
	}
	if i, shown := ps.endedPeriodAt(w); shown {
		return w - ps.at(i).Offset
	}
	// The first period has no start, so it must have ended before w.
	nearest := -1
	for i := range len(ps) - 1 {
		if end := ps.wallEnd(i); end <= w && end >= ps.wallEnd(nearest) {
			nearest = i
		}
	}
	return ps[nearest+1].From - 1
}

// FirstAt is LogTime for the start of a range: a time that the clock skipped maps to the first moment after the skip.
func (ps ClockPeriods) FirstAt(wall time.Time) Time {
	before, latest := wall.Add(-time.Nanosecond), ps.at(len(ps)-1)
	if At(before)+1 == latest.From+latest.Offset {
		return latest.From
	}
	return ps.LogTime(before) + 1
}

// OccursInEarlierPeriod reports whether the wall clock showed this time in any period before the latest.
func (ps ClockPeriods) OccursInEarlierPeriod(wall time.Time) bool {
	_, shown := ps.endedPeriodAt(At(wall))
	return shown
}

// endedPeriodAt returns the period, other than the latest, in which the clock showed wall.
func (ps ClockPeriods) endedPeriodAt(wall Time) (found int, shown bool) {
	for i := -1; i < len(ps)-1; i++ {
		p := ps.at(i)
		closer := !shown || abs(p.Offset-ps.Offset()) <= abs(ps.at(found).Offset-ps.Offset())
		if p.From+p.Offset <= wall && wall < ps.wallEnd(i) && closer {
			found, shown = i, true
		}
	}
	return found, shown
}

// wallEnd returns the first wall-clock time after period i, which is not the latest.
func (ps ClockPeriods) wallEnd(i int) Time { return ps[i+1].From - ps[i+1].Gap + ps.at(i).Offset }

// With returns the periods with next appended. At the limit it drops the period whose loss causes the least error relative to its
// age. That period's records are then dated with the offset of the period before it.
func (ps ClockPeriods) With(next ClockPeriod) ClockPeriods {
	all := append(slices.Clone(ps), next)
	if len(all) <= MaxClockPeriods {
		return all
	}
	weights := make([]float64, len(all)-RecentClockPeriods)
	for i := range weights {
		weights[i] = float64(abs(all[i].Offset-all.at(i-1).Offset)+all[i].Gap) / float64(next.From-all[i].From+1)
	}
	least := slices.Index(weights, slices.Min(weights))
	return slices.Delete(all, least, least+1)
}

// Resume returns the clock for a broker that starts at wall, on a log whose last record has the time last. If a new period is
// needed, it is appended to the result and also returned as next.
//
// The time in between counts as downtime. But if the clock was recently set back, and has now moved forward by at least as much,
// that amount is taken as a correction.
func (ps ClockPeriods) Resume(last Time, wall time.Time) (_ ClockReading, next *ClockPeriod) {
	w, offset := At(wall), ps.Offset()
	for i := len(ps) - 1; i >= 0 && last-ps[i].From < micros(setBackWindow); i-- {
		if earlier := ps.at(i - 1).Offset; earlier > offset && w-earlier >= last-micros(ClockTolerance) {
			offset = earlier
		}
	}
	if w-offset < last-micros(ClockTolerance) {
		offset = w - (last + 1)
	}
	p := ClockPeriod{From: max(w-offset, last+1), Offset: offset}
	if gap := p.From - (last + 1); last != 0 && gap >= micros(MinGap) {
		p.Gap = gap
	}
	if p.Gap == 0 && offset == ps.Offset() {
		return ClockReading{p.From, ps}, nil
	}
	return ClockReading{p.From, ps.With(p)}, &p
}

// A ClockReading is the current log time, with the periods that convert it and all earlier times.
type ClockReading struct {
	Now Time
	ClockPeriods
}

// Age returns how long ago t was. Log time overstates the age after a start with a clock that was ahead, and the wall clock
// overstates it if it was behind at t, so Age is the smaller of the two.
func (r ClockReading) Age(t Time) time.Duration {
	age := r.Now.UTC().Sub(t.UTC())
	if byWall := r.Wall(r.Now).Sub(r.Wall(t)); byWall >= 0 {
		age = min(age, byWall)
	}
	return max(age, 0)
}

// Ago returns the latest log time that is at least age ago, both in log time and by the wall clock.
func (r ClockReading) Ago(age time.Duration) Time {
	return min(r.Now-micros(age), r.LogTime(r.Wall(r.Now).Add(-age)))
}

// AgoWithoutGaps is Ago, not counting downtimes that are longer than grace and ended after since.
func (r ClockReading) AgoWithoutGaps(age, grace time.Duration, since Time) Time {
	t := r.Now - micros(age)
	for _, p := range slices.Backward(r.ClockPeriods) {
		if p.From > max(t, since) && p.Gap > micros(grace) {
			t -= p.Gap
		}
	}
	return min(t, r.Ago(age))
}

// IsClock reports whether a body is that of a Clock, without decoding it.
func IsClock(body []byte) bool { return len(body) > 0 && kind(body[0]) == kindClock }
