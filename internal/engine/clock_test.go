package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
)

// A testClock is a clock whose wall clock a test sets.
type testClock struct {
	clock
	began      time.Time
	skewed     time.Duration
	unrecorded bool
}

func newDial() *testClock {
	d := &testClock{began: time.Now()}
	d.clock = clock{last: record.At(d.began), readAt: d.began, skew: func() time.Duration { return d.skewed }}
	return d
}

// at returns how much log time has passed after so much real time.
func (d *testClock) at(elapsed time.Duration) time.Duration {
	t, next := d.read(d.began.Add(elapsed), func() bool { return !d.unrecorded })
	if next != nil {
		d.periods = d.periods.With(*next)
	}
	return t.UTC().Sub(record.At(d.began).UTC())
}

func TestASmallClockCorrectionNeedsNoRecord(t *testing.T) {
	d := newDial()
	d.skewed = -200 * time.Millisecond
	require.Equal(t, 900*time.Millisecond, d.at(time.Second), "it neither goes back nor stands still")
	require.Equal(t, 9800*time.Millisecond, d.at(10*time.Second))
	d.skewed = 0
	require.Equal(t, 11*time.Second, d.at(11*time.Second))
	require.Empty(t, d.periods)
}

func TestAJumpMovesTheOffsetAndNotLogTime(t *testing.T) {
	d := newDial()
	for i, skew := range []time.Duration{9000 * time.Hour, 0, -time.Minute, time.Second, -9000 * time.Hour, 0} {
		d.skewed = skew
		elapsed := time.Duration(i+1) * time.Minute
		require.Equal(t, elapsed, d.at(elapsed))
		require.Len(t, d.periods, i+1)
		require.EqualValues(t, skew.Microseconds(), d.periods.Offset())
	}
}

func TestAClockThatFlapsDoesNotFloodTheLog(t *testing.T) {
	d := newDial()
	for i := range 10_000 {
		d.skewed = time.Duration(i%3) * time.Hour
		d.at(time.Duration(i) * 10 * time.Millisecond)
	}
	require.Len(t, d.periods, record.RecentClockPeriods)
	d.skewed = -time.Hour
	d.at(200 * time.Second)
	require.EqualValues(t, -time.Hour.Microseconds(), d.periods.Offset())
}

func TestAJumpThatCannotBeRecordedExpiresNothing(t *testing.T) {
	d := newDial()
	d.skewed, d.unrecorded = 9000*time.Hour, true
	require.Equal(t, time.Minute, d.at(time.Minute))
	d.unrecorded = false
	require.Equal(t, 2*time.Minute, d.at(2*time.Minute))
	require.Len(t, d.periods, 1)
}

func TestAClockFarFromTheClustersTimeIsIgnored(t *testing.T) {
	d := newDial()
	d.skewed, d.clockError = 720*time.Hour, func() time.Duration { return 720 * time.Hour }
	require.Equal(t, time.Minute, d.at(time.Minute))
	require.Empty(t, d.periods)
}
