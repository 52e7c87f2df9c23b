package series

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

const (
	// Weight estimates the work of tallying records: one for each record and for each entry that it moves, and this for a command,
	// which often has a block to itself.
	commandWeight = 4
	// Slices are written once they weigh this much together, which takes a query a few milliseconds to tally.
	frameWeight = 1 << 16
	// A file ends at this size, or at initialShare times the size of its list of subjects if that is more.
	fileSize     = 1 << 20
	initialShare = 4

	// pollInterval lets records accumulate, so that a commit does not wake the indexer.
	pollInterval = 500 * time.Millisecond
	// After each frame the indexer sleeps this many times as long as it worked. After loading a state it sleeps longer.
	restFactor      = 2
	stateRestFactor = 10
	retryAfter      = time.Minute
)

// cuts say where a slice ends: at a multiple of one of these periods, if it has few rows or at least that weight for each. So the
// summaries stay much smaller than the log when many queues each see little traffic, and only short steps then need the records.
var cuts = [...]struct {
	seconds      int64
	weightPerRow int
}{{300, 0}, {60, 48}, {5, 64}, {1, 128}}

const fewRows = 8

// Source is what the indexer needs besides the log.
type Source interface {
	// StateAt is a [StateFunc]. ReleaseState frees its result, and lets the next call begin anywhere.
	StateAt(ctx context.Context, n record.Number) (*index.State, error)
	ReleaseState() error
	// Clock only tells where the round times are.
	Clock(context.Context) (record.ClockReading, error)
}

// StartIndexing keeps the summaries up to date with a running broker's log, in the background, and rebuilds missing or
// damaged ones. Call it after recovery. It reads the log itself only while the look-up indexer does not call share, or when
// it has fallen behind. Stop that indexer first, and then call stop, which waits for the goroutine, before closing the log.
func StartIndexing(log *wal.Reader, source Source, logger *slog.Logger) (share lookup.Sharer, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	x := &indexer{log: log, source: source, frameWeight: frameWeight, fileSize: fileSize, rests: true}
	var wg sync.WaitGroup
	wg.Go(func() {
		for wait := pollInterval; notify.Sleep(ctx, wait) == nil; {
			wait = pollInterval
			if err := x.catchUp(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, wal.ErrNotKept) && !errors.Is(err, os.ErrNotExist) {
				logger.Warn("cannot update the summaries for plots, so plots will get slower", "error", err)
				wait = retryAfter
			}
		}
	})
	return x.share, func() {
		cancel()
		wg.Wait()
	}
}

// indexer writes summaries.
type indexer struct {
	log                   *wal.Reader
	source                Source
	frameWeight, fileSize int
	rests                 bool

	// mu is held by whichever goroutine reads the log: the indexer's own or the look-up indexer's. Neither waits for the other.
	mu sync.Mutex
	// sharing means that the records come from the look-up indexer. shared means that they have since the last catchUp.
	sharing, shared bool
	// lastEnd is where the log ended at the last catchUp.
	lastEnd uint64

	// tally is nil at first and after an error.
	tally *tally
	clock record.ClockReading
	// open is the slice being tallied, and previousTime the time of the record before it. second is the wall clock at the last
	// record, which changes at the log time nextSecond.
	open                     slice
	previousTime, nextSecond record.Time
	second                   int64

	// pending are the encoded slices that have not been written, and weight is theirs.
	pending []byte
	weight  int
	// files are in order. The last is being written: it has size bytes, if it exists, and ends with sum.
	files             []file
	size, initialSize int
	sum               uint32

	// working is when the indexer last rested, and stateTime how long it has spent on states since.
	working   time.Time
	stateTime time.Duration
}

func (x *indexer) catchUp(ctx context.Context) (err error) {
	if !x.mu.TryLock() {
		return nil
	}
	defer x.mu.Unlock()
	defer func() {
		x.shared = false
		if err = errors.Join(err, x.source.ReleaseState()); err != nil {
			x.tally = nil
		}
	}()
	base := record.Number(x.log.Kept().Base)
	if x.working = time.Now(); x.tally == nil || x.tally.last < base {
		if err := x.resume(ctx, base); err != nil {
			return err
		}
	}
	if err := x.dropRemoved(ctx, base); err != nil {
		return err
	}
	end := x.log.End().Record
	idle := end == x.lastEnd && end == uint64(x.tally.last)
	// With no record to end the open slice, every query would have to tally it again.
	if x.lastEnd = end; idle && (x.tally.unsure || x.weight+x.tally.moves >= x.frameWeight) {
		if err := x.endSlice(ctx); err != nil {
			return err
		}
		return x.writeAndRest(ctx)
	}
	if x.shared || end == uint64(x.tally.last) {
		return nil
	}
	if x.clock, err = x.source.Clock(ctx); err != nil {
		return err
	}
	return x.log.Scan(ctx, uint64(x.tally.last)+1, func(stored wal.Record) error {
		if err := x.prepareFor(ctx, &stored); err != nil {
			return err
		}
		return x.tally.read(stored)
	})
}

// share is a [lookup.Sharer]. It leaves whatever may take long to catchUp: a backlog, a state, and a failure, which then recurs.
func (x *indexer) share(ctx context.Context, first uint64) (visit func(wal.Record, record.Record), done func()) {
	if !x.mu.TryLock() {
		return nil, nil
	}
	x.shared = x.tally != nil && first <= uint64(x.tally.last)+1 && uint64(x.tally.last) < first+maxSkip
	if x.shared && first <= x.log.End().Record {
		var err error
		x.clock, err = x.source.Clock(ctx)
		x.shared = err == nil
	}
	if !x.shared {
		x.mu.Unlock()
		return nil, nil
	}
	x.sharing = true
	visit = func(stored wal.Record, r record.Record) {
		if !x.shared || stored.Number <= uint64(x.tally.last) {
			return
		}
		if x.tally.unsure {
			x.shared = false
		} else if x.prepareFor(ctx, &stored) != nil || x.tally.apply(stored, r) != nil {
			x.shared, x.tally = false, nil
		}
	}
	return visit, func() {
		x.sharing = false
		x.mu.Unlock()
	}
}

// prepareFor makes the open slice the one that the next record belongs to.
func (x *indexer) prepareFor(ctx context.Context, stored *wal.Record) error {
	t := record.Time(stored.Time)
	if t >= x.nextSecond {
		if err := x.beginSecond(ctx, t); err != nil {
			return err
		}
	}
	if x.tally.moves += 1 + choose(stored.EndsCommand, commandWeight, 0); x.tally.last == x.open.after {
		x.open.firstTime = t
	}
	return nil
}

func (x *indexer) stateAt(ctx context.Context, n record.Number) (*index.State, error) {
	defer func(began time.Time) { x.stateTime += time.Since(began) }(time.Now())
	return x.source.StateAt(ctx, n)
}

// beginSecond ends the open slice before a record with the time t, if that is a good place.
func (x *indexer) beginSecond(ctx context.Context, t record.Time) error {
	wall, previous := x.clock.Wall(t), x.second
	x.second, x.nextSecond = wall.Unix(), t+record.Time(1e6-wall.Nanosecond()/1e3)
	rows := len(x.tally.changed)
	for _, cut := range cuts {
		if x.second/cut.seconds != previous/cut.seconds && (rows <= fewRows || x.tally.moves >= rows*cut.weightPerRow) {
			if err := x.endSlice(ctx); err != nil || x.weight < x.frameWeight {
				return err
			}
			return x.writeAndRest(ctx)
		}
	}
	return nil
}

func (x *indexer) endSlice(ctx context.Context) error {
	t, s := x.tally, &x.open
	if t.last == s.after {
		return nil
	}
	if t.unsure {
		// Until this is written, each query has to load the state too. A gap is one long run of such slices.
		t.moves += choose(t.inGap, 0, x.frameWeight)
		if err := t.resolve(ctx); err != nil {
			return err
		}
	}
	s.last, s.lastTime, s.inGap, s.rows = t.last, t.time, t.inGap, appendRows(s.rows[:0], t.changed, false)
	x.pending, x.weight = appendSlice(x.pending, s, x.previousTime), x.weight+t.moves
	x.beginSlice()
	return nil
}

func (x *indexer) beginSlice() {
	x.tally.reset()
	x.tally.moves, x.open.after, x.previousTime = 0, x.tally.last, x.tally.time
}

func (x *indexer) writeAndRest(ctx context.Context) error {
	if err := x.write(); err != nil {
		return err
	}
	if x.size >= max(x.fileSize, initialShare*x.initialSize) {
		x.beginFile()
	}
	if x.sharing {
		return nil
	}
	// Queries may be waiting for the state's memory. But loading it again for each frame would make a rebuild take much longer.
	rest := restFactor * time.Since(x.working)
	if x.log.End().Record-uint64(x.tally.last) < maxSkip {
		if err := x.source.ReleaseState(); err != nil {
			return err
		}
		rest += stateRestFactor * x.stateTime
	}
	if !x.rests {
		return nil
	}
	err := notify.Sleep(ctx, rest)
	x.working, x.stateTime = time.Now(), 0
	return err
}

// write appends the pending slices to the last file, as a frame.
func (x *indexer) write() error {
	f, flags := x.files[len(x.files)-1], os.O_WRONLY
	if x.size == 0 {
		if err := os.MkdirAll(f.dir, 0o700); err != nil {
			return err
		}
		flags |= os.O_CREATE | os.O_TRUNC
	}
	out, err := os.OpenFile(f.path(), flags, 0o600)
	if err != nil {
		return err
	}
	frame, sum := makeFrame(x.sum, x.log.End(), x.pending)
	_, err = out.WriteAt(frame, int64(x.size))
	x.size, x.sum, x.pending, x.weight = x.size+len(frame), sum, x.pending[:0], 0
	return errors.Join(err, out.Close())
}

// beginFile begins a file after the last record tallied. It is created with its first frame.
func (x *indexer) beginFile() {
	x.beginSlice()
	t := x.tally
	f := file{dirOf(x.log), t.last, t.time}
	initial := slice{firstTime: t.time, lastTime: t.time, inGap: t.inGap, rows: appendRows(nil, slices.Collect(maps.Values(t.subjects)), true)}
	x.pending, x.weight = appendSlice(x.pending[:0], &initial, t.time), 0
	x.files, x.size, x.initialSize, x.sum = append(x.files, f), 0, len(x.pending), f.firstSum(x.log)
}

// dropRemoved deletes the files whose records retention has all removed. It ends the last file once retention has entered it, so
// that it goes too, however little is added.
func (x *indexer) dropRemoved(ctx context.Context, base record.Number) error {
	if x.files[len(x.files)-1].after < base {
		if err := x.endSlice(ctx); err != nil {
			return err
		}
		if err := x.write(); err != nil {
			return err
		}
		x.beginFile()
	}
	for ; len(x.files) > 1 && x.files[1].after <= base; x.files = x.files[1:] {
		if err := os.RemoveAll(x.files[0].path()); err != nil {
			return err
		}
	}
	return nil
}

// resume keeps the files that cover the log from base on without a hole, deletes all others, and continues after them.
func (x *indexer) resume(ctx context.Context, base record.Number) error {
	dir := dirOf(x.log)
	var last contents
	var end record.Number
	x.files, x.tally, x.nextSecond = nil, newTally(x.log, x.stateAt), 0
	for _, f := range listFiles(dir) {
		if f.after <= base {
			x.files = x.files[:0]
		} else if len(x.files) == 0 || f.after != end {
			break
		}
		c := f.read(x.log)
		if c.size == 0 {
			continue
		}
		x.files, last, end = append(x.files, f), c, f.after
		for s := range c.slices() {
			end = s.last
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	if len(x.files) == 0 || end < base || x.tally.addAll(&last) != nil {
		x.files, x.tally = nil, newTally(x.log, x.stateAt)
	}
	if err := keepOnly(dir, x.files); err != nil {
		return err
	}
	if len(x.files) > 0 {
		x.beginSlice()
		x.pending, x.weight, x.size, x.initialSize, x.sum = x.pending[:0], 0, last.size, len(last.initial.rows), last.sum
		return os.Truncate(x.files[len(x.files)-1].path(), int64(last.size))
	}
	if base > 0 {
		if err := x.tally.load(ctx, base); err != nil {
			return err
		}
	}
	x.beginFile()
	return nil
}

func (t *tally) addAll(c *contents) error {
	err := t.add(&c.initial)
	for s := range c.slices() {
		t.reset()
		if err == nil {
			err = t.add(s)
		}
	}
	return err
}

func keepOnly(dir string, files []file) error {
	kept := map[string]bool{}
	for _, f := range files {
		kept[f.name()] = true
	}
	names, err := datadir.Names(dir)
	for _, name := range names {
		if !kept[name] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return err
}
