package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Archive merges the oldest closed segments into one archive file, and returns
// how many bytes they had: 0 if there are none.
func (mt *Maintenance) Archive(ctx context.Context) (bytes int64, err error) {
	err = mt.eachRun(mt.files.Current().ClosedSegments(), func(seg *logdir.Segment) (bool, error) { return seg.Kind == format.KindWritten, nil }, func(run []*logdir.Segment) error {
		if bytes, err = sizeOf(run); err == nil {
			err = mt.rewrite(ctx, run, func(*format.Item) {})
		}
		return cmp.Or(err, logdir.ErrStop)
	})
	if errors.Is(err, logdir.ErrStop) {
		return bytes, nil
	}
	return 0, err
}

// rewrite replaces closed neighbours with one archive file. edit sees each record first.
func (mt *Maintenance) rewrite(ctx context.Context, old []*logdir.Segment, edit func(*format.Item)) error {
	return mt.change(func() error {
		segments := mt.files.Current().Segments
		next := segments[slices.Index(segments, old[0])+len(old)]
		seg, err := mt.write(ctx, format.KindMerged, old[0].FirstIndex, next.FirstIndex-1, func(m *format.Merger) error {
			check := logdir.Checker{SkipDamagedChunks: true}
			v := &logdir.Version{Segments: append(slices.Clip(old), next)}
			err := mt.files.Walk(ctx, v, logdir.FirstBlockOf(old[0].FirstIndex, 0), next.FirstIndex-1, func(c *logdir.Cursor, b *logdir.Block) error {
				return CopyBlocks(m, &check, c, b, logdir.MaxBlock, edit)
			})
			if err == nil && m.End.Block != next.FirstIndex-1 {
				err = format.DamageAt(next.Path, 0, "the segment before this one already holds block %d", next.FirstIndex)
			}
			return err
		})
		if err != nil {
			return err
		}
		return mt.files.Install(old, func(v *logdir.Version) { v.Segments = replaceRun(v.Segments, old, seg) })
	})
}

// rewriteRelics replaces neighbours among the relic files with one, which has the records that keep approves and has edited.
func (mt *Maintenance) rewriteRelics(ctx context.Context, old []*logdir.Segment, keep func(*format.Item) bool) error {
	return mt.change(func() error {
		seg, err := mt.collectRelics(ctx, old, old[0].Name.First, old[len(old)-1].Name.Last, func(*logdir.Block) bool { return true }, keep)
		if err != nil {
			return err
		}
		return mt.replaceRelics(old, seg)
	})
}

// replaceRelics puts a file, if that is not nil, in the place of old ones. The horizon lets go of those first.
func (mt *Maintenance) replaceRelics(old []*logdir.Segment, successor *logdir.Segment) error {
	v := mt.files.Current()
	relics := replaceRun(v.Relics, old, successor)
	return mt.installLogStart(logdir.WithRelics(v.Start, relics), old, func(v *logdir.Version) { v.Relics = relics })
}

// installLogStart is install with a new horizon, which is written first.
func (mt *Maintenance) installLogStart(h format.LogStart, old []*logdir.Segment, change func(*logdir.Version)) error {
	if err := mt.acquirePermit(); err != nil {
		return err
	}
	if err := mt.files.WriteLogStart(h); err != nil {
		return err
	}
	return mt.files.Install(old, func(v *logdir.Version) { v.Start = h; change(v) })
}

// collectRelics writes a relic file of the records that keep approves, from the blocks that may have some.
func (mt *Maintenance) collectRelics(ctx context.Context, from []*logdir.Segment, first, last uint64, mayHave func(*logdir.Block) bool, keep func(*format.Item) bool) (*logdir.Segment, error) {
	return mt.write(ctx, format.KindRelics, first, last, func(m *format.Merger) error {
		check := logdir.Checker{SkipDamagedChunks: true}
		for _, seg := range from {
			err := mt.files.WalkFile(ctx, seg, func(c *logdir.Cursor, b *logdir.Block) error {
				if !mayHave(b) {
					return nil
				}
				return check.Check(c, b, func(it *format.Item) error {
					if !keep(it) {
						return nil
					}
					return m.AddRelic(b.LogID, b.Timeline, it)
				}, nil)
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// replaceRun returns a copy of all in which a run has given way to its successor, if that is not nil.
func replaceRun(all, run []*logdir.Segment, successor *logdir.Segment) []*logdir.Segment {
	i := slices.Index(all, run[0])
	if successor == nil {
		return slices.Concat(all[:i], all[i+len(run):])
	}
	return slices.Concat(all[:i], []*logdir.Segment{successor}, all[i+len(run):])
}

// eachRun divides the chosen files into runs of neighbours, each ended by the file that takes it to the file size.
func (mt *Maintenance) eachRun(files []*logdir.Segment, chosen func(*logdir.Segment) (bool, error), visit func(run []*logdir.Segment) error) error {
	var run []*logdir.Segment
	var total int64
	for i, seg := range files {
		take, err := chosen(seg)
		if err != nil {
			return err
		}
		if take {
			size, err := seg.Size()
			if err != nil {
				return err
			}
			run, total = append(run, seg), total+size
		}
		if len(run) > 0 && (!take || total >= mt.fileSize() || i == len(files)-1) {
			if err := visit(run); err != nil {
				return err
			}
			run, total = nil, 0
		}
	}
	return nil
}

func sizeOf(files []*logdir.Segment) (total int64, _ error) {
	for _, seg := range files {
		size, err := seg.Size()
		if err != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

// containsRecord reports whether a file has a record that test approves, in the blocks that may have one.
func (mt *Maintenance) containsRecord(ctx context.Context, seg *logdir.Segment, mayHave func(*logdir.Block) bool, test func(number uint64, payloadStored bool) bool) (bool, error) {
	err := mt.files.EachContents(ctx, seg, mayHave, func(held *logdir.DecodedBlock) error {
		for i := range held.Slots {
			if it := held.Item(i); test(it.Number, it.HasStoredPayload()) {
				return logdir.ErrStop
			}
		}
		return nil
	})
	if errors.Is(err, logdir.ErrStop) {
		return true, nil
	}
	return false, err
}

// ReplaceFile replaces one closed file with a new one that fill writes. first and last
// are the records that a relic file covers, and for any other file the blocks.
func (mt *Maintenance) ReplaceFile(ctx context.Context, file *logdir.Segment, first, last uint64, fill func(*format.Merger) error) error {
	return mt.change(func() error {
		old, kind := []*logdir.Segment{file}, byte(format.KindMerged)
		if file.Kind == format.KindRelics {
			kind = format.KindRelics
		}
		seg, err := mt.write(ctx, kind, first, last, fill)
		switch {
		case err != nil:
			return err
		case kind == format.KindRelics:
			return mt.replaceRelics(old, seg)
		}
		return mt.files.Install(old, func(v *logdir.Version) { v.Segments = replaceRun(v.Segments, old, seg) })
	})
}

// closedBetween returns the closed segments that hold the records from first to last.
func (mt *Maintenance) closedBetween(first, last uint64) (files []*logdir.Segment, _ error) {
	v := mt.files.Current()
	extents, err := mt.files.ExtentsUpTo(v, last)
	for _, e := range extents {
		if e.Next != nil && e.Last >= first && e.First <= last {
			files = append(files, e.Files...)
		}
	}
	return files, err
}
