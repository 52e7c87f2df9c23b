package logdir

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/spoormq/spoor/wal/format"
)

// Version is the log's files and its end, at one moment. It is immutable.
type Version struct {
	Start     format.LogStart
	Relics    []*Segment
	Segments  []*Segment // each has at least one block
	End       format.Position
	EndOffset int64 // in the last segment
	Timeline  uint32
}

// Current returns the latest version.
func (f *Files) Current() *Version { return f.current.Load() }

// Update publishes a changed copy of the current version. To remove files, use [Files.Install].
func (f *Files) Update(change func(*Version)) {
	f.versionMu.Lock()
	defer f.versionMu.Unlock()
	v := *f.Current()
	change(&v)
	f.current.Store(&v)
}

// WithVersion calls read with the current version, and retries if a file is replaced meanwhile.
func WithVersion[T any](files *Files, read func(*Version) (T, error)) (T, error) {
	for {
		if result, err := read(files.Current()); !errors.Is(err, ErrReplaced) {
			return result, err
		}
	}
}

// End returns the end of the last committed block.
func (f *Files) End() format.Position { return f.Current().End }

// Timeline distinguishes histories of one log that have diverged. A restore, a salvage and detaching a node each start a new one.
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

// ForRecord returns the version in which to look for a record: v itself, or one with only the relic file that may have it.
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

// NotKept returns the [ErrNotKept] for a record or a block.
func (v *Version) NotKept(what string, n uint64) error {
	return fmt.Errorf("%s %d is %w: %s", what, n, ErrNotKept, v.DescribeStart())
}

// DescribeStart tells a user where history begins.
func (v *Version) DescribeStart() string {
	return fmt.Sprintf("history begins after record %d; what came before is only in backups", v.Start.Base)
}

// Unarchived returns how many closed segments have yet to be archived.
func (f *Files) Unarchived() (segments int) {
	for _, seg := range f.Current().ClosedSegments() {
		if seg.Kind == format.KindWritten {
			segments++
		}
	}
	return segments
}

// VersionFile is a file of blocks in a version.
type VersionFile struct {
	*Segment
	Version *Version
	// Next is the following segment. It is nil for a relic file, and for the last segment, which is Open and still grows.
	Next *Segment
	Open bool
}

// Lookup finds a file of blocks in the current version, by its name as in [File].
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
