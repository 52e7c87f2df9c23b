package memory

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePartsLeaveRoomForGarbage(t *testing.T) {
	for _, limit := range []int64{1000, 64 << 20, 512 << 20, 64 << 30, math.MaxInt64} {
		var sum int64
		for p := range PartCount {
			require.Positive(t, New(limit).Size(p), p)
			sum += int64(New(limit).Size(p))
		}
		require.LessOrEqual(t, float64(sum), 0.88*float64(limit))
	}
}

func TestTopologyHasAFifth(t *testing.T) {
	require.Equal(t, 512<<20/5, New(512<<20).Size(Topology))
	require.Equal(t, 512<<20/20, New(512<<20).Size(Consumers))
	require.Equal(t, 1<<30, (*Budget)(nil).Size(Topology))
}

func TestTheLatestOwnerIsTracked(t *testing.T) {
	b := New(0)
	require.Zero(t, b.Used(Pages))
	b.Track(Pages, func() int { return 1 })
	b.Track(Pages, func() int { return 2 })
	require.Equal(t, 2, b.Used(Pages))
}
