package logdir

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

// The names in a log's directory, besides those of the segments.
const (
	ArchiveName   = "archive"
	RelicsName    = "relics"
	SnapshotsName = "snapshots"
	ErasuresName  = "erasures"
	LogStartName  = "horizon"
	CleanStopName = "clean-stop"
	VoteName      = "vote"
	// ReplicaTemporaryName is a replica's temporary file for a segment or an erasure list.
	ReplicaTemporaryName = "run.part"
)

// IsReplicaTemporary reports whether a name is that of a temporary file that a replica may be writing during maintenance.
func IsReplicaTemporary(name string) bool {
	return name == ReplicaTemporaryName || name == VoteName+datadir.TemporarySuffix
}

const segmentNameLength = 20

func numberName(n uint64) string { return fmt.Sprintf("%0*d", segmentNameLength, n) }

// ParseNumberName parses the name of a segment or a snapshot.
func ParseNumberName(name string) (uint64, bool) {
	n, err := strconv.ParseUint(name, 10, 64)
	return n, err == nil && n > 0 && len(name) == segmentNameLength
}

// RangeName is the name of an archive file, which covers blocks, or of a relic
// file, which covers records.
type RangeName struct {
	First, Last, Generation uint64
	Origin                  Origin
}

// Origin is set for a relic file that is a hard link to a segment or an archive file. It has the kind of that file's blocks, and
// the index of the first.
type Origin struct {
	Kind  byte
	Block uint64
}

var originSuffixes = map[byte]string{format.KindWritten: ".segment", format.KindMerged: ".archive"}

func (n RangeName) String() string {
	name := numberName(n.First) + "-" + numberName(n.Last) + "-" + numberName(n.Generation)
	if n.Origin.Kind != 0 {
		name += "-" + numberName(n.Origin.Block) + originSuffixes[n.Origin.Kind]
	}
	return name
}

// ParseRangeName is the inverse of [RangeName.String].
func ParseRangeName(name string) (n RangeName, ok bool) {
	fields := []*uint64{&n.First, &n.Last, &n.Generation}
	for kind, suffix := range originSuffixes {
		if numbers, linked := strings.CutSuffix(name, suffix); linked {
			name, n.Origin.Kind, fields = numbers, kind, append(fields, &n.Origin.Block)
			break
		}
	}
	parts := strings.Split(name, "-")
	if len(parts) != len(fields) {
		return n, false
	}
	for i, field := range fields {
		if *field, ok = ParseNumberName(parts[i]); !ok {
			return n, false
		}
	}
	return n, n.First <= n.Last
}

// A BlockFile is the parsed name of a file of blocks: a segment, an archive file or a relic file.
type BlockFile struct {
	// Name is as in [File].
	Name string
	Kind byte
	// A segment's name does not say where it ends, so its Last is MaxBlock until [SelectFiles] finds a file after it.
	RangeName
}

// ParseBlockFile returns nil unless the name is that of a file of blocks.
func ParseBlockFile(name string) *BlockFile {
	if first, ok := ParseNumberName(name); ok {
		return &BlockFile{name, format.KindWritten, RangeName{First: first, Last: MaxBlock}}
	}
	kind := mergedKinds[path.Dir(name)]
	if n, ok := ParseRangeName(path.Base(name)); ok && kind != 0 {
		return &BlockFile{name, kind, n}
	}
	return nil
}

var mergedKinds = map[string]byte{ArchiveName: format.KindMerged, RelicsName: format.KindRelics}

// SelectFiles returns the wanted files of blocks in order. Of overlapping files, it returns the newest. Relic files are named for
// records and the others for blocks, so wanted must not accept both.
func SelectFiles(names []string, wanted func(*BlockFile) bool) (files []*BlockFile) {
	var all []*BlockFile
	for _, name := range names {
		if f := ParseBlockFile(name); f != nil && wanted(f) {
			all = append(all, f)
		}
	}
	// A file covers the whole of the files that it supersedes, so it sorts before them.
	slices.SortFunc(all, func(a, b *BlockFile) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Generation, a.Generation))
	})
	for _, f := range all {
		if n := len(files); n > 0 && files[n-1].Kind == format.KindWritten {
			files[n-1].Last = f.First - 1
		}
		if n := len(files); n == 0 || f.First > files[n-1].Last {
			files = append(files, f)
		}
	}
	return files
}

// ListNames returns the names, as in [File], of everything in some folders of the log in dir.
func ListNames(dir string, folders ...string) (all []string, _ error) {
	for _, folder := range folders {
		names, err := datadir.Names(filepath.Join(dir, folder))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			all = append(all, path.Join(folder, name))
		}
	}
	return all, nil
}

// FirstBlock returns the kind of the blocks in a file of that name and kind, and the index of the first.
func (n RangeName) FirstBlock(kind byte) Origin {
	switch {
	case kind != format.KindRelics:
		return Origin{kind, n.First}
	case n.Origin.Kind != 0:
		return n.Origin
	}
	return Origin{format.KindRelics, 1}
}

// MergedDir returns the directory of the archive files, or of the relic files.
func MergedDir(dir string, kind byte) string {
	if kind == format.KindRelics {
		return filepath.Join(dir, RelicsName)
	}
	return filepath.Join(dir, ArchiveName)
}

// NameOf returns the name, as in [File], of one of the log's paths.
func (f *Files) NameOf(path string) string {
	// Every path is derived from f.Path, so Rel cannot fail.
	name, _ := filepath.Rel(f.Path, path)
	return filepath.ToSlash(name)
}

// PathOf is the inverse of NameOf.
func (f *Files) PathOf(name string) string { return filepath.Join(f.Path, filepath.FromSlash(name)) }
