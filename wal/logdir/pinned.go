package logdir

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

// PinnedFile reads one of a [Pin]'s files, from any process. It has the file open only during each read, so a stuck reader cannot
// keep a removed file's bytes on the disk.
type PinnedFile struct {
	File
	path string
	// found is the file that the first read found.
	found fs.FileInfo
}

// OpenFile returns a reader for one of a [Pin]'s files under dir. It needs no closing.
func OpenFile(dir string, file File) *PinnedFile {
	return &PinnedFile{File: file, path: filepath.Join(dir, filepath.FromSlash(file.Name))}
}

// open tries the file's own name and then its pinned name, which is the order in which it gets them.
func (p *PinnedFile) open() (*os.File, error) {
	for _, path := range []string{p.path, p.path + datadir.PinnedSuffix} {
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		info, err := f.Stat()
		if err == nil && (p.found == nil || os.SameFile(info, p.found)) && (p.Modified == 0 || info.ModTime().UnixNano() == p.Modified) {
			p.found = info
			return f, nil
		}
		if err = errors.Join(err, f.Close()); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s: %w", p.path, ErrFileGone)
}

// ReadAt implements io.ReaderAt, but is not safe for concurrent use.
func (p *PinnedFile) ReadAt(into []byte, offset int64) (int, error) {
	if p.Contents != nil {
		return bytes.NewReader(p.Contents).ReadAt(into, offset)
	}
	f, err := p.open()
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.ReadAt(into, offset)
}

// copyBuffer makes the cost of opening a file for each read negligible.
const copyBuffer = 1 << 20

// WriteTo writes the file's Size bytes.
func (p *PinnedFile) WriteTo(w io.Writer) (int64, error) {
	// The wrapper hides a ReadFrom, which would choose its own buffer.
	n, err := io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(p, 0, p.Size), make([]byte, min(p.Size+1, copyBuffer)))
	if err == nil && n < p.Size {
		err = format.DamageAt(p.path, n, "the file has been cut short")
	}
	return n, err
}

// WithPath calls use with the file's path. It retries if use fails and the file has been renamed meanwhile.
func (p *PinnedFile) WithPath(use func(path string) error) error {
	var tried string
	var failure error
	for {
		f, err := p.open()
		if err != nil {
			return err
		}
		if err := f.Close(); err != nil || f.Name() == tried {
			return errors.Join(failure, err)
		}
		if tried, failure = f.Name(), use(f.Name()); failure == nil {
			return nil
		}
	}
}

// Check reads the file and checks each checksum in it. It skips snapshots. If only payloads are damaged, the error is a
// [DamagedChunks].
func (p *PinnedFile) Check(ctx context.Context) error {
	if path.Dir(p.Name) == ErasuresName {
		return p.WithPath(func(at string) error {
			_, err := decodeFile(at, func(file []byte) ([]uint64, error) { return format.DecodeErasure(file, nil) })
			return err
		})
	}
	file := ParseBlockFile(p.Name)
	if file == nil {
		return nil
	}
	return p.WithPath(func(at string) error {
		seg := &Segment{Kind: file.Kind, Name: file.RangeName, FirstIndex: file.FirstBlock(file.Kind).Block, Path: at}
		c := New("", [16]byte{}, nil).NewCursor()
		defer c.files.Close()
		var chunks DamagedChunks
		check := Checker{SkipDamagedChunks: true}
		err := c.walkFile(ctx, seg, p.Size, func(c *Cursor, b *Block) error {
			return check.Check(c, b, func(it *format.Item) error { chunks.Add(it); return nil }, nil)
		})
		if err == nil && len(chunks) > 0 {
			return chunks
		}
		return err
	})
}

// endName is the last entry of a transfer, since tar cannot detect a stream that is cut between two files.
const endName = "end"

// Send writes the committed log as a tar stream for [Receive]. Each file stays pinned until it is sent.
func (f *Files) Send(ctx context.Context, w io.Writer) error {
	pin, err := f.Pin()
	if err != nil {
		return err
	}
	defer pin.Release()
	out := tar.NewWriter(w)
	for i, file := range pin.Files {
		if err := errors.Join(ctx.Err(), out.WriteHeader(&tar.Header{Name: file.Name, Size: file.Size, Mode: datadir.FileMode})); err != nil {
			return err
		}
		if _, err := OpenFile(f.Path, file).WriteTo(out); err != nil {
			return err
		}
		pin.releaseFirst(i + 1)
	}
	return errors.Join(out.WriteHeader(&tar.Header{Name: endName}), out.Close())
}

// Receive durably writes what [Files.Send] has sent into a new directory. It checks none of the bytes.
func Receive(stream io.Reader, dir string) error {
	var d datadir.FS
	for in := tar.NewReader(stream); ; {
		file, err := in.Next()
		switch {
		case err != nil:
			return fmt.Errorf("the log was not received completely: %w", err)
		case file.Name == endName:
			return nil
		case !filepath.IsLocal(file.Name):
			return fmt.Errorf("%q is not a valid name for a log file", file.Name)
		}
		if err := d.WriteWithDir(filepath.Join(dir, file.Name), datadir.From(in)); err != nil {
			return err
		}
	}
}

// ReplaceLog durably renames the log in staged to dir, after moving any existing log beside staged.
// A crash between the two renames leaves nothing at dir.
func ReplaceLog(dir, staged string) error {
	if err := os.Rename(dir, staged+".replaced"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := os.Rename(staged, dir); err != nil {
		return err
	}
	var d datadir.FS
	return errors.Join(d.SyncDir(filepath.Dir(staged)), d.SyncDir(filepath.Dir(dir)))
}
