package logdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// List reads the directory and returns a version of the log's files, without its end. It reads only their names, and ignores
// superseded files that a crash has left behind.
func (f *Files) List() (*Version, error) {
	start, err := ReadLogStart(f.Path)
	if err == nil {
		err = f.FS.Intercept("list", f.Path)
	}
	if err != nil {
		return nil, err
	}
	names, err := ListNames(f.Path, ".", ArchiveName, RelicsName)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		number, suffix, _ := strings.Cut(name, ".")
		if _, ok := ParseNumberName(number); ok && (suffix == "START" || suffix == "END") {
			// tidwall/wal would take this for an unfinished truncation, and delete segments.
			return nil, format.DamageAt(f.PathOf(name), 0, "this file does not belong in the log")
		}
	}
	v, gone := &Version{Start: start}, start.Removed
	v.Relics = f.Segments(names, func(b *BlockFile) bool { return b.Kind == format.KindRelics && b.Last <= gone.Record })
	v.Segments = f.Segments(names, func(b *BlockFile) bool {
		return b.Kind == format.KindWritten && b.First > gone.Block || b.Kind == format.KindMerged && b.Last > gone.Block
	})
	// One relic file may have replaced several of those that the log start requires.
	for first, last := range start.RelicRanges() {
		if v.relicIndex(first, last) < 0 {
			return nil, format.DamageAt(f.PathOf(RelicsName), 0, "the relic file for records %d to %d is missing", first, last)
		}
	}
	switch n := len(v.Segments); {
	case n == 0:
	case v.Segments[0].FirstIndex != gone.Block+1:
		return nil, format.DamageAt(NewSegment(f.Path, gone.Block+1).Path, 0, "the first segment is missing")
	case v.Segments[n-1].Kind != format.KindWritten:
		return nil, format.DamageAt(NewSegment(f.Path, v.Segments[n-1].Name.Last+1).Path, 0, "the segment that follows the archive is missing")
	}
	return v, nil
}

// Segments describes the files that [SelectFiles] selects.
func (f *Files) Segments(names []string, wanted func(*BlockFile) bool) (segments []*Segment) {
	for _, b := range SelectFiles(names, wanted) {
		if b.Kind == format.KindWritten {
			segments = append(segments, NewSegment(f.Path, b.First))
		} else {
			segments = append(segments, NewMergedSegment(f.Path, b.Kind, b.RangeName))
		}
	}
	return segments
}

// PathsOf returns the paths of some lists of files.
func PathsOf(lists ...[]*Segment) (paths []string) {
	for _, seg := range slices.Concat(lists...) {
		paths = append(paths, seg.Path)
	}
	return paths
}
