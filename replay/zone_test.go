package replay

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStepsEndAtRoundLocalTimes(t *testing.T) {
	for _, c := range []struct {
		zone, from string
		step       time.Duration
		ends       []string
	}{
		{"Asia/Kolkata", "2026-06-01T10:29:59Z", time.Hour, []string{"01 16:00+05:30", "01 17:00+05:30"}},
		{"-03:30", "2026-06-01T10:30:00Z", time.Hour, []string{"01 08:00-03:30"}},
		{"Europe/Berlin", "2026-10-24T23:30:00Z", time.Hour, []string{"25 02:00+02:00", "25 02:00+01:00", "25 03:00+01:00"}},
		{"Europe/Berlin", "2026-03-28T23:30:00Z", time.Hour, []string{"29 01:00+01:00", "29 03:00+02:00", "29 04:00+02:00"}},
		{"Europe/Berlin", "2026-10-24T12:00:00Z", day, []string{"25 00:00+02:00", "26 00:00+01:00"}},
		// Its clocks move by half an hour.
		{"Australia/Lord_Howe", "2026-10-03T14:45:00Z", time.Hour, []string{"04 02:30+11:00", "04 03:00+11:00"}},
		{"Australia/Lord_Howe", "2026-04-04T13:45:00Z", time.Hour, []string{"05 01:00+11:00", "05 02:00+10:30"}},
	} {
		zone, err := zoneNamed(c.zone)
		require.NoError(t, err)
		at, err := time.Parse(time.RFC3339, c.from)
		require.NoError(t, err)
		for i, want := range c.ends {
			next := stepEnd(at, c.step, zone)
			require.Equal(t, want, next.In(zone).Format("02 15:04-07:00"), c.zone)
			if start, end := hourOf(next.Add(-1), zone); i > 0 && c.step == time.Hour {
				require.Equal(t, [2]time.Time{at, next}, [2]time.Time{start, end}, c.zone)
			}
			at = next
		}
	}
	for _, name := range []string{"+", "-1", "+25:00", "CST", "Mars/Olympus", " ", "../etc/passwd"} {
		_, err := zoneNamed(name)
		require.ErrorContains(t, err, "unknown or ambiguous")
	}
}

func TestPercentilesAreExactOrWithinOnePercent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, 2, 100, exactSamples, exactSamples + 1, 20_000} {
		var h histogram
		all := make([]time.Duration, count)
		for i := range all {
			all[i] = time.Duration(random.Int64N(1<<random.IntN(40))) * time.Microsecond
			h.add(all[i])
		}
		slices.Sort(all)
		p50, p90, p99, longest := h.percentiles()
		for percent, got := range map[int]time.Duration{50: p50, 90: p90, 99: p99, 100: longest} {
			want := all[(count*percent+99)/100-1]
			require.GreaterOrEqual(t, got, want)
			require.LessOrEqual(t, got, want+choose(count > exactSamples, want/100, 0))
		}
	}
}
