package wal

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// defaultSegmentSize is small because tidwall/wal keeps the last segment in one
// growing slice, and because Open checks the last two segments whole.
const defaultSegmentSize = 4 << 20

// Options tune a [Writer]. The zero value gives the defaults. No option changes
// a record or the chain.
type Options struct {
	// SegmentSize is the size at which a segment is closed: 4 MiB by default.
	// A block is never split, so a segment ends a little past it.
	SegmentSize int
	// NoCompression stores payloads as they are.
	NoCompression bool
	// Memory is the budget that sizes the caches and the unsynced blocks. nil is no limit.
	Memory *memory.Budget
	// Intercept, if set, is the hook of a [datadir.FS]. op is one of mkdir, list, open, read, create, write, rewrite, sync,
	// syncdir, truncate, link, rename and remove.
	Intercept func(op, path string) error
	// Observe, if set, is called by Run after each commit.
	Observe func(CommitStats)
}

// CommitStats describes one committed block.
type CommitStats struct {
	Records int
	// Bytes is the block's size on disk.
	Bytes int
	// Sync is the time that writing and syncing it took.
	Sync time.Duration
}

// commitTimeout is how long maintenance waits for a cluster to commit a block.
const commitTimeout = 10 * time.Second

var errTornTail = errors.New("the log has a torn tail that has not been cut")

// Store is a log's files, locked for writing. Blocks reach it through a [Writer] or, in a cluster, a [Replica]. Its Manager
// archives, truncates and erases.
type Store struct {
	*archive.Manager

	disk     datadir.FS
	observe  func(CommitStats)
	compress bool
	memory   *memory.Budget
	reader   *Reader
	torn     bool // set by open, cleared by CutTornTail

	written atomic.Int64
	// The segment that contains the block closeAfter must take no more blocks. wantBlock requests a block, so that it gets closed.
	closeAfter atomic.Uint64
	wantBlock  func()

	// The goroutine that writes blocks owns this.
	appender appender
}

// syncedBlock is a block that has been written and synced.
type syncedBlock struct {
	logdir.Block
	lastTime int64 // of the last record in or before it
}

// openStore locks the log in dir, creating the directory if need be. It checks
// the end of the log and syncs it, and changes no byte in it.
func openStore(dir string, options Options) (*Store, error) {
	d := datadir.FS(options.Intercept)
	if err := d.MakeDir(dir); err != nil {
		return nil, fmt.Errorf("create the log: %w", err)
	}
	r, e, err := openReader(dir, logdir.LockToWrite, d, options.Memory)
	if err != nil {
		return nil, err
	}
	if r.End().Block == 0 {
		rand.Read(r.LogID[:])
	}
	if options.SegmentSize <= 0 {
		options.SegmentSize = defaultSegmentSize
	}
	s := &Store{
		disk: d, observe: options.Observe, compress: !options.NoCompression, memory: options.Memory, reader: r, torn: r.tail.TornBytes > 0,
		wantBlock: func() {},
		appender:  appender{disk: d, dir: dir, segmentSize: int64(options.SegmentSize), segment: e.last, size: r.tail.Offset, filled: e.size, marked: e.mark != nil},
	}
	s.Manager = archive.NewManager(r.Files, s.closeSegment, r.forgetPayloads)
	s.memory.Track(memory.LogCache, r.cacheSize)
	if err := s.resyncTail(e); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// write makes a block durable, and sets b's location. Readers do not see it yet.
func (s *Store) write(b *syncedBlock, data []byte) error {
	a := &s.appender
	if a.segment.FirstIndex <= s.closeAfter.Load() {
		a.closeSegment()
	}
	began := time.Now()
	if err := a.append(&b.Block, data); err != nil {
		return fmt.Errorf("commit block %d to the log: %w", b.Index, err)
	}
	s.recordStats(CommitStats{Records: int(b.Count), Bytes: len(data), Sync: time.Since(began)})
	if b.Count == 0 { // the log has fallen idle
		if err := a.idle(); err != nil {
			return fmt.Errorf("close the log's last segment: %w", err)
		}
	}
	return nil
}

func (s *Store) recordStats(stats CommitStats) {
	if s.written.Add(int64(stats.Bytes)); s.observe != nil {
		s.observe(stats)
	}
}

// closeSegment makes the next block start a new segment, and waits until all blocks committed so far are in closed segments. In a
// cluster it times out, since there may be no majority to commit the next block.
func (s *Store) closeSegment(ctx context.Context) error {
	s.closeAfter.Store(s.reader.End().Block)
	s.wantBlock()
	if s.reader.vote != (Vote{}) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, commitTimeout)
		defer cancel()
	}
	if err := s.reader.commits.WaitUntil(ctx, func() bool { return !s.WantsBlock() }); err != nil {
		return fmt.Errorf("waiting for the log's next commit: %w", err)
	}
	return nil
}

// WantsBlock reports whether maintenance is waiting for one more block to be committed. An empty block will do.
func (s *Store) WantsBlock() bool {
	v := s.reader.Current()
	return len(v.Segments) > 0 && v.Segments[len(v.Segments)-1].FirstIndex <= s.closeAfter.Load()
}

// Written returns the bytes of all blocks written since it was opened.
func (s *Store) Written() int64 { return s.written.Load() }

// Reader returns the reader of this log, which sees each block once it is committed.
func (s *Store) Reader() *Reader { return s.reader }

// Close releases the files and the lock.
func (s *Store) Close() error { return errors.Join(s.appender.close(), s.reader.release()) }

// Repair runs [salvage.Repair] on one of the files of [logdir.Files.Copy]. Call [Reader.RecheckDamage] afterwards.
func (s *Store) Repair(ctx context.Context, name string, from logdir.Copy, rules salvage.RepairRules) (salvage.RepairResult, error) {
	return salvage.Repair(ctx, s.reader.Record, s.reader.Files, s.Manager, name, from, rules)
}

// MarkCleanStop durably records how far the log is committed. Nothing may be written afterwards. It first removes the leftovers of
// interrupted work, so that verification reads every file that stays.
func (s *Store) MarkCleanStop() error {
	if s.torn {
		return errTornTail
	}
	if err := s.appender.reset(); err != nil {
		return err
	}
	if err := s.RemoveLeftovers(); err != nil {
		return err
	}
	s.appender.marked = true
	return s.reader.WriteCleanStop(s.reader.End())
}
