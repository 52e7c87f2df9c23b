package broker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
)

func TestOnlyAPublisherThatDoesNotWaitHasItsCommitsSpaced(t *testing.T) {
	var p Pipeline
	var last record.Number
	// block publishes one at a time into a new block, and returns how many publishes were taken not to be waited for.
	block := func(publishes int) (pipelined int) {
		for sealed := last; publishes > 0; publishes-- {
			if last++; p.Published(1, last, sealed) {
				pipelined++
			}
		}
		return pipelined
	}
	for window := 1; window < deepBlock; window++ {
		require.Zero(t, block(window)+block(window), "a window of %d", window)
	}
	block(deepBlock)
	require.Equal(t, 2, block(2))
	require.Equal(t, deepBlock/2-1, block(100), "a full window is committed at once")

	for range maxLoneBlocks {
		require.Equal(t, 1, block(1))
	}
	require.Zero(t, block(1), "it has begun to wait for each confirm")

	block(deepBlock)
	for range maxShallowBlocks {
		block(2)
	}
	require.Zero(t, block(2), "its window has shrunk")
}
