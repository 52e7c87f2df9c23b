package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/notify"
)

// heavyWork is the index's work from which a step or a connection counts as one of those that make checkpoints lag.
const heavyWork = 1024

// paging keeps the index's disk out of the steps: pages are read ahead of
// them, and their callers wait outside the lock while a checkpoint lags.
type paging struct {
	// wanted holds at most one signal for readPages.
	wanted chan struct{}
	// reading is held for a round of reads.
	reading sync.Mutex
	// backlog is nil while it is low.
	backlog atomic.Pointer[backlog]
}

// A backlog lasts until its level changes.
type backlog struct {
	level int
	over  chan struct{}
	// work is what each connection has caused since it began. The engine's lock guards it.
	work map[*broker.Connection]uint64
}

// notePages follows each change to the state's pages. The engine is locked.
func (e *Engine) notePages() {
	if e.state.Due() {
		notify.Signal(e.checkpointDue)
	}
	if e.state.WantsPages() {
		notify.Signal(e.paging.wanted)
	}
	level, last := e.state.Backlog(), e.paging.backlog.Load()
	if last == nil && level == index.BacklogLow || last != nil && level == last.level {
		return
	}
	var next *backlog
	if level > index.BacklogLow {
		next = &backlog{level, make(chan struct{}), map[*broker.Connection]uint64{}}
	}
	if e.paging.backlog.Store(next); last != nil {
		close(last.over)
	}
}

// waitForCheckpoint returns once the backlog is below a level.
func (e *Engine) waitForCheckpoint(ctx context.Context, level int) error {
	for b := e.paging.backlog.Load(); b != nil && b.level >= level; b = e.paging.backlog.Load() {
		if e.config.Manual {
			return e.checkpoint(true)
		}
		select {
		case <-b.over:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-e.working.Done():
			return context.Cause(e.working)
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

// charge calls f within a step, and reports whether c has now done heavy work during a backlog.
// Those who have wait from BacklogHigh on, which leaves the rest of the pages' memory to the others.
func (e *Engine) charge(c *broker.Connection, f func()) (heavy bool) {
	work := e.workOf(f)
	if b := e.paging.backlog.Load(); b != nil {
		work += b.work[c]
		b.work[c] = work
	}
	return work >= heavyWork
}

// ring takes one step of what has fallen due. After a slice of a large job, it gets the index ready for the next.
func (e *Engine) ring(ctx context.Context) error {
	var heavy bool
	if _, err := e.step(func() { heavy = e.workOf(e.broker.Ring) >= heavyWork }); err != nil || !heavy {
		return err
	}
	if err := e.waitForCheckpoint(ctx, index.BacklogHigh); err != nil {
		return err
	}
	return e.readPagesOnce()
}

// readPages reads the pages that steps are about to need. It pauses
// while the backlog is full, and so then do deliveries from the disk.
func (e *Engine) readPages(ctx context.Context) error {
	e.mu.Lock()
	e.state.EnableReadAhead()
	e.mu.Unlock()
	for {
		select {
		case <-e.paging.wanted:
		case <-ctx.Done():
			return nil
		}
		if err := e.waitForCheckpoint(ctx, index.BacklogFull); err != nil {
			return err
		}
		if err := e.readPagesOnce(); err != nil {
			return err
		}
	}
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
