package logdir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"syscall"
)

const (
	// sectorSize is how many bytes one read error costs.
	sectorSize = 4096
	// readSize is how many bytes of a local file are read at once.
	readSize = 1 << 20
)

// A Copy gives raw access to the files of a log, which may be local, on another node or in a backup. The zero value has no files.
type Copy struct {
	// Names are as in [File].
	Names []string
	// ReadAt returns some of a file's bytes from an offset, and no bytes at the file's end. The caller must not change them.
	ReadAt func(name string, offset int64) ([]byte, error)
}

// WriteFile writes all of one file to w.
func (c Copy) WriteFile(w io.Writer, name string) error {
	for offset := int64(0); ; {
		data, err := c.ReadAt(name, offset)
		if err != nil || len(data) == 0 {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
		offset += int64(len(data))
	}
}

// Read returns all of one file.
func (c Copy) Read(name string) ([]byte, error) {
	var data bytes.Buffer
	err := c.WriteFile(&data, name)
	return data.Bytes(), err
}

// Copy lists the committed log's current files, except the log start. It does not pin them: reading one that maintenance has since
// replaced gives [fs.ErrNotExist].
func (f *Files) Copy() (Copy, error) {
	erasures, err := f.erasurePaths()
	snapshots, unlisted := f.SnapshotPaths(func(Snapshot) bool { return true })
	v, c := f.Current(), Copy{ReadAt: f.ReadFileAt}
	for _, at := range slices.Concat(erasures, snapshots, PathsOf(v.Relics, v.Segments)) {
		c.Names = append(c.Names, f.NameOf(at))
	}
	return c, errors.Join(err, unlisted)
}

// ReadFileAt is the ReadAt of [Files.Copy]. It checks none of the bytes.
func (f *Files) ReadFileAt(name string, offset int64) ([]byte, error) {
	limit := int64(math.MaxInt64)
	switch file, ok := f.Lookup(name); {
	case offset < 0, !ok && path.Dir(name) != SnapshotsName && path.Dir(name) != ErasuresName, !fs.ValidPath(name):
		return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	case ok && file.Open:
		limit = file.Version.EndOffset
	}
	return ReadPastBadSectors(f.PathOf(name), offset, limit)
}

// ReadPastBadSectors reads up to 1 MiB between two offsets, with zeros for the sectors that the disk cannot read.
func ReadPastBadSectors(path string, offset, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, max(min(min(info.Size(), limit)-offset, readSize), 0))
	if _, err := f.ReadAt(data, offset); !errors.Is(err, syscall.EIO) {
		return data, err
	}
	clear(data)
	for at := 0; at < len(data); at += sectorSize {
		if _, err := f.ReadAt(data[at:min(at+sectorSize, len(data))], offset+int64(at)); err != nil && !errors.Is(err, syscall.EIO) {
			return nil, err
		}
	}
	return data, nil
}
