package wal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Branch copies r up to the record until into a new log in dir, and returns the new log's end. dir must not exist, and until must
// end a command. The new log continues on a new timeline, and has the snapshots and erasures that concern its records. After an
// error, dir has no usable log: remove it.
func Branch(ctx context.Context, r *Reader, dir string, until uint64) (Position, error) {
	if err := r.LockMaintenance(ctx); err != nil {
		return Position{}, err
	}
	defer r.UnlockMaintenance()
	if kept := r.Kept(); until < kept.Payloads {
		return Position{}, fmt.Errorf("the messages queued at record %d are %w: the earliest whole state is at record %d", until, ErrNotKept, kept.Payloads)
	}
	v := r.Current()
	f := branch{from: r, to: logdir.New(dir, r.LogID, nil), until: until, end: v.Start.Removed, lastTime: v.Start.Time}
	defer f.to.Close()
	whole := 0 // how many segments precede the one with that record
	if until == 0 || until > v.Start.Removed.Record {
		record, err := r.Record(until)
		if err == nil && !record.EndsCommand {
			err = fmt.Errorf("record %d is in the middle of a command", until)
		}
		if err != nil {
			return Position{}, err
		}
		p, err := r.findRecord(v, until)
		if err != nil {
			return Position{}, err
		}
		whole, f.lastTime = p.SegmentIndex, record.Time
	}
	if _, err := os.Lstat(dir); !errors.Is(err, os.ErrNotExist) {
		return Position{}, errors.Join(fmt.Errorf("copy the log to %s: %w", dir, os.ErrExist), err)
	}
	if err := f.copyFiles(ctx, v, whole); err != nil {
		return Position{}, err
	}
	if until > v.Start.Removed.Record {
		if err := f.copyLastSegment(ctx, v, whole); err != nil {
			return Position{}, err
		}
	}
	f.end.Record = until
	return f.to.WriteEmptySegment(format.NewTimeline(), f.end, f.lastTime)
}

type branch struct {
	from  *Reader
	to    *logdir.Files
	until uint64
	// end and lastTime describe the last block that is copied.
	end      Position
	lastTime int64
}

func (f *branch) copyFiles(ctx context.Context, v *logdir.Version, whole int) error {
	if err := f.to.FS.MakeDir(f.to.Path); err != nil {
		return err
	}
	paths, err := f.from.SnapshotPaths(func(s logdir.Snapshot) bool { return s.Record <= f.until })
	if err != nil {
		return err
	}
	paths = append(paths, logdir.PathsOf(v.Relics, v.Segments[:whole])...)
	if v.Start != (format.LogStart{}) {
		paths = append(paths, f.from.PathOf(logdir.LogStartName))
	}
	for _, path := range paths {
		if err := errors.Join(ctx.Err(), f.copyFile(path)); err != nil {
			return err
		}
	}
	// The new log will give the later numbers to other records.
	erased, err := f.from.Erasures()
	if erased = slices.DeleteFunc(erased, func(n uint64) bool { return n > f.until }); err != nil || len(erased) == 0 {
		return err
	}
	return f.to.WriteErasure(erased)
}

func (f *branch) copyFile(path string) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	return f.to.FS.WriteWithDir(f.to.PathOf(f.from.NameOf(path)), datadir.From(from))
}

// copyLastSegment writes the part of a segment up to the last copied record as an archive file.
func (f *branch) copyLastSegment(ctx context.Context, v *logdir.Version, i int) error {
	seg := v.Segments[i]
	name := logdir.RangeName{First: seg.FirstIndex, Last: seg.FirstIndex, Generation: seg.Name.Generation + 1}
	return archive.WriteFile(ctx, f.to, format.KindMerged, name, ctx.Err, func(m *format.Merger) error {
		check := logdir.Checker{SkipDamagedChunks: true}
		err := f.from.Walk(ctx, v, logdir.FirstBlockOf(seg.FirstIndex, i), logdir.MaxBlock, func(c *logdir.Cursor, b *logdir.Block) error {
			if err := archive.CopyBlocks(m, &check, c, b, f.until, func(*format.Item) {}); err != nil || m.End.Record < f.until {
				return err
			}
			return logdir.ErrStop
		})
		if f.end = m.End; err == nil && m.End.Record >= f.until {
			return nil
		}
		return errors.Join(err, format.DamageAt(seg.Path, 0, "record %d is missing", f.until))
	})
}
