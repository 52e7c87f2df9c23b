package notify

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestNotifyWakesEveryWaiterToCheckItsCondition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Broadcast
		var level atomic.Int32
		results := make(chan error, 3)
		for _, want := range []int32{1, 1, 2} {
			go func() { results <- b.WaitUntil(t.Context(), func() bool { return level.Load() >= want }) }()
		}
		synctest.Wait()
		level.Store(1)
		b.Notify()
		synctest.Wait()
		require.Len(t, results, 2)
		require.NoError(t, <-results)
		require.NoError(t, <-results)

		b.Close(io.EOF)
		require.ErrorIs(t, <-results, io.EOF)
	})
}

func TestWaitUntilPrefersItsConditionToTheFirstCloseError(t *testing.T) {
	var b Broadcast
	never := func() bool { return false }
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, b.WaitUntil(canceled, never), context.Canceled)

	b.Close(io.EOF)
	b.Close(io.ErrClosedPipe)
	b.Notify()
	require.ErrorIs(t, b.WaitUntil(t.Context(), never), io.EOF)
	require.NoError(t, b.WaitUntil(t.Context(), func() bool { return true }))
}
