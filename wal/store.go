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
	// Intercept, if set, is called before each file operation, possibly from
	// several goroutines. It may block, and its error counts as the
	// operation's. op is one of mkdir, list, open, read, create, write, rewrite, sync,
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

// commitTimeout is how long an Upkeep waits for a cluster to commit a block.
const commitTimeout = 10 * time.Second

var errTornTail = errors.New("the log has a torn tail that has not been cut")

// Store is a log's files, locked for writing. Blocks reach it through a [Writer]
// or, in a cluster, a [Replica].
type Store struct {
	*archive.Manager

	disk     datadir.FS
	observe  func(CommitStats)
	compress bool
	memory   *memory.Budget
	reader   *Reader
	torn     bool // set by open, cleared by CutTornTail

	written atomic.Int64
	// No segment that has the block closeAfter gets another. wantBlock asks for one.
	closeAfter atomic.Uint64
	wantBlock  func()

	// Whoever writes blocks owns this.
	appender appender
}

// syncedBlock is a block that is synced.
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
		appender:  appender{disk: d, dir: dir, segmentSize: int64(options.SegmentSize), segment: e.last, size: r.tail.Offset, marked: e.mark != nil},
	}
	s.Manager = archive.NewManager(r.Files, s.closeSegment, r.forgetPayloads)
	s.memory.Track(memory.LogCache, func() int { return r.blockIndexes.size() + r.blocks.size() + r.chunks.size() })
	if err := s.resyncTail(e); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// write makes a block durable, and gives b its place. Readers do not see it yet.
func (s *Store) write(b *syncedBlock, data []byte) error {
	a := &s.appender
	if a.segment.FirstIndex <= s.closeAfter.Load() {
		if err := a.closeSegment(); err != nil {
			return fmt.Errorf("close the log's last segment: %w", err)
		}
	}
	began := time.Now()
	if err := a.append(&b.Block, data); err != nil {
		return fmt.Errorf("commit block %d to the log: %w", b.Index, err)
	}
	s.recordStats(CommitStats{Records: int(b.Count), Bytes: len(data), Sync: time.Since(began)})
	if b.Count == 0 { // the log has fallen idle
		if err := a.releaseBuffers(); err != nil {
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

// closeSegment has the next block begin a segment, and waits until all that is
// committed now lies in closed ones. In a cluster it gives up in the end, since
// there may be no majority to commit that block.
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

// WantsBlock reports whether an [Upkeep] needs one more block to be committed, be it empty.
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

// Repair replaces what is damaged in one of the files of [Reader.Copy] with what another copy of the log has,
// in whichever files. It is not for snapshots. Call [Reader.RecheckDamage] afterwards.
//
// Records must fit the chain, and payloads the hashes in their records. Nothing that is listed as erased comes
// back. Payloads that the copy lacks stay damaged, and if it can mend nothing the error is [ErrNoSoundCopy].
//
// The new file is made without an [Upkeep], so a slow copy holds nothing up. It then takes the place
// of the old one as an archive file does, and a crash leaves one or the other.
func (s *Store) Repair(ctx context.Context, name string, from logdir.Copy, rules salvage.RepairRules) (salvage.RepairResult, error) {
	return salvage.Repair(ctx, s.reader, s.reader.Files, s.Manager, name, from, rules)
}

// MarkCleanStop notes beside the segments how far the log is committed. It first removes
// what interrupted work has left, so that verification reads every file that stays.
func (s *Store) MarkCleanStop() error {
	if s.torn {
		return errTornTail
	}
	if err := s.RemoveLeftovers(); err != nil {
		return err
	}
	s.appender.marked = true
	return s.reader.WriteCleanStop(s.reader.End())
}
