package lookup

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

const (
	// A run ends with the block that brings its weight to runWeight. Weight estimates the work of scanning the run, and this
	// much takes a few milliseconds.
	runWeight     = 1 << 16
	recordWeight  = 3
	mentionWeight = 1
	blockWeight   = 16

	fileSize = 4 << 20

	// pollInterval lets records accumulate, so that a commit does not wake the indexer.
	pollInterval = 250 * time.Millisecond
	// After each run the indexer sleeps this many times as long as it worked.
	restFactor = 2
	retryAfter = time.Minute
)

// A Sharer shares the indexer's pass through the log, which saves it reading and decoding each record again. It is called before
// each pass with the first record's number. visit receives the pass's records unless it is nil, and then done is called.
// Of a Publish, it gets only what [record.Decoder.DecodeRouteOnly] gives.
type Sharer func(ctx context.Context, first uint64) (visit func(wal.Record, record.Record), done func())

// StartIndexing keeps the summaries up to date with a running broker's log, in the background, and rebuilds missing or
// damaged ones. Call it after recovery. Call stop, which waits for the goroutine, before closing the log.
func (x *Index) StartIndexing(logger *slog.Logger, sharers ...Sharer) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		f := indexer{index: x, runWeight: runWeight, fileSize: fileSize, restFactor: restFactor, sharers: sharers}
		for wait := pollInterval; notify.Sleep(ctx, wait) == nil; {
			wait = pollInterval
			if err := f.catchUp(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, wal.ErrNotKept) {
				logger.Warn("cannot update the history index, so traces will get slower", "error", err)
				wait = retryAfter
			}
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

// indexer writes summaries.
type indexer struct {
	index      *Index
	runWeight  int
	fileSize   int64
	restFactor time.Duration
	sharers    []Sharer
	// visitors are those of the sharers that take part in this pass.
	visitors []func(wal.Record, record.Record)

	// open is the run being summarized. It is nil at first and after an error.
	open    *run
	weight  int
	keys    []key
	recent  [1024]key // keeps most repeated keys out of keys
	decoder record.Decoder
}

func (f *indexer) catchUp(ctx context.Context) error {
	if err := f.dropStaleRuns(); err != nil {
		return err
	}
	f.visitors = f.visitors[:0]
	for _, join := range f.sharers {
		if visit, done := join(ctx, f.open.end.Record+1); visit != nil {
			f.visitors = append(f.visitors, visit)
			defer done()
		}
	}
	began := time.Now()
	err := f.index.log.ScanBlocks(ctx, f.open.end.Record+1, f.add, func(end wal.Position) error {
		f.open.end = end
		if f.weight += blockWeight; f.weight < f.runWeight || end.Record < f.open.first {
			return nil
		}
		if err := f.store(); err != nil {
			return err
		}
		err := notify.Sleep(ctx, f.restFactor*time.Since(began))
		began = time.Now()
		return err
	})
	if err != nil {
		f.open = nil
	}
	return err
}

func (f *indexer) add(stored wal.Record) error {
	f.weight += recordWeight
	r, err := mentions(&stored, &f.decoder, f)
	if r == nil && err == nil && len(f.visitors) > 0 {
		r, err = f.decoder.DecodeRouteOnly(stored.Number, stored.Body)
	}
	for i := 0; i < len(f.visitors) && err == nil; i++ {
		f.visitors[i](stored, r)
	}
	return err
}

// message skips messages that were published in this run, since a query for them reads the run anyway.
func (f *indexer) message(n record.Number) {
	f.weight += mentionWeight
	if uint64(n) < f.open.first {
		f.open.oldest = min(f.open.oldest, uint64(n))
		f.note(messageKey(n))
	}
}

// cause needs no key of its own: the runs that deliver a message are mostly those that have its effects.
func (f *indexer) cause(n record.Number) { f.message(n) }

func (f *indexer) id(kind topicKind, id []byte) {
	f.open.kinds |= 1 << kind
	f.note(idKey(kind, id))
}

func (f *indexer) topic(t topic) {
	f.open.kinds |= 1 << t.kind
	f.note(t.key())
}

func (f *indexer) note(k key) {
	if slot := &f.recent[k%key(len(f.recent))]; *slot != k || k == 0 {
		*slot, f.keys = k, append(f.keys, k)
	}
}

func (f *indexer) begin(after wal.Position) {
	f.open = &run{first: after.Record + 1, oldest: after.Record + 1, previousChain: after.Chain, end: after}
	f.weight, f.keys = 0, f.keys[:0]
	clear(f.recent[:])
}

// store writes the open run, makes it visible to queries, and begins the next.
func (f *indexer) store() error {
	x, r := f.index, f.open
	r.lines, r.path = linesFor(len(f.keys)), filepath.Join(x.dir, fileName(r.first))
	if runs := x.summaries(); len(runs) > 0 && runs[len(runs)-1].next() < f.fileSize {
		r.path, r.offset = runs[len(runs)-1].path, runs[len(runs)-1].next()
	}
	if err := os.MkdirAll(x.dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(r.appendFilter(r.seal(x.log.ID()), f.keys), r.offset)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	x.mu.Lock()
	x.runs = append(x.runs, r)
	x.mu.Unlock()
	f.begin(r.end)
	return nil
}

// dropStaleRuns drops the runs that must be rebuilt or whose records retention has removed, and deletes their data.
func (f *indexer) dropStaleRuns() error {
	x := f.index
	runs, base := x.summaries(), x.log.Kept().Base
	x.mu.Lock()
	kept := runs
	if i := slices.Index(runs, x.unreadable); i >= 0 {
		kept = slices.Clip(runs[:i])
	}
	for len(kept) > 0 && kept[0].end.Record <= base {
		kept = kept[1:]
	}
	if len(kept) > 0 && kept[0].first > base+1 {
		kept = nil
	}
	x.runs, x.unreadable = kept, nil
	x.mu.Unlock()
	if f.open != nil && f.open.first > base && len(kept) == len(runs) {
		return nil
	}
	f.open = nil
	if err := keepOnly(x.dir, kept); err != nil {
		return err
	}
	after := wal.Position{Record: base}
	if len(kept) > 0 {
		after = kept[len(kept)-1].end
	}
	f.begin(after)
	return nil
}

func keepOnly(dir string, runs []*run) error {
	sizes := map[string]int64{}
	for _, r := range runs {
		sizes[r.path] = r.next()
	}
	names, err := datadir.Names(dir)
	for _, name := range names {
		path := filepath.Join(dir, name)
		if size, ok := sizes[path]; ok {
			err = errors.Join(err, os.Truncate(path, size))
		} else {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}
