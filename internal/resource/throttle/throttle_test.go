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

func idle() uint64 { return 1 }

func begin(t *testing.T, l *Limiter, counted bool) (context.Context, func()) {
	ctx := l.Attach(t.Context(), counted)
	end, err := Begin(ctx)
	require.NoError(t, err)
	return ctx, end
}

func TestQueriesTakeTurnsOnTheirProcessors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const processors, queries, work = 2, 8, 100
		l, began := New(processors, 0, idle), time.Now()
		var running atomic.Int64
		var all sync.WaitGroup
		for range queries {
			all.Go(func() {
				ctx, end := begin(t, l, true)
				defer end()
				assert.LessOrEqual(t, time.Since(began), queries/processors*timeSlice, "its wait for a first turn")
				for range work {
					assert.LessOrEqual(t, running.Add(1), int64(processors))
					time.Sleep(timeSlice / 10)
					running.Add(-1)
					assert.NoError(t, Yield(ctx))
				}
			})
		}
		all.Wait()
		require.Equal(t, queries/processors*work*timeSlice/10, time.Since(began))
	})
}

func TestQueriesRestOnlyWhileTheLogGrows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var end, step uint64 = 1, 1
		l := New(1, 0, func() uint64 { end += step; return end })
		// share returns the part of the time for which two queries run, whose clients keep interrupting them.
		share := func() float64 {
			const queries, work = 2, 2000
			began := time.Now()
			var all sync.WaitGroup
			for range queries {
				all.Go(func() {
					ctx, end := begin(t, l, true)
					defer end()
					for range work {
						time.Sleep(timeSlice / 2)
						assert.NoError(t, Yield(ctx))
						Pause(ctx)()
					}
				})
			}
			all.Wait()
			return float64(queries*work*timeSlice/2) / float64(time.Since(began))
		}
		require.InDelta(t, 1.0/(1+restFactor), share(), 0.01)
		step = 0
		require.Equal(t, 1.0, share())
	})
}

func TestTooManyAreRefusedButNotAnOperator(t *testing.T) {
	l := New(1, 0, idle)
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
	l := New(1, 0, idle)
	begin(t, l, true)
	ctx, cancel := context.WithTimeout(l.Attach(t.Context(), true), time.Millisecond)
	defer cancel()
	_, err := Begin(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.EqualValues(t, 1, l.queries.Load())
}

func TestTalliesShareTheMemory(t *testing.T) {
	l := New(2, 4*granularity, idle)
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
