package memory

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const grace = 5 * time.Second

var errStalled = errors.New("stalled")

// client returns a share that is released when it is evicted, as a connection's is.
func client(t *testing.T, p *Pool) (context.Context, *Share) {
	ctx, drop := context.WithCancelCause(t.Context())
	s := p.Share(func(cause error) { drop(cause) })
	context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), errStalled) {
			s.Release()
		}
	})
	return ctx, s
}

func TestHoldersThatAllWantMoreFinishWithinTheBound(t *testing.T) {
	const size, most = 100, 120
	synctest.Test(t, func(t *testing.T) {
		p := NewEvictingPool(size, time.Hour, errStalled)
		var all sync.WaitGroup
		for seed := range uint64(200) {
			ctx, s := client(t, p)
			random := rand.New(rand.NewPCG(seed, 0))
			all.Go(func() {
				defer s.Release()
				for amount := 0; amount < most; {
					amount = min(most, amount+1+random.IntN(40))
					assert.NoError(t, s.Set(ctx, amount))
					assert.LessOrEqual(t, p.Used(), size+most)
					time.Sleep(time.Duration(random.IntN(100)))
				}
			})
		}
		all.Wait()
		require.Zero(t, p.Used())
		require.Zero(t, p.evictable.Len())
	})
}

// occupy has a goroutine reserve an amount, keep it for a second, and report how long it waited.
func occupy(t *testing.T, p *Pool, amount int) <-chan time.Duration {
	began, waited := time.Now(), make(chan time.Duration, 1)
	go func() {
		s := p.Share(nil)
		if s.Set(t.Context(), amount) == nil {
			waited <- time.Since(began)
			time.Sleep(time.Second)
			s.Release()
		}
	}()
	synctest.Wait()
	return waited
}

func TestASmallRequestPassesLargeOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(8000)
		for range 400 {
			occupy(t, p, 1000)
		}
		time.Sleep(20*time.Second + time.Millisecond)
		small := occupy(t, p, 10)
		time.Sleep(time.Minute)
		require.Equal(t, time.Second-time.Millisecond, <-small)
	})
}

func TestALargeRequestIsNotPassedForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(100)
		var large <-chan time.Duration
		for i := range 1000 {
			if occupy(t, p, 10); i == 50 {
				large = occupy(t, p, 200)
			}
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		waited := <-large
		require.Positive(t, waited)
		require.Less(t, waited, 20*time.Second)
	})
}

func TestAStalledClientIsEvictedOnlyForAnotherAndOnlyIfItIsToBlame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewEvictingPool(10, grace, errStalled)
		stalledCtx, stalled := client(t, p)
		ctx, other := client(t, p)
		require.NoError(t, stalled.Set(stalledCtx, 8))
		time.Sleep(2 * grace)
		require.NoError(t, stalledCtx.Err(), "nobody waits")
		_ = stalled.WithoutStalling(func() error {
			briefly, cancel := context.WithTimeout(ctx, 3*grace)
			defer cancel()
			require.Error(t, other.Set(briefly, 3))
			require.NoError(t, stalledCtx.Err(), "it waits for the broker")
			return nil
		})
		require.NoError(t, other.Set(ctx, 3))
		require.ErrorIs(t, context.Cause(stalledCtx), errStalled)
	})
}

func TestASlowClientIsNotEvictedWhileItAdvances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewEvictingPool(10, grace, errStalled)
		slowCtx, drop := context.WithCancelCause(t.Context())
		defer drop(nil)
		slow := p.Share(drop)
		require.NoError(t, slow.Set(slowCtx, 10))
		occupy(t, p, 1)
		for range 30 {
			time.Sleep(2 * time.Second)
			slow.Advance(renewAfter/2, 1<<30)
		}
		require.NoError(t, slowCtx.Err())
		for range 3 {
			time.Sleep(2 * time.Second)
			slow.Advance(1, 1<<30)
		}
		require.Error(t, slowCtx.Err())
	})
}

func TestANewcomerDoesNotWaitForAWholeCrowdOfStalledClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewEvictingPool(40, grace, errStalled)
		for range 1000 {
			ctx, s := client(t, p)
			go func() { _ = s.Set(ctx, 10) }()
		}
		synctest.Wait()
		began := time.Now()
		ctx, s := client(t, p)
		movedCtx, moved := client(t, p)
		moved.Moved = true
		time.AfterFunc(time.Second, func() { _ = moved.Set(movedCtx, 40) })
		require.NoError(t, s.Set(ctx, 25))
		require.Equal(t, grace, time.Since(began))
	})
}

func TestAStreamOfStalledNewcomersDoesNotPassAWaiterForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewEvictingPool(40, grace, errStalled)
		stall := func() {
			ctx, s := client(t, p)
			go func() { _ = s.Set(ctx, 100) }()
			synctest.Wait()
		}
		stall()
		waited := occupy(t, p, 10)
		for range 20 {
			stall()
			time.Sleep(grace)
			synctest.Wait()
		}
		require.LessOrEqual(t, <-waited, 2*grace)
	})
}

func TestClosingEndsTheWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(1)
		p.Add(1)
		time.AfterFunc(time.Second, func() { p.Close(errStalled) })
		for range 2 {
			require.ErrorIs(t, p.Share(nil).Set(t.Context(), 1), errStalled)
		}
	})
}
