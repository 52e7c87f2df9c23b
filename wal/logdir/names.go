package logdir

import (
	"fmt"
	"path"
	"path/filepath"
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

// ParseFileName parses the name, as in [File], of any file of blocks. A segment's name does not say where it ends.
func ParseFileName(name string) (kind byte, n RangeName, ok bool) {
	if first, ok := ParseNumberName(name); ok {
		return format.KindWritten, RangeName{First: first, Last: MaxBlock}, true
	}
	kind = map[string]byte{ArchiveName: format.KindMerged, RelicsName: format.KindRelics}[path.Dir(name)]
	n, ok = ParseRangeName(path.Base(name))
	return kind, n, ok && kind != 0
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
