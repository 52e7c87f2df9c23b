package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/notify"
)

// heavyWork is the amount of index work from which a step or a connection counts as a cause of checkpoint lag.
const heavyWork = 1024

// paging keeps the index's disk I/O out of the steps: pages are read ahead of the steps, and callers
// wait outside the lock while a checkpoint lags.
type paging struct {
	// wanted buffers one signal for readPages.
	wanted chan struct{}
	// reading is held for a round of reads.
	reading sync.Mutex
	// backlog is nil while it is low.
	backlog        atomic.Pointer[backlog]
	backlogChanged notify.Broadcast
}

// A backlog is a period in which the checkpoint lag stays at one level.
type backlog struct {
	level int
	// work is the index work that each connection has caused during this backlog. The engine's lock guards it.
	work map[*broker.Connection]uint64
}

// pagesChanged is called after each change to the state's pages. The engine is locked.
func (e *Engine) pagesChanged() {
	if e.state.CheckpointDue() {
		notify.Signal(e.checkpointDue)
	}
	if e.state.WantsPages() {
		notify.Signal(e.paging.wanted)
	}
	level, last := e.state.CheckpointLag(), e.paging.backlog.Load()
	if last == nil && level == index.CheckpointLagLow || last != nil && level == last.level {
		return
	}
	var next *backlog
	if level > index.CheckpointLagLow {
		next = &backlog{level, map[*broker.Connection]uint64{}}
	}
	e.paging.backlog.Store(next)
	e.paging.backlogChanged.Notify()
}

// waitForCheckpoint returns once the backlog is below a level.
func (e *Engine) waitForCheckpoint(ctx context.Context, level int) error {
	lags := func() bool { b := e.paging.backlog.Load(); return b != nil && b.level >= level }
	for lags() {
		if e.config.Manual {
			return e.checkpoint(true)
		}
		if changed := e.paging.backlogChanged.Next(); lags() {
			if err := e.await(ctx, changed); err != nil {
				return err
			}
		}
	}
	return nil
}

// workOf calls f within a step, and returns the index's work for it.
func (e *Engine) workOf(f func()) uint64 {
	before := e.state.Work()
	f()
	return e.state.Work() - before
}

// charge calls f within a step, and reports whether c has now done heavy work during a backlog. Heavy
// connections wait from index.CheckpointLagHigh on, which leaves the rest of the pages' memory to the others.
func (e *Engine) charge(c *broker.Connection, f func()) (heavy bool) {
	work := e.workOf(f)
	if b := e.paging.backlog.Load(); b != nil {
		work += b.work[c]
		b.work[c] = work
	}
	return work >= heavyWork
}

// runDue takes one step of what has fallen due. After a slice of a large job, it prepares the index for the next slice.
func (e *Engine) runDue(ctx context.Context) error {
	var heavy bool
	if _, err := e.step(func() { heavy = e.workOf(e.broker.RunTimers) >= heavyWork }); err != nil || !heavy {
		return err
	}
	if err := e.waitForCheckpoint(ctx, index.CheckpointLagHigh); err != nil {
		return err
	}
	return e.readPagesOnce()
}

// readPages reads the pages that steps are about to need. It pauses while the backlog is full, which
// also pauses deliveries that need those pages.
func (e *Engine) readPages(ctx context.Context) error {
	e.PeekState((*index.State).EnableReadAhead)
	return onSignal(e.paging.wanted, func(ctx context.Context) error {
		if err := e.waitForCheckpoint(ctx, index.CheckpointLagFull); err != nil {
			return err
		}
		return e.readPagesOnce()
	})(ctx)
}

// catchUpOnPages returns once the pages that are wanted now have been read.
func (e *Engine) catchUpOnPages() (err error) {
	e.mu.Lock()
	rounds := max(e.state.ReadAheadRounds(), 1)
	e.mu.Unlock()
	for ; rounds > 0 && err == nil; rounds-- {
		err = e.readPagesOnce()
	}
	return err
}

func (e *Engine) readPagesOnce() error {
	e.paging.reading.Lock()
	defer e.paging.reading.Unlock()
	var r *index.ReadAhead
	e.mu.Lock()
	if e.state.WantsPages() {
		r = e.state.BeginReadAhead()
	}
	e.mu.Unlock()
	if r == nil {
		return nil
	}
	if err := r.Read(); err != nil {
		return e.failState(err)
	}
	_, err := e.step(func() { e.broker.PagesLoaded(e.state.FinishReadAhead(r)) })
	return err
}
