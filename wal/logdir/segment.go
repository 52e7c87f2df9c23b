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

// Segment is one file of blocks: a segment as it was written, an archive file or a relic file.
type Segment struct {
	Kind       byte
	FirstIndex uint64 // the index of its first block
	Path       string
	// Name is zero for a segment as it was written.
	Name RangeName
	// firstBlock caches the result of [Files.FirstBlock].
	firstBlock atomic.Pointer[BlockSummary]
	// Retired is set after the file has left the current version, and before it is removed.
	Retired atomic.Bool
	// suspect is set by a read that finds damage outside the payloads. A scrub confirms or clears it.
	suspect atomic.Bool
	// NoPayloads says that the file is known to store no payload. The maintenance lock guards it.
	NoPayloads bool
	// Usage caches the result of [Files.FileUsage].
	Usage atomic.Pointer[Usage]
}

// NewSegment describes the segment that starts with the given block.
func NewSegment(dir string, first uint64) *Segment {
	return &Segment{Kind: format.KindWritten, FirstIndex: first, Path: filepath.Join(dir, numberName(first))}
}

// NewMergedSegment describes an archive or relic file.
func NewMergedSegment(dir string, kind byte, n RangeName) *Segment {
	return &Segment{Kind: kind, FirstIndex: n.FirstBlock(kind).Block, Name: n, Path: filepath.Join(MergedDir(dir, kind), n.String())}
}

// blockKind is the kind of the file's blocks. It differs from Kind in a relic file that is a hard link.
func (s *Segment) blockKind() byte { return s.Name.FirstBlock(s.Kind).Kind }

// Size returns the file's size on disk.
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

// List reads the directory and returns a version of the log's files, without its end. It ignores superseded files that a crash has
// left behind.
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

// ListMerged returns the wanted archive or relic files in order. Of overlapping files, it returns the newest.
func ListMerged(dir string, kind byte, wanted func(RangeName) bool) ([]*Segment, error) {
	names, err := datadir.Names(MergedDir(dir, kind))
	var found []RangeName
	for _, name := range names {
		if n, ok := ParseRangeName(name); ok && wanted(n) {
			found = append(found, n)
		}
	}
	// A file covers the whole of the files that it supersedes, so it sorts before them.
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
