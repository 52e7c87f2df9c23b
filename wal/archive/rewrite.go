package archive

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Archive merges the oldest closed segments into one archive file, and reports whether it found any.
func (mt *Maintenance) Archive(ctx context.Context) (found bool, _ error) {
	inFirstRun := func(seg *logdir.Segment) (bool, error) { return !found && seg.Kind == format.KindWritten, nil }
	err := mt.eachRun(mt.files.Current().ClosedSegments(), inFirstRun, func(run []*logdir.Segment) error {
		found = true
		return mt.rewrite(ctx, run, func(*format.Item) {}, everyRecord)
	})
	return found, err
}

// Replace replaces adjacent closed files with one new file that fill writes, or with none if fill adds nothing.
func (mt *Maintenance) Replace(ctx context.Context, old []*logdir.Segment, fill func(*format.Merger) error) error {
	return mt.change(func() error {
		if old[0].Kind == format.KindRelics {
			seg, err := mt.write(ctx, format.KindRelics, old[0].Name.First, old[len(old)-1].Name.Last, fill)
			if err != nil {
				return err
			}
			return mt.replaceRelics(old, seg)
		}
		seg, err := mt.write(ctx, format.KindMerged, old[0].FirstIndex, mt.segmentAfter(old).FirstIndex-1, fill)
		if err != nil {
			return err
		}
		return mt.files.Install(old, func(v *logdir.Version) { v.Segments = replaceRun(v.Segments, old, seg) })
	})
}

func (mt *Maintenance) segmentAfter(run []*logdir.Segment) *logdir.Segment {
	segments := mt.files.Current().Segments
	return segments[slices.Index(segments, run[0])+len(run)]
}

func everyRecord(uint64) bool { return true }

// rewrite replaces adjacent closed segments with one archive file, or adjacent relic files with one that has only the needed
// records. edit may change each record before it is written.
func (mt *Maintenance) rewrite(ctx context.Context, old []*logdir.Segment, edit func(*format.Item), needed func(record uint64) bool) error {
	if err := mt.Yield(); err != nil {
		return err
	}
	if old[0].Kind == format.KindRelics {
		return mt.Replace(ctx, old, mt.relicsFrom(ctx, old, logdir.AllBlocks, edit, needed))
	}
	return mt.Replace(ctx, old, func(m *format.Merger) error {
		next, check := mt.segmentAfter(old), logdir.Checker{SkipDamagedChunks: true}
		v := &logdir.Version{Segments: append(slices.Clip(old), next)}
		err := mt.files.Walk(ctx, v, logdir.FirstBlockOf(old[0].FirstIndex, 0), next.FirstIndex-1, func(c *logdir.Cursor, b *logdir.Block) error {
			return CopyBlocks(m, &check, c, b, logdir.MaxBlock, edit)
		})
		if err == nil && m.End.Block != next.FirstIndex-1 {
			err = format.DamageAt(next.Path, 0, "the segment before this one already contains block %d", next.FirstIndex)
		}
		return err
	})
}

// replaceRelics replaces relic files with a successor, or with none if it is nil. The log start stops requiring them first.
func (mt *Maintenance) replaceRelics(old []*logdir.Segment, successor *logdir.Segment) error {
	v := mt.files.Current()
	relics := replaceRun(v.Relics, old, successor)
	return mt.installLogStart(logdir.WithRelics(v.Start, relics), old, func(v *logdir.Version) { v.Relics = relics })
}

// installLogStart durably writes a new log start, and then installs a version that has it.
func (mt *Maintenance) installLogStart(h format.LogStart, old []*logdir.Segment, change func(*logdir.Version)) error {
	if err := mt.acquirePermit(); err != nil {
		return err
	}
	if err := mt.files.WriteLogStart(h); err != nil {
		return err
	}
	return mt.files.Install(old, func(v *logdir.Version) { v.Start = h; change(v) })
}

// relicsFrom returns a fill function that edits the needed records and adds them as relics. It reads only the blocks that mayHave selects.
func (mt *Maintenance) relicsFrom(ctx context.Context, from []*logdir.Segment, mayHave func(*logdir.Block) bool, edit func(*format.Item), needed func(uint64) bool) func(*format.Merger) error {
	return func(m *format.Merger) error {
		return mt.files.EachItem(ctx, from, mayHave, func(b *logdir.Block, it *format.Item) error {
			if !needed(it.Number) {
				return nil
			}
			edit(it)
			return m.AddRelic(b.LogID, b.Timeline, it)
		})
	}
}

// replaceRun returns a copy of all with a run replaced by its successor, or removed if that is nil.
func replaceRun(all, run []*logdir.Segment, successor *logdir.Segment) []*logdir.Segment {
	i := slices.Index(all, run[0])
	if successor == nil {
		return slices.Concat(all[:i], all[i+len(run):])
	}
	return slices.Concat(all[:i], []*logdir.Segment{successor}, all[i+len(run):])
}

// eachRun groups the chosen files into runs of adjacent files. A run ends once it reaches the target file size.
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

// containsRecord reports whether test is true for any record in a file. It reads only the blocks that mayHave selects.
func (mt *Maintenance) containsRecord(ctx context.Context, seg *logdir.Segment, mayHave func(*logdir.Block) bool, test func(number uint64, payloadStored bool) bool) (bool, error) {
	err := mt.files.EachContents(ctx, seg, mayHave, func(contents *logdir.DecodedBlock) error {
		for i := range contents.Slots {
			if it := contents.Item(i); test(it.Number, it.HasStoredPayload()) {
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

// closedBetween returns the closed segments that contain the records from first to last.
func (mt *Maintenance) closedBetween(first, last uint64) ([]*logdir.Segment, error) {
	extents, err := mt.files.ExtentsUpTo(mt.files.Current(), last)
	extents = slices.DeleteFunc(extents, func(e logdir.Extent) bool { return e.Next == nil || e.Last < first || e.First > last })
	return filesOf(extents), err
}

// WriteFile durably writes an archive or relic file with what fill adds. If fill adds nothing, it writes no file.
func WriteFile(ctx context.Context, files *logdir.Files, kind byte, name logdir.RangeName, pause func() error, fill func(*format.Merger) error) error {
	_, err := writeFile(ctx, files, kind, name, pause, fill, proceed)
	return err
}

// writeFile writes a temporary file, reads it back, calls beforeRename, and only then gives the file its name.
func writeFile(ctx context.Context, files *logdir.Files, kind byte, name logdir.RangeName, pause func() error, fill func(*format.Merger) error, beforeRename func() error) (*logdir.Segment, error) {
	d, dir := files.FS, files.Path
	draft := logdir.NewMergedSegment(dir, kind, name)
	draft.Path = filepath.Join(logdir.MergedDir(dir, kind), draftName)
	if err := d.MakeDir(logdir.MergedDir(dir, kind)); err != nil {
		return nil, err
	}
	var end format.Position
	var carried int
	err := d.WriteTemporary(draft.Path, func(w io.Writer) error {
		m := format.NewMerger(kind, w, pause)
		if err := fill(m); err != nil {
			return err
		}
		err := m.Flush()
		end, carried = m.End, m.DamagedPayloads
		return err
	})
	if err != nil {
		return nil, err
	}
	if end.Block == 0 {
		return nil, d.RemoveUnsynced(draft.Path)
	}
	if kind == format.KindMerged {
		draft.Name.Last = end.Block
	}
	check := logdir.Checker{SkipDamagedChunks: true}
	err = files.WalkFile(ctx, draft, func(c *logdir.Cursor, b *logdir.Block) error {
		return errors.Join(check.Check(c, b, nil, nil), pause())
	})
	files.Retire(draft)
	if err == nil && check.DamagedPayloads != carried {
		err = format.DamageAt(draft.Path, 0, "a payload chunk is not as it was written")
	}
	if err == nil {
		err = beforeRename()
	}
	if err != nil {
		return nil, errors.Join(err, d.RemoveUnsynced(draft.Path))
	}
	seg := logdir.NewMergedSegment(dir, kind, draft.Name)
	if err := d.Rename(draft.Path, seg.Path); err != nil {
		return nil, err
	}
	return seg, nil
}

// write writes the next generation of a file. Once named, it supersedes the files that it covers, so naming needs a permit.
func (mt *Maintenance) write(ctx context.Context, kind byte, first, last uint64, fill func(*format.Merger) error) (*logdir.Segment, error) {
	mt.manager.generation++
	name := logdir.RangeName{First: first, Last: last, Generation: mt.manager.generation}
	return writeFile(ctx, mt.files, kind, name, mt.Pause, func(m *format.Merger) (err error) {
		if mt.Queued != nil {
			if m.Queued, err = mt.Queued(ctx); err != nil {
				return err
			}
		}
		return fill(m)
	}, mt.acquirePermit)
}

// CopyBlocks adds to m the written blocks that b contains, up to the record until. edit may change each record first.
func CopyBlocks(m *format.Merger, check *logdir.Checker, c *logdir.Cursor, b *logdir.Block, until uint64, edit func(*format.Item)) error {
	if err := m.BeginPart(b.Timeline); err != nil {
		return err
	}
	return check.Check(c, b, func(it *format.Item) error {
		if it.Number <= until {
			edit(it)
			m.Add(it)
		}
		return nil
	}, func(h *format.Header) error {
		if h.First > until {
			return nil
		}
		if err := m.EndPart(*h); err != nil || h.End().Record > until || m.End == h.End() {
			return err
		}
		return b.MarkDamaged(format.ErrChainMismatch)
	})
}
