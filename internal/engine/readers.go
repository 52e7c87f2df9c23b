package engine

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/resource/processors"
	"github.com/spoormq/spoor/internal/resource/throttle"
)

// readers limits the copies of the state that queries, replays and verification have at once. Each copy
// has all definitions, so they share the topology's part of the budget, whose weights allow for them.
//
// Read-only states have a pool apart from folds, which may take as long as the log is. A caller that has a fold may
// wait for a read-only state, and not the other way round. Retention uses one copy at a time, and reserves nothing.
type readers struct {
	states, folds readerPool
	queries       *throttle.Limiter
}

type readerPool struct {
	*semaphore.Weighted
	size int
}

func newReaders(budget *memory.Budget, logEnd func() uint64) readers {
	pool := func(size int) readerPool { return readerPool{semaphore.NewWeighted(int64(size)), size} }
	size := budget.Size(memory.Topology)
	// One processor is left to clients.
	return readers{states: pool(size / 4), folds: pool(size / 2), queries: throttle.New(max(1, processors.Count()-1), size/4, logEnd)}
}

// QueryLimiter returns the limiter that all history queries share.
func (e *Engine) QueryLimiter() *throttle.Limiter { return e.readers.queries }

// admitted marks the context of a fold that has reserved its memory.
type admitted struct{}

// AdmitReadOnlyState reserves memory for one read-only state, until release is called.
func (e *Engine) AdmitReadOnlyState(ctx context.Context) (release func(), err error) {
	e.mu.Lock()
	size, _ := e.state.CopySizes()
	e.mu.Unlock()
	return e.readers.states.admit(ctx, size)
}

// AdmitFold reserves memory for a read-only state and a state that records are folded onto. Calls with
// the returned context reserve nothing more.
func (e *Engine) AdmitFold(ctx context.Context) (_ context.Context, release func(), err error) {
	e.mu.Lock()
	readOnly, folded := e.state.CopySizes()
	e.mu.Unlock()
	release, err = e.readers.folds.admit(ctx, readOnly+folded)
	return context.WithValue(ctx, admitted{}, true), release, err
}

// admit lets a copy that is larger than the pool in alone.
func (p readerPool) admit(ctx context.Context, size int) (release func(), err error) {
	if ctx.Value(admitted{}) != nil {
		return func() {}, nil
	}
	defer throttle.Pause(ctx)()
	weight := int64(min(size, p.size))
	if err := p.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	return func() { p.Release(weight) }, nil
}
