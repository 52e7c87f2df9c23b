package logdir

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/spoormq/spoor/wal/format"
)

// Version is the log as it was at one moment. It is immutable.
type Version struct {
	Start     format.LogStart
	Relics    []*Segment
	Segments  []*Segment // each holds a block
	End       format.Position
	EndOffset int64 // in the last segment
	Timeline  uint32
}

func (f *Files) Current() *Version { return f.current.Load() }

func (f *Files) Update(change func(*Version)) {
	f.versionMu.Lock()
	defer f.versionMu.Unlock()
	v := *f.Current()
	change(&v)
	f.current.Store(&v)
}

// WithVersion reads from the latest view, again if a file is replaced meanwhile.
func WithVersion[T any](files *Files, read func(*Version) (T, error)) (T, error) {
	for {
		if result, err := read(files.Current()); !errors.Is(err, ErrReplaced) {
			return result, err
		}
	}
}

// End returns the end of the last committed block.
func (f *Files) End() format.Position { return f.Current().End }

// Timeline tells this history of the log from those that a restore or a detachment began.
func (f *Files) Timeline() uint32 { return f.Current().Timeline }

// Kept says how much of its history the log still has.
func (f *Files) Kept() format.Kept { return f.Current().Start.Kept }

// CommittedSize returns where the committed blocks of a segment end.
func (v *Version) CommittedSize(i int) (int64, error) {
	if i == len(v.Segments)-1 {
		return v.EndOffset, nil
	}
	return v.Segments[i].Size()
}

// ClosedSegments returns the segments that no longer grow.
func (v *Version) ClosedSegments() []*Segment { return v.Segments[:max(len(v.Segments)-1, 0)] }

// ForRecord returns the view in which to look for a record: v, or one of the relic file that may have it.
func (v *Version) ForRecord(number uint64) (*Version, error) {
	if number > v.Start.Removed.Record {
		return v, nil
	}
	i := v.relicIndex(number, number)
	if i < 0 {
		return nil, v.NotKept("record", number)
	}
	size, err := v.Relics[i].Size()
	return &Version{Segments: v.Relics[i : i+1], EndOffset: size}, err
}

// relicIndex returns the index of the relic file that covers a range of records, or -1.
func (v *Version) relicIndex(first, last uint64) int {
	i := sort.Search(len(v.Relics), func(i int) bool { return v.Relics[i].Name.Last >= last })
	if i == len(v.Relics) || v.Relics[i].Name.First > first {
		return -1
	}
	return i
}

func (v *Version) NotKept(what string, n uint64) error {
	return fmt.Errorf("%s %d is %w: %s", what, n, ErrNotKept, v.DescribeStart())
}

func (v *Version) DescribeStart() string {
	return fmt.Sprintf("history begins after record %d; what came before is only in backups", v.Start.Base)
}

// Unarchived returns how many closed segments wait for the archive.
func (f *Files) Unarchived() (segments int) {
	for _, seg := range f.Current().ClosedSegments() {
		if seg.Kind == format.KindWritten {
			segments++
		}
	}
	return segments
}

// VersionFile is a file of blocks in a view.
type VersionFile struct {
	*Segment
	Version *Version
	// Next is the segment after it. It is nil among relics, and if the file is open: the last, which still grows.
	Next *Segment
	Open bool
}

func (f *Files) Lookup(name string) (file VersionFile, ok bool) {
	v, at := f.Current(), f.PathOf(name)
	named := func(seg *Segment) bool { return seg.Path == at }
	if i := slices.IndexFunc(v.Relics, named); i >= 0 {
		return VersionFile{Segment: v.Relics[i], Version: v}, true
	}
	i := slices.IndexFunc(v.Segments, named)
	if i < 0 {
		return file, false
	}
	if file = (VersionFile{Segment: v.Segments[i], Version: v, Open: i == len(v.Segments)-1}); !file.Open {
		file.Next = v.Segments[i+1]
	}
	return file, true
}
