package logdir

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

// decodeFile reads and decodes a small file.
func decodeFile[T any](path string, decode func([]byte) (T, error)) (zero T, _ error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return zero, err
	}
	value, err := decode(data)
	if err != nil {
		return zero, format.ErrorAt(path, 0, err)
	}
	return value, nil
}

// readMetadata is decodeFile for a file in dir that may be missing, which gives the zero value.
func readMetadata[T any](dir, name string, decode func([]byte) (T, error)) (T, error) {
	value, err := decodeFile(filepath.Join(dir, name), decode)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return value, err
}

// ReadLogStart returns the zero value for a log that has never been truncated.
func ReadLogStart(dir string) (format.LogStart, error) {
	return readMetadata(dir, LogStartName, format.DecodeLogStart)
}

// WriteLogStart durably replaces the log start file, or removes it if h is zero.
func (f *Files) WriteLogStart(h format.LogStart) error {
	if h == (format.LogStart{}) {
		return errors.Join(f.FS.RemoveUnsynced(f.PathOf(LogStartName)), f.FS.SyncDir(f.Path))
	}
	return f.FS.Write(f.PathOf(LogStartName), datadir.Bytes(h.Encode()))
}

// LogStartDiffers reports whether the log start file is unreadable, or contains anything but h.
func (f *Files) LogStartDiffers(h format.LogStart) bool {
	stored, err := ReadLogStart(f.Path)
	return err != nil || stored != h
}

// CheckLogStart checks that a log start, unless it is zero, belongs to the given log.
func CheckLogStart(h format.LogStart, dir string, logID [16]byte) error {
	if h != (format.LogStart{}) && h.LogID != logID {
		return format.DamageAt(filepath.Join(dir, LogStartName), 0, "the segments that this horizon file refers to are missing, or belong to another log")
	}
	return nil
}

// WithRelics returns h, changed to require exactly the given relic files.
func WithRelics(h format.LogStart, files []*Segment) format.LogStart {
	var ranges []byte
	for _, seg := range files {
		ranges = format.AppendRelicRange(ranges, seg.Name.First, seg.Name.Last)
	}
	h.Relics = string(ranges)
	return h
}

// ReadCleanStop returns nil if the log has no clean-stop mark.
func (f *Files) ReadCleanStop() (*format.CleanStop, error) {
	if err := f.FS.Intercept("read", f.PathOf(CleanStopName)); err != nil {
		return nil, err
	}
	return readMetadata(f.Path, CleanStopName, format.DecodeCleanStop)
}

// WriteCleanStop durably marks the log as committed up to end.
func (f *Files) WriteCleanStop(end format.Position) error {
	mark := format.CleanStop{LogID: f.LogID, End: end}
	return f.FS.Write(f.PathOf(CleanStopName), datadir.Bytes(mark.Encode()))
}

// ReadVote returns the stored vote, or zero if there is none. If logID is nil, it accepts the vote of any log.
func ReadVote(dir string, logID *[16]byte) (format.Vote, error) {
	return readMetadata(dir, VoteName, func(data []byte) (format.Vote, error) { return format.DecodeVote(data, logID) })
}

// WriteVote durably replaces the vote file. A log that has one belongs to a node of a cluster.
func (f *Files) WriteVote(v format.Vote) error {
	return f.FS.Write(f.PathOf(VoteName), datadir.Bytes(v.Encode(f.LogID)))
}

// ErasureName returns the name of an erasure list, which is the hash of its bytes.
func ErasureName(file []byte) string {
	sum := sha256.Sum256(file)
	return hex.EncodeToString(sum[:16])
}

// ErasurePath returns the path for an encoded erasure list.
func (f *Files) ErasurePath(file []byte) string {
	return filepath.Join(f.Path, ErasuresName, ErasureName(file))
}

// WriteErasure durably lists records, in ascending order, as erased.
func (f *Files) WriteErasure(numbers []uint64) error {
	file := format.EncodeErasure(f.LogID, numbers)
	return f.FS.WriteWithDir(f.ErasurePath(file), datadir.Bytes(file))
}

func (f *Files) erasurePaths() (paths []string, _ error) {
	names, err := datadir.Names(filepath.Join(f.Path, ErasuresName))
	for _, name := range names {
		if !strings.HasSuffix(name, datadir.TemporarySuffix) {
			paths = append(paths, filepath.Join(f.Path, ErasuresName, name))
		}
	}
	return paths, err
}

// Erasures returns, in order, every record whose payload has been erased or is being erased.
func (f *Files) Erasures() (all []uint64, _ error) {
	paths, err := f.erasurePaths()
	for _, path := range paths {
		numbers, err := decodeFile(path, func(file []byte) ([]uint64, error) { return format.DecodeErasure(file, &f.LogID) })
		if err != nil {
			return nil, err
		}
		all = append(all, numbers...)
	}
	slices.Sort(all)
	return slices.Compact(all), err
}

func (f *Files) checkErasure(name string) error {
	file, err := os.ReadFile(f.PathOf(name))
	if errors.Is(err, syscall.EIO) || err == nil && ErasureName(file) != path.Base(name) {
		return format.DamageAt(f.PathOf(name), 0, "this erasure list does not match the hash in its name")
	}
	return err
}

// Snapshot is a file with the state after a record. The log stores these files without knowing their contents.
type Snapshot struct {
	Record uint64
	Path   string
}

// SnapshotDir returns the directory of the snapshots.
func (f *Files) SnapshotDir() string { return filepath.Join(f.Path, SnapshotsName) }

// SnapshotAt describes the snapshot of a record, which need not exist.
func (f *Files) SnapshotAt(record uint64) Snapshot {
	return Snapshot{Record: record, Path: filepath.Join(f.SnapshotDir(), numberName(record))}
}

// Snapshots lists the log's snapshots, the oldest first.
func (f *Files) Snapshots() ([]Snapshot, error) {
	names, err := datadir.Names(f.SnapshotDir())
	var all []Snapshot
	for _, name := range names {
		if record, ok := ParseNumberName(name); ok {
			all = append(all, f.SnapshotAt(record))
		}
	}
	return all, err
}

// SnapshotPaths returns the paths of the chosen snapshots, the oldest first.
func (f *Files) SnapshotPaths(chosen func(Snapshot) bool) (paths []string, _ error) {
	all, err := f.Snapshots()
	for _, s := range all {
		if chosen(s) {
			paths = append(paths, s.Path)
		}
	}
	return paths, err
}

// SnapshotName returns the name, as in [File], of the snapshot of a record.
func SnapshotName(record uint64) string {
	return path.Join(SnapshotsName, numberName(record))
}

// ParseSnapshotName is the inverse of SnapshotName.
func ParseSnapshotName(name string) (record uint64, ok bool) {
	record, ok = ParseNumberName(path.Base(name))
	return record, ok && path.Dir(name) == SnapshotsName
}
