package engine

import (
	"context"
	"runtime"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/resource/throttle"
)

// readers bounds the copies of the state that questions, replays and verification hold at once. Each has
// all definitions, so they share the topology's part of the budget, whose weights allow for them.
//
// Views are apart from folds, which may take as long as the log is. Whoever holds a fold may
// wait for a view, and not the other way round. The keeper works on one copy at a time, and does not ask.
type readers struct {
	views, folds readerPool
	questions    *throttle.Limiter
}

type readerPool struct {
	*semaphore.Weighted
	size int
}

func newReaders(budget *memory.Budget) readers {
	pool := func(size int) readerPool { return readerPool{semaphore.NewWeighted(int64(size)), size} }
	size := budget.Size(memory.Topology)
	// One processor is left to clients.
	return readers{views: pool(size / 4), folds: pool(size / 2), questions: throttle.New(max(1, runtime.GOMAXPROCS(0)-1), size/4)}
}

// Questions returns what all questions about history share.
func (e *Engine) Questions() *throttle.Limiter { return e.readers.questions }

// admitted marks the context of a fold that has its room.
type admitted struct{}

// AdmitView waits until there is room for one more View, which is the caller's until it calls release.
func (e *Engine) AdmitView(ctx context.Context) (release func(), err error) {
	e.mu.Lock()
	size, _ := e.state.CopySizes()
	e.mu.Unlock()
	return e.readers.views.admit(ctx, size)
}

// AdmitFold is AdmitView for a View and a state that records are folded onto.
// What the caller asks with the returned context is within that room.
func (e *Engine) AdmitFold(ctx context.Context) (_ context.Context, release func(), err error) {
	e.mu.Lock()
	view, fold := e.state.CopySizes()
	e.mu.Unlock()
	release, err = e.readers.folds.admit(ctx, view+fold)
	return context.WithValue(ctx, admitted{}, true), release, err
}

// admit lets one that is larger than the pool in alone.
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
