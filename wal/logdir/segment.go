package logdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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

// checkEnd checks, at the end of a file, that it has all the blocks that its name promises.
func (s *Segment) checkEnd(c *Cursor) error {
	if c.Offset == 0 || s.Kind == format.KindMerged && c.Passed.Block != s.Name.Last || s.Name.Origin.Kind != 0 && c.Passed.Record != s.Name.Last {
		return format.DamageAt(s.Path, c.Offset, "the segment has been cut short")
	}
	return nil
}

// WriteEmptySegment writes a segment with one empty block after end, and returns that block's end.
// A log that was assembled from archive files needs one, since its last file must be a segment.
func (f *Files) WriteEmptySegment(timeline uint32, end format.Position, lastTime int64) (format.Position, error) {
	h := format.EmptyBlock(f.LogID, timeline, end, lastTime)
	return h.End(), f.FS.Write(NewSegment(f.Path, h.Index).Path, datadir.Bytes(format.AppendFramed(nil, h.AppendTo(nil))))
}
