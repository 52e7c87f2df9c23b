package parallel

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBatchesFinishInOrder(t *testing.T) {
	var got, want []int
	q := NewQueue(func(b *[]int) {
		for i := range *b {
			(*b)[i] *= 2
			runtime.Gosched()
		}
	}, func(b *[]int) error {
		got, *b = append(got, *b...), (*b)[:0]
		return nil
	})
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 20_000 {
		*q.Open(), want = append(*q.Open(), i), append(want, 2*i)
		switch n := random.IntN(1000); {
		case n == 0:
			require.NoError(t, q.Drain())
			require.Len(t, got, i+1)
		case n < 100:
			require.NoError(t, q.Start())
			require.Less(t, q.started-q.finished, maxBatches)
		}
	}
	require.NoError(t, q.Drain())
	require.Equal(t, want, got)
}

func TestNothingIsFinishedAfterAFailure(t *testing.T) {
	failure, finished := errors.New("full"), 0
	var worked atomic.Int64
	q := NewQueue(func(*int) { worked.Add(1) }, func(*int) error {
		if finished++; finished == 3 {
			return failure
		}
		return nil
	})
	for q.Start() == nil {
		require.Less(t, finished, 3)
	}
	require.ErrorIs(t, q.Start(), failure)
	require.ErrorIs(t, q.Drain(), failure)
	require.Equal(t, 3, finished)
	require.EqualValues(t, q.started, worked.Load(), "Drain waits for all work")
}
