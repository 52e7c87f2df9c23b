package throttle

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func begin(t *testing.T, l *Limiter, counted bool) (context.Context, func()) {
	ctx := l.Attach(t.Context(), counted)
	end, err := Begin(ctx)
	require.NoError(t, err)
	return ctx, end
}

func TestQueriesTakeTurnsOnTheirProcessors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const processors, queries, work = 2, 8, 100
		l, began := New(processors, 0), time.Now()
		var running atomic.Int64
		var all sync.WaitGroup
		for range queries {
			all.Go(func() {
				ctx, end := begin(t, l, true)
				defer end()
				assert.LessOrEqual(t, time.Since(began), queries/processors*timeSlice, "its wait for a first turn")
				for range work {
					assert.LessOrEqual(t, running.Add(1), int64(processors))
					time.Sleep(time.Millisecond)
					running.Add(-1)
					assert.NoError(t, Yield(ctx))
				}
			})
		}
		all.Wait()
		require.Equal(t, queries/processors*work*time.Millisecond, time.Since(began))
	})
}

func TestTooManyAreRefusedButNotAnOperator(t *testing.T) {
	l := New(1, 0)
	var end func()
	for range minQueries {
		var ctx context.Context
		ctx, end = begin(t, l, true)
		Pause(ctx)
	}
	_, err := Begin(l.Attach(t.Context(), true))
	require.ErrorIs(t, err, ErrBusy)
	_, endOperators := begin(t, l, false)
	endOperators()
	end()
	begin(t, l, true)
}

func TestAQueryThatWaitsEndsWithItsClient(t *testing.T) {
	l := New(1, 0)
	begin(t, l, true)
	ctx, cancel := context.WithTimeout(l.Attach(t.Context(), true), time.Millisecond)
	defer cancel()
	_, err := Begin(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.EqualValues(t, 1, l.queries.Load())
}

func TestTalliesShareTheMemory(t *testing.T) {
	l := New(2, 4*granularity)
	first, endFirst := begin(t, l, true)
	second, _ := begin(t, l, true)
	large, small, free := NewTally(first), NewTally(second), NewTally(Without(first))
	require.NoError(t, large.Set(4*granularity))
	require.ErrorIs(t, large.Set(5*granularity), ErrMemory)
	require.NoError(t, small.Set(granularity-1))
	require.ErrorIs(t, small.Set(granularity), ErrMemory)
	require.NoError(t, free.Set(100*granularity))
	endFirst()
	require.NoError(t, small.Set(4*granularity))
}
