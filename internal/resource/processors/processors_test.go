package processors

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASpareIsNotCountedAndLeavesNothingBehind(t *testing.T) {
	before := runtime.GOMAXPROCS(0)
	s := AddSpare()
	for range 10 * syncsPerHold {
		s.Synced()
	}
	require.Equal(t, before+1, runtime.GOMAXPROCS(0))
	require.Equal(t, before, Count())
	s.Close()
	require.Equal(t, before, runtime.GOMAXPROCS(0))
	require.Equal(t, before, Count())
}
