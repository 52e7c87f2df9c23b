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
)

// commitPatience is how long an Upkeep waits for a cluster to commit a block.
const commitPatience = 10 * time.Second

var errTornTail = errors.New("the log has a torn tail that has not been cut")

// Store is a log's files, locked for writing. Blocks reach it through a [Writer]
// or, in a cluster, a [Replica].
type Store struct {
	disk     datadir.FS
	observe  func(CommitStats)
	compress bool
	memory   *memory.Budget
	lock     *dirLock
	reader   *Reader
	torn     bool // set by open, cleared by CutTornTail

	written atomic.Int64
	// No segment that has the block closeAfter gets another. wantBlock asks for one.
	closeAfter atomic.Uint64
	wantBlock  func()

	// The holder of an Upkeep owns these. tidy says that the directory has no
	// file that the view lacks.
	tidy       bool
	generation uint64

	// Whoever writes blocks owns this.
	appender appender
}

// written is a block that is synced.
type written struct {
	block
	lastTime int64 // of the last record in or before it
}

// openStore locks the log in dir, creating the directory if need be. It checks
// the end of the log and syncs it, and changes no byte in it.
func openStore(dir string, options Options) (*Store, error) {
	d := datadir.FS(options.Intercept)
	if err := d.MakeDir(dir); err != nil {
		return nil, fmt.Errorf("create the log: %w", err)
	}
	lock, err := lockDir(dir, lockToWrite)
	if err != nil {
		return nil, err
	}
	r, e, err := openReader(dir, d, options.Memory)
	if err != nil {
		lock.Close()
		return nil, err
	}
	if r.End().Block == 0 {
		rand.Read(r.id[:])
	}
	if options.SegmentSize <= 0 {
		options.SegmentSize = defaultSegmentSize
	}
	s := &Store{
		disk: d, observe: options.Observe, compress: !options.NoCompression, memory: options.Memory, lock: lock, reader: r, torn: r.tail.TornBytes > 0,
		wantBlock: func() {},
		appender:  appender{disk: d, dir: dir, segmentSize: int64(options.SegmentSize), segment: e.last, size: r.tail.Offset, marked: e.mark != nil},
	}
	s.memory.Track(memory.LogCache, func() int { return r.directories.size() + r.blocks.size() + r.chunks.size() })
	if err := s.settle(e); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

// write makes a block durable, and gives b its place. Readers do not see it yet.
func (s *Store) write(b *written, data []byte) error {
	a := &s.appender
	if a.segment.first <= s.closeAfter.Load() {
		if err := a.closeSegment(); err != nil {
			return fmt.Errorf("close the log's last segment: %w", err)
		}
	}
	began := time.Now()
	if err := a.append(&b.block, data); err != nil {
		return fmt.Errorf("commit block %d to the log: %w", b.index, err)
	}
	s.wrote(CommitStats{Records: int(b.count), Bytes: len(data), Sync: time.Since(began)})
	if b.count == 0 { // the log has fallen idle
		if err := a.shrink(); err != nil {
			return fmt.Errorf("close the log's last segment: %w", err)
		}
	}
	return nil
}

func (s *Store) wrote(stats CommitStats) {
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
		ctx, cancel = context.WithTimeout(ctx, commitPatience)
		defer cancel()
	}
	if err := s.reader.commits.WaitUntil(ctx, func() bool { return !s.WantsBlock() }); err != nil {
		return fmt.Errorf("waiting for the log's next commit: %w", err)
	}
	return nil
}

// WantsBlock reports whether an [Upkeep] needs one more block to be committed, be it empty.
func (s *Store) WantsBlock() bool {
	v := s.reader.view()
	return len(v.segments) > 0 && v.segments[len(v.segments)-1].first <= s.closeAfter.Load()
}

// Written returns the bytes of all blocks written since it was opened.
func (s *Store) Written() int64 { return s.written.Load() }

// Reader returns the reader of this log, which sees each block once it is committed.
func (s *Store) Reader() *Reader { return s.reader }

func (s *Store) close() error {
	s.reader.release()
	return errors.Join(s.appender.close(), s.lock.Close())
}
