package logdir

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

// Segment is one file of blocks: as it was written, in the archive, or of relics.
type Segment struct {
	Kind       byte
	FirstIndex uint64 // the index of its first block
	Path       string
	// Name is zero for a segment as it was written.
	Name RangeName
	// firstBlock is where its first block begins, once a search has read that.
	firstBlock atomic.Pointer[BlockSummary]
	// Retired is set once the latest view is without it, and before it is removed.
	Retired atomic.Bool
	// suspect is set by a read that meets damage other than to a payload. A scrub settles it.
	suspect atomic.Bool
	// NoPayloads says that it is known to store no payload. The holder of an Upkeep owns it.
	NoPayloads bool
	// Usage is what was last worked out of it, if anything.
	Usage atomic.Pointer[usage]
}

func NewSegment(dir string, first uint64) *Segment {
	return &Segment{Kind: format.KindWritten, FirstIndex: first, Path: filepath.Join(dir, numberName(first))}
}

func NewMergedSegment(dir string, kind byte, n RangeName) *Segment {
	return &Segment{Kind: kind, FirstIndex: n.FirstBlock(kind).Block, Name: n, Path: filepath.Join(MergedDir(dir, kind), n.String())}
}

// blockKind differs from the file's own kind in a relic file that is a link.
func (s *Segment) blockKind() byte { return s.Name.FirstBlock(s.Kind).Kind }

func (s *Segment) Size() (int64, error) {
	info, err := os.Stat(s.Path)
	if err != nil {
		return 0, s.explainOpenError(err)
	}
	return info.Size(), nil
}

func (s *Segment) explainOpenError(err error) error {
	if s.Retired.Load() {
		return ErrReplaced
	}
	if errors.Is(err, fs.ErrNotExist) {
		s.suspect.Store(true)
		return format.DamageAt(s.Path, 0, "the segment is missing")
	}
	return err
}

// WriteEmptySegment writes a segment with one empty block after end, and returns that block's end.
// A log that was assembled from archive files needs one, since its last file must be a segment.
func (f *Files) WriteEmptySegment(timeline uint32, end format.Position, lastTime int64) (format.Position, error) {
	h := format.EmptyBlock(f.LogID, timeline, end, lastTime)
	return h.End(), f.FS.Write(NewSegment(f.Path, h.Index).Path, datadir.Bytes(format.AppendFramed(nil, h.AppendTo(nil))))
}

// List returns a view of the files that count, without its end. It leaves
// out what a crash has left of files that were replaced or dropped.
func (f *Files) List() (_ *Version, err error) {
	v, dir := &Version{}, f.Path
	if v.Start, err = ReadLogStart(dir); err != nil {
		return nil, err
	}
	gone := v.Start.Removed
	if v.Relics, err = ListMerged(dir, format.KindRelics, func(n RangeName) bool { return n.Last <= gone.Record }); err != nil {
		return nil, err
	}
	if err := v.findRelics(dir); err != nil {
		return nil, err
	}
	archived, err := ListMerged(dir, format.KindMerged, func(n RangeName) bool { return n.Last > gone.Block })
	if err != nil {
		return nil, err
	}
	written, err := listSegments(f.FS, dir)
	if err != nil {
		return nil, err
	}
	covered := gone.Block
	for _, seg := range written {
		for len(archived) > 0 && archived[0].FirstIndex <= seg.FirstIndex {
			v.Segments, covered, archived = append(v.Segments, archived[0]), archived[0].Name.Last, archived[1:]
		}
		if seg.FirstIndex > covered {
			v.Segments = append(v.Segments, seg)
		}
	}
	v.Segments = append(v.Segments, archived...)
	switch n := len(v.Segments); {
	case n == 0:
	case v.Segments[0].FirstIndex != gone.Block+1:
		return nil, format.DamageAt(NewSegment(dir, gone.Block+1).Path, 0, "the first segment is missing")
	case v.Segments[n-1].Kind != format.KindWritten:
		return nil, format.DamageAt(NewSegment(dir, v.Segments[n-1].Name.Last+1).Path, 0, "the segment that follows the archive is missing")
	}
	return v, nil
}

// ListMerged returns the wanted files of a kind in order, and of those that overlap the latest.
func ListMerged(dir string, kind byte, wanted func(RangeName) bool) ([]*Segment, error) {
	names, err := datadir.Names(MergedDir(dir, kind))
	var found []RangeName
	for _, name := range names {
		if n, ok := ParseRangeName(name); ok && wanted(n) {
			found = append(found, n)
		}
	}
	// A file comes before those that it has replaced, since it covers them whole.
	slices.SortFunc(found, func(a, b RangeName) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Generation, a.Generation))
	})
	var segments []*Segment
	var covered uint64
	for _, n := range found {
		if n.First > covered {
			segments, covered = append(segments, NewMergedSegment(dir, kind, n)), n.Last
		}
	}
	return segments, err
}

// listSegments returns the segments that have not been archived, in order. It reads only names.
func listSegments(d datadir.FS, dir string) ([]*Segment, error) {
	if err := d.Intercept("list", dir); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var segments []*Segment
	for _, entry := range entries {
		name := entry.Name()
		if len(name) < segmentNameLength {
			continue
		}
		first, ok := ParseNumberName(name[:segmentNameLength])
		if !ok {
			continue
		}
		switch name[segmentNameLength:] {
		case "":
			segments = append(segments, NewSegment(dir, first))
		case ".START", ".END":
			// tidwall/wal would take this for an unfinished truncation, and delete segments.
			return nil, format.DamageAt(filepath.Join(dir, name), 0, "this file does not belong in the log")
		}
	}
	return segments, nil
}

// findRelics checks that the version's relic files cover the ranges that its log start requires. One file may have replaced several.
func (v *Version) findRelics(dir string) error {
	for first, last := range v.Start.RelicRanges() {
		if v.relicIndex(first, last) < 0 {
			return format.DamageAt(MergedDir(dir, format.KindRelics), 0, "the relic file for records %d to %d is missing", first, last)
		}
	}
	return nil
}
