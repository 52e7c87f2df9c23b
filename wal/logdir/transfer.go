package logdir

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
)

// endName is the last entry of a transfer, since tar takes one that is cut between two files for whole.
const endName = "end"

// Send writes the committed log as a stream for [Receive]. It pins each file until that is sent.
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
		if _, err := openPinned(f.Path, file).WriteTo(out); err != nil {
			return err
		}
		pin.releaseFirst(i + 1)
	}
	return errors.Join(out.WriteHeader(&tar.Header{Name: endName}), out.Close())
}

// Receive durably writes what [Reader.Send] has sent into a new directory. It checks none of the bytes.
func Receive(stream io.Reader, dir datadir.Part) error {
	var d datadir.FS
	for in := tar.NewReader(stream); ; {
		file, err := in.Next()
		switch {
		case err != nil:
			return fmt.Errorf("the log has not arrived whole: %w", err)
		case file.Name == endName:
			return nil
		case !filepath.IsLocal(file.Name):
			return fmt.Errorf("%q is no name for a file of a log", file.Name)
		}
		if err := d.WriteWithDir(filepath.Join(dir.String(), file.Name), datadir.From(in)); err != nil {
			return err
		}
	}
}

// ReplaceLog durably moves a successor to the place of a log, and any log that is there to the
// successor's side. A crash in between leaves no log in that place.
func ReplaceLog(log, successor datadir.Part) error {
	dir, staged := log.String(), successor.String()
	if err := os.Rename(dir, staged+".replaced"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := os.Rename(staged, dir); err != nil {
		return err
	}
	var d datadir.FS
	return errors.Join(d.SyncDir(filepath.Dir(staged)), d.SyncDir(filepath.Dir(dir)))
}
