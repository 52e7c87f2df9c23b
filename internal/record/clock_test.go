package record

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const year = 365 * 24 * time.Hour

var noon = time.Date(2030, 6, 1, 12, 0, 0, 0, time.UTC)

func after(d time.Duration) Time { return At(noon.Add(d)) }

func TestTimesAroundAWrongHour(t *testing.T) {
	for _, wrong := range []time.Duration{year, 10 * time.Minute, -10 * time.Minute, -year} {
		ps := ClockPeriods{{From: after(0), Offset: micros(wrong)}, {From: after(time.Hour)}}
		require.Equal(t, noon.Add(wrong+time.Minute), ps.Wall(after(time.Minute)))
		for _, d := range []time.Duration{-2 * year, -year + time.Minute, -5 * time.Minute, time.Hour, 65 * time.Minute, year + time.Minute} {
			require.Equal(t, noon.Add(d), ps.Wall(after(d)), wrong)
			require.Equal(t, after(d), ps.LogTime(noon.Add(d)), "%v wrong, at %v", wrong, d)
			require.Equal(t, after(d), ps.FirstAt(noon.Add(d)), "%v wrong, at %v", wrong, d)
		}
		if wrong.Abs() == year {
			require.Equal(t, after(0)-1, ps.LogTime(noon.Add(time.Minute)), "a time that was skipped")
		}
	}
}

func TestWhatCountsAsDowntime(t *testing.T) {
	last := after(time.Hour)
	behind := ClockPeriods{{From: after(0), Offset: micros(-year)}}
	for name, c := range map[string]struct {
		periods      ClockPeriods
		wall, counts time.Duration
		recorded     bool
	}{
		"a restart":                   {nil, time.Hour + time.Second, time.Second, false},
		"a week":                      {nil, 169 * time.Hour, 168 * time.Hour, true},
		"a clock a little behind":     {nil, time.Hour - time.Millisecond, time.Microsecond, false},
		"a clock a year behind":       {nil, -year, time.Microsecond, true},
		"a clock that is still wrong": {behind, 2*time.Hour - year, time.Hour, true},
		"a clock that was put right":  {behind, 2 * time.Hour, time.Hour, true},
		"a setting of long ago":       {ClockPeriods{{From: after(-48 * time.Hour), Offset: micros(-time.Minute)}}, 2 * time.Hour, 61 * time.Minute, true},
	} {
		r, next := c.periods.Resume(last, noon.Add(c.wall))
		require.Equal(t, last+micros(c.counts), r.Now, name)
		require.Equal(t, c.recorded, next != nil, name)
		require.WithinDuration(t, noon.Add(c.wall), r.Wall(r.Now), ClockTolerance, name)
	}
}

func TestAStartAYearAheadAgesNothingOnceTheClockIsRight(t *testing.T) {
	const day = 24 * time.Hour
	r, _ := ClockPeriods{}.Resume(after(0), noon.Add(year))
	require.Equal(t, after(year-30*day), r.Ago(30*day))
	require.InDelta(t, int64(after(-30*day)), int64(r.AgoWithoutGaps(30*day, day, 0)), 1)
	require.Equal(t, r.Ago(30*day), r.AgoWithoutGaps(30*day, day, r.Now), "an operator has let it count")

	r, _ = r.Resume(r.Now+micros(time.Hour), noon.Add(time.Hour))
	require.Equal(t, noon.Add(time.Hour), r.Wall(r.Now))
	require.Equal(t, after(time.Hour-30*day), r.Ago(30*day))
	require.Equal(t, 2*time.Hour, r.Age(after(-time.Hour)))
	require.Equal(t, time.Minute, r.Age(r.Now-micros(time.Minute)))
}

func TestMergingKeepsThePeriodsThatMatter(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	ps := ClockPeriods{{From: after(0), Offset: micros(year)}, {From: after(time.Hour)}}
	for i := range 5000 {
		ps = ps.With(ClockPeriod{From: after(time.Duration(i+2) * time.Hour), Offset: Time(rng.IntN(2_000_000))})
	}
	require.Len(t, ps, MaxClockPeriods)
	require.Equal(t, noon.Add(year), ps.Wall(after(0)))
	require.Equal(t, after(4986*time.Hour), ps[len(ps)-RecentClockPeriods].From)
	for i := range 5000 {
		d := time.Duration(i+1) * time.Hour
		require.WithinDuration(t, noon.Add(d), ps.Wall(after(d)), 2*time.Second)
	}
	decoded, err := Decode(Encode(&Clock{Periods: ps, Replaces: 7}))
	require.NoError(t, err)
	require.Equal(t, &Clock{Periods: ps, Replaces: 7}, decoded)
}
