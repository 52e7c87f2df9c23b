package wal

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spoormq/spoor/internal/datadir"
)

// Fork writes a new log in dir, which must not exist, and returns its end. It
// has r's records up to until, which must end a command, and goes on from there
// on a timeline of its own. It has r's snapshots and erasures as far as they
// concern those records. After an error, dir holds no usable log: remove it.
func Fork(ctx context.Context, r *Reader, dir datadir.Part, until uint64) (Position, error) {
	if err := r.takeTurn(ctx); err != nil {
		return Position{}, err
	}
	defer r.turn.Release(1)
	if kept := r.Kept(); until < kept.Payloads {
		return Position{}, fmt.Errorf("the messages queued at record %d are %w: the earliest whole state is at record %d", until, ErrNotKept, kept.Payloads)
	}
	v := r.view()
	f := fork{r: r, dir: dir.String(), until: until, last: header{logID: r.id, span: 1, index: v.horizon.gone.Block, chain: v.horizon.gone.Chain, time: v.horizon.Time}}
	whole := 0 // the segments before the one with that record
	if until == 0 || until > v.horizon.gone.Record {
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
		whole, f.last.time = p.segment, record.Time
	}
	if _, err := os.Lstat(dir.String()); !errors.Is(err, os.ErrNotExist) {
		return Position{}, errors.Join(fmt.Errorf("fork the log into %s: %w", dir, os.ErrExist), err)
	}
	if err := f.copyFiles(ctx, v, whole); err != nil {
		return Position{}, err
	}
	if until > v.horizon.gone.Record {
		if err := f.cut(ctx, v, whole); err != nil {
			return Position{}, err
		}
	}
	return f.branch()
}

type fork struct {
	r     *Reader
	disk  datadir.FS
	dir   string
	until uint64
	// last has the index, the chain and the last time of the last block that is taken over.
	last header
}

func (f *fork) copyFiles(ctx context.Context, v *view, whole int) error {
	if err := f.disk.MakeDir(f.dir); err != nil {
		return err
	}
	snapshots, err := f.r.Snapshots()
	if err != nil {
		return err
	}
	var paths []string
	for _, s := range snapshots {
		if s.Record <= f.until {
			paths = append(paths, s.Path)
		}
	}
	for _, seg := range slices.Concat(v.relics, v.segments[:whole]) {
		paths = append(paths, seg.path)
	}
	if v.horizon != (horizon{}) {
		paths = append(paths, filepath.Join(f.r.dir, horizonName))
	}
	for _, path := range paths {
		if err := errors.Join(ctx.Err(), f.copyFile(path)); err != nil {
			return err
		}
	}
	// The numbers after the cut will be given to other records.
	erased, err := f.r.Erasures()
	if erased = slices.DeleteFunc(erased, func(n uint64) bool { return n > f.until }); err != nil || len(erased) == 0 {
		return err
	}
	return writeErasure(f.disk, f.dir, f.r.id, erased)
}

func (f *fork) copyFile(path string) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	return f.disk.WriteWithDir(filepath.Join(f.dir, f.r.nameOf(path)), datadir.From(from))
}

// cut writes the beginning of the segment with the last record as an archive file.
func (f *fork) cut(ctx context.Context, v *view, i int) error {
	seg := v.segments[i]
	name := rangeName{first: seg.first, last: seg.first, generation: seg.name.generation + 1}
	return f.r.writeMerged(ctx, f.disk, f.dir, kindMerged, name, ctx.Err, func(m *merger) error {
		check := blockCheck{pastDamage: true}
		err := f.r.walk(ctx, v, place{blockStart: blockStart{index: seg.first}, segment: i}, anyBlock, func(c *cursor, b *block) error {
			if err := m.copyBlocks(&check, c, b, f.until, func(*item) {}); err != nil || m.end.Record < f.until {
				return err
			}
			return errEnough
		})
		f.last.index, f.last.chain = m.end.Block, m.end.Chain
		if errors.Is(err, errEnough) {
			return nil
		}
		return errors.Join(err, damaged(seg.path, 0, "record %d is missing", f.until))
	})
}

// branch begins the new timeline with an empty block.
func (f *fork) branch() (Position, error) {
	h := f.last
	h.kind, h.index, h.first, h.previous = kindWritten, h.index+1, f.until+1, h.chain
	h.timeline = newTimeline()
	return h.position(), f.disk.Write(newSegment(f.dir, h.index).path, datadir.Bytes(h.appendTo(binary.AppendUvarint(nil, headerSize))))
}
