package wal

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spoormq/spoor/wal/logdir"
)

// Writer is the log of a single node: a [Group] whose blocks are committed once
// its [Store] has synced them. It is safe for concurrent use.
type Writer struct {
	*Store
	*Group

	// closing ends when Close is called.
	closing context.Context
	close   context.CancelFunc
	runs    sync.WaitGroup

	// The Group's mu guards these.
	started, running, closed bool
}

// Open locks the log in dir for writing, creating the directory if need be. It
// checks the end of the log and syncs it, and changes no byte in it. If
// [Reader.Tail] reports torn bytes, call CutTornTail before Run.
func Open(dir string, options Options) (*Writer, error) {
	s, err := openStore(dir, options)
	if err != nil {
		return nil, err
	}
	last := s.reader.lastWritten()
	if last.Term != 0 || s.reader.vote != (Vote{}) {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir, ErrClustered), s.Close())
	}
	w := &Writer{Store: s, Group: s.newGroup(&last)}
	w.closing, w.close = context.WithCancel(context.Background())
	s.wantBlock = w.WantBlock
	return w, nil
}

// Run commits blocks until ctx ends, then commits what has been appended and
// returns nil. It may be called once.
//
// After each sync it calls committed, if that is not nil: in order, and holding
// no lock. The next block waits for it to return. If a write or a sync fails,
// Run returns that error at once and every waiter gets it too.
func (w *Writer) Run(ctx context.Context, committed func(Position)) error {
	if err := w.start(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.closing, cancel)()
	err := w.RunSealLoop(ctx, func() error { return w.commit(committed) })
	w.finish(err)
	return err
}

func (w *Writer) start() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.closed:
		return ErrClosed
	case w.started:
		return errors.New("the log's writer can run only once")
	case w.torn:
		w.stop(errTornTail)
		return errTornTail
	}
	w.started, w.running = true, true
	w.runs.Add(1)
	return nil
}

func (w *Writer) finish(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stop(err)
	w.running = false
	w.runs.Done()
}

// stop notifies all waiters that no more blocks will come. A non-nil err is a failure.
func (w *Writer) stop(err error) {
	if err != nil {
		w.failLocked(err)
	} else {
		err = ErrClosed
	}
	w.room.reservations.Close(err)
	w.commits.Close(err)
	w.Reader().commits.Close(err)
}

// commit seals the open block and makes it durable. Only then does it notify readers and waiters.
func (w *Writer) commit(committed func(Position)) error {
	data := w.Seal(0)
	b := syncedBlock{Block: logdir.Block{Header: w.last}}
	if err := w.write(&b, data); err != nil {
		return err
	}
	w.compression.fastDisk = w.appender.choice.direct
	w.Reader().publish(b)
	w.Committed(b.End())
	if committed != nil {
		committed(b.End())
	}
	return nil
}

// MarkCleanStop durably records that the log is complete. Call it after Run has returned nil, and any maintenance has ended.
func (w *Writer) MarkCleanStop() error {
	w.mu.Lock()
	err := w.failure
	switch end := w.Reader().End().Record; {
	case err != nil:
	case w.closed:
		err = ErrClosed
	case w.running:
		err = errors.New("the writer is still running")
	case w.appended != end:
		err = fmt.Errorf("records after %d were appended but not committed", end)
	}
	w.mu.Unlock()
	if err == nil {
		err = w.Store.MarkCleanStop()
	}
	if err != nil {
		return fmt.Errorf("mark a clean stop: %w", err)
	}
	return nil
}

// Close ends Run if it is running and waits for it, then releases the files and
// the lock. It does not mark a clean stop.
func (w *Writer) Close() error {
	w.mu.Lock()
	closed := w.closed
	w.closed = true
	w.mu.Unlock()
	if closed {
		return nil
	}
	w.close()
	w.runs.Wait()
	w.commits.Close(ErrClosed)
	return w.Store.Close()
}
