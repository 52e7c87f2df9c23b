package logdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

// readMetadata reads and decodes a small file in dir. A missing file gives the zero value.
func readMetadata[T any](dir, name string, decode func([]byte) (T, error)) (zero T, _ error) {
	path := filepath.Join(dir, name)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return zero, nil
	}
	if err != nil {
		return zero, err
	}
	value, err := decode(data)
	if err != nil {
		return zero, format.ErrorAt(path, 0, err)
	}
	return value, nil
}

// ReadLogStart returns the zero value for a log that has never been truncated.
func ReadLogStart(dir string) (format.LogStart, error) {
	return readMetadata(dir, LogStartName, format.DecodeLogStart)
}

// WriteLogStart durably replaces the horizon file, or removes it for the zero value.
func (f *Files) WriteLogStart(h format.LogStart) error {
	if h == (format.LogStart{}) {
		return errors.Join(f.FS.RemoveUnsynced(f.PathOf(LogStartName)), f.FS.SyncDir(f.Path))
	}
	return f.FS.Write(f.PathOf(LogStartName), datadir.Bytes(h.Encode()))
}

// LogStartDiffers reports whether the horizon file is unreadable, or holds anything but h.
func (f *Files) LogStartDiffers(h format.LogStart) bool {
	stored, err := ReadLogStart(f.Path)
	return err != nil || stored != h
}

// CheckLogStart checks that the horizon, if there is one, is that of the given log.
func CheckLogStart(h format.LogStart, dir string, logID [16]byte) error {
	if h != (format.LogStart{}) && h.LogID != logID {
		return format.DamageAt(filepath.Join(dir, LogStartName), 0, "the segments that follow this horizon are missing, or of another log")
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

// ReadVote takes the vote of any log if logID is nil.
func ReadVote(dir string, logID *[16]byte) (format.Vote, error) {
	return readMetadata(dir, VoteName, func(data []byte) (format.Vote, error) { return format.DecodeVote(data, logID) })
}

// WriteVote durably replaces the vote file.
func (f *Files) WriteVote(disk datadir.FS, v format.Vote) error {
	return disk.Write(f.PathOf(VoteName), datadir.Bytes(v.Encode(f.LogID)))
}
