package broker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
)

func TestOnlyAPublisherThatDoesNotWaitHasItsCommitsSpaced(t *testing.T) {
	var p Pipeline
	var last record.Number
	// block publishes one at a time into a new block, early and then late, and returns how many commits were delayed.
	block := func(early, late int) (delayed int) {
		sealed := last
		for i := range early + late {
			if last++; p.Published(1, last, sealed, i < early).Pipelined {
				delayed++
			}
		}
		return delayed
	}
	for window := 1; window < deepBlock; window++ {
		require.Zero(t, block(window, 0)+block(window, 0), "a window of %d", window)
	}
	block(deepBlock, 0)
	for range 10_000 {
		require.Equal(t, 2, block(2, 1), "a steady publisher ends each wait itself")
		require.Equal(t, deepBlock/2-1, block(100, 0), "a full window is committed at once")
	}

	inVain := 0
	for range 10_000 {
		inVain += min(block(2, 0), 1)
	}
	require.Less(t, inVain, 10, "it has begun to wait for small batches")

	inVain = 0
	for range 10_000 {
		block(100, 0)
		inVain += min(block(2, 0), 1)
	}
	require.Less(t, inVain, 400, "it waits for large and small batches in turn")
}

func TestOnlyAClientsFirstPublishOrTransactionInABlockIsSingle(t *testing.T) {
	var p Pipeline
	require.Equal(t, Wait{Single: true}, p.Published(1, 10, 5, false))
	require.Equal(t, Wait{Single: true, Previous: 10}, p.Published(1, 20, 15, false))
	require.False(t, p.Published(1, 21, 15, false).Single, "a second publish")
	require.False(t, p.Published(2, 30, 25, false).Single, "two at once")

	require.Equal(t, Wait{Single: true}, p.Committed(40, 35))
	require.Equal(t, Wait{Single: true, Previous: 40}, p.Committed(50, 45))
	require.False(t, p.Committed(51, 45).Single, "a second transaction")
}
