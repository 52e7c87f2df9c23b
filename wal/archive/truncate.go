package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Truncate removes what retention no longer keeps: the records up to kept.Base, except the given records, and the payloads up to
// kept.Payloads, except the given payloads, which must be a subset of those records. The snapshot of kept.Base must exist. Earlier
// snapshots are removed.
func (mt *Maintenance) Truncate(ctx context.Context, kept format.Kept, records, payloads logdir.RecordSet) error {
	if err := mt.advanceLogStart(kept); err != nil {
		return err
	}
	if err := mt.removeSnapshots(func(s logdir.Snapshot) bool { return s.Record < kept.Base }); err != nil {
		return err
	}
	t := truncation{Maintenance: mt, Kept: kept, records: records, payloads: payloads}
	// The steps that free space without needing any come first.
	steps := []func(context.Context) error{t.dropRelics, t.closeLast, t.dropSegments, t.compactRelics, t.compactSegments}
	if mt.WholeFilesOnly {
		steps = []func(context.Context) error{t.dropRelics, t.dropSegments, t.compactRelics}
	}
	defer mt.manager.forgetPayloads(kept.Payloads)
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (mt *Maintenance) advanceLogStart(kept format.Kept) error {
	v := mt.files.Current()
	h := v.Start
	switch {
	case kept == h.Kept:
		return nil
	case kept.Base < h.Base || kept.Payloads < max(h.Payloads, kept.Base) || kept.Payloads > v.End.Record:
		return fmt.Errorf("a log that keeps %+v and ends at record %d cannot be truncated to %+v", h.Kept, v.End.Record, kept)
	case kept.Base > 0:
		if _, err := os.Stat(mt.files.SnapshotAt(kept.Base).Path); err != nil {
			return err
		}
	}
	h.Kept, h.LogID = kept, mt.files.LogID
	return mt.change(func() error { return mt.installLogStart(h, nil, func(*logdir.Version) {}) })
}

type truncation struct {
	*Maintenance
	format.Kept
	records, payloads logdir.RecordSet
}

func (t *truncation) isDroppable(number uint64, payloadStored bool) bool {
	return payloadStored && number <= t.Payloads && !t.payloads.Contains(number)
}

func (t *truncation) dropPayload(it *format.Item) {
	if t.isDroppable(it.Number, it.HasStoredPayload()) {
		it.Gone = format.CodecDropped
	}
}

func (t *truncation) closeLast(ctx context.Context) error {
	return t.closeUpTo(ctx, t.Payloads)
}

func (t *truncation) dropRelics(context.Context) error {
	return t.eachRun(t.files.Current().Relics,
		func(seg *logdir.Segment) (bool, error) {
			return !logdir.AnyBetween(t.records, seg.Name.First, seg.Name.Last), nil
		},
		func(run []*logdir.Segment) error { return t.change(func() error { return t.replaceRelics(run, nil) }) })
}

// dropSegments removes the files that end at or before the base, about FileSize bytes at a time.
func (t *truncation) dropSegments(ctx context.Context) error {
	extents, err := t.files.ExtentsUpTo(t.files.Current(), t.Base)
	extents = slices.DeleteFunc(extents, func(e logdir.Extent) bool { return e.Next == nil || e.Last > t.Base || t.Base == 0 })
	for err == nil && len(extents) > 0 {
		var d dropStep
		if d, err = t.nextDropStep(ctx, extents); err == nil {
			err = t.change(func() error { return t.drop(ctx, d) })
		}
		if d.link && cannotLink(err) {
			t.Link, err = false, nil
			continue
		}
		extents = extents[len(d.extents):]
	}
	return err
}

// linksPerStep lets many files share the syncs of one step.
const linksPerStep = 256

// A dropStep is one step of dropSegments. needed are its extents that contain needed records: either all are linked, or all are
// copied from.
type dropStep struct {
	extents, needed []logdir.Extent
	link            bool
}

func (t *truncation) nextDropStep(ctx context.Context, extents []logdir.Extent) (d dropStep, _ error) {
	var size int64
	for _, e := range extents {
		cost := e.Size
		if logdir.AnyBetween(t.records, e.First, e.Last) {
			link := t.Link
			if link {
				u, err := t.files.ExtentUsage(ctx, &e, t.records, t.payloads)
				if link = u.MostlyNeeded(); err != nil {
					return d, err
				}
			}
			if len(d.needed) > 0 && link != d.link {
				break
			}
			if d.needed, d.link = append(d.needed, e), link; link {
				cost = t.fileSize() / linksPerStep
			}
		}
		if d.extents, size = append(d.extents, e), size+cost; size >= t.fileSize() {
			break
		}
	}
	return d, nil
}

// drop moves the needed records of the first extents into relic files, and removes the extents. The new files become part of the
// log when the log start passes them.
func (t *truncation) drop(ctx context.Context, d dropStep) error {
	old, v := filesOf(d.extents), t.files.Current()
	next, err := t.files.BlockAt(v, logdir.FirstBlockOf(d.extents[len(d.extents)-1].Next.FirstIndex, len(old)))
	if err != nil {
		return err
	}
	added, err := t.preserveRelics(ctx, d)
	if err != nil {
		return err
	}
	relics := slices.Concat(v.Relics, added)
	h := logdir.WithRelics(v.Start, relics)
	h.Removed = next.Start()
	return t.installLogStart(h, old, func(v *logdir.Version) { v.Relics, v.Segments = relics, replaceRun(v.Segments, old, nil) })
}

func (t *truncation) preserveRelics(ctx context.Context, d dropStep) ([]*logdir.Segment, error) {
	if len(d.needed) == 0 {
		return nil, nil
	}
	if d.link {
		return t.link(d.needed)
	}
	mayHave := func(b *logdir.Block) bool { return logdir.AnyBetween(t.records, b.First, b.End().Record) }
	seg, err := t.write(ctx, format.KindRelics, d.extents[0].First, d.extents[len(d.extents)-1].Last, t.relicsFrom(ctx, filesOf(d.needed), mayHave, t.dropPayload, t.records.Contains))
	if seg == nil {
		return nil, err
	}
	return []*logdir.Segment{seg}, err
}

func filesOf(extents []logdir.Extent) (files []*logdir.Segment) {
	for _, e := range extents {
		files = append(files, e.Files...)
	}
	return files
}

// compactRelics rewrites the relic files that contain anything droppable, or with CompactLazily, enough of it.
func (t *truncation) compactRelics(ctx context.Context) error {
	return t.compact(ctx, t.files.Current().Relics, func(seg *logdir.Segment) (bool, error) {
		if t.CompactLazily {
			u, err := t.files.FileUsage(ctx, seg, seg.Name.First, seg.Name.Last, t.records, t.payloads)
			return u.WorthRewriting(), err
		}
		return t.containsRecord(ctx, seg, logdir.AllBlocks, func(number uint64, payloadStored bool) bool {
			return !t.records.Contains(number) || t.isDroppable(number, payloadStored)
		})
	})
}

// compactSegments rewrites the files that contain droppable payloads.
func (t *truncation) compactSegments(ctx context.Context) error {
	files, err := t.closedBetween(1, t.Payloads)
	if err != nil {
		return err
	}
	return t.compact(ctx, files, func(seg *logdir.Segment) (bool, error) {
		if seg.NoPayloads {
			return false, nil
		}
		noPayloads := true
		stale, err := t.containsRecord(ctx, seg, func(b *logdir.Block) bool {
			noPayloads = noPayloads && b.ChunksSize == 0
			return b.ChunksSize > 0 && b.First <= t.Payloads
		}, t.isDroppable)
		seg.NoPayloads = noPayloads && err == nil
		return stale, err
	})
}

// compact rewrites the stale files, and merges small files with their neighbours. Otherwise a quiet log would gain a file at each
// truncation.
func (t *truncation) compact(ctx context.Context, files []*logdir.Segment, isStale func(*logdir.Segment) (bool, error)) error {
	stale := map[*logdir.Segment]bool{}
	return t.eachRun(files, func(seg *logdir.Segment) (bool, error) {
		size, err := seg.Size()
		if err != nil {
			return false, err
		}
		stale[seg], err = isStale(seg)
		return stale[seg] || size < t.fileSize()/16, err
	}, func(run []*logdir.Segment) error {
		if len(run) == 1 && !stale[run[0]] {
			return nil
		}
		return t.rewrite(ctx, run, t.dropPayload, t.records.Contains)
	})
}

// link durably hard-links the extents' files as relic files. They become part of the log when the log start passes them.
func (mt *Maintenance) link(extents []logdir.Extent) (relics []*logdir.Segment, _ error) {
	dir := logdir.MergedDir(mt.files.Path, format.KindRelics)
	if err := mt.files.FS.MakeDir(dir); err != nil {
		return nil, err
	}
	for _, e := range extents {
		old := e.Files[0]
		mt.manager.generation++
		seg := logdir.NewMergedSegment(mt.files.Path, format.KindRelics, logdir.RangeName{First: e.First, Last: e.Last, Generation: mt.manager.generation, Origin: logdir.Origin{Kind: old.Kind, Block: old.FirstIndex}})
		if err := mt.files.FS.Do("link", seg.Path, func() error { return os.Link(old.Path, seg.Path) }); err != nil {
			return nil, err
		}
		seg.Usage.Store(old.Usage.Load())
		relics = append(relics, seg)
	}
	return relics, mt.files.FS.SyncDir(dir)
}

// cannotLink reports whether an error says that the file system has no hard links.
func cannotLink(err error) bool {
	_, ofLink := errors.AsType[*os.LinkError](err)
	return ofLink && (errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission))
}
