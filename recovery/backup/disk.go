package backup

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	dirMode  = 0o700
	fileMode = 0o600

	temporarySuffix = ".tmp"
)

// disk changes files durably, and asks its function first, if it is one.
type disk func(op, path string) error

func (d disk) do(op, path string, operation func() error) error {
	if d != nil {
		if err := d(op, path); err != nil {
			return &fs.PathError{Op: op, Path: path, Err: err}
		}
	}
	return operation()
}

// change does an operation on a name, and syncs the directory that the name is in.
func (d disk) change(op, path string, operation func() error) error {
	parent := filepath.Dir(path)
	if err := d.makeDir(parent); err != nil {
		return err
	}
	if err := d.do(op, path, operation); err != nil {
		return err
	}
	return d.do("syncdir", parent, func() error {
		f, err := os.Open(parent)
		if err != nil {
			return err
		}
		return errors.Join(f.Sync(), f.Close())
	})
}

func (d disk) makeDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.change("mkdir", path, func() error { return os.MkdirAll(path, dirMode) })
}

func (d disk) rename(from, to string) error {
	return d.change("rename", to, func() error { return os.Rename(from, to) })
}

// exchange swaps two directories at a stroke.
func (d disk) exchange(a, b string) error {
	return d.change("exchange", b, func() error { return exchange(a, b) })
}

func (d disk) link(from, to string) error {
	return d.change("link", to, func() error { return os.Link(from, to) })
}

// remove removes a file or a whole directory, if it is there.
func (d disk) remove(path string) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return d.change("remove", path, func() error { return os.RemoveAll(path) })
}

// replace writes a file so that a crash leaves the old one or the whole new one.
func (d disk) replace(path string, write func(io.Writer) error) error {
	if err := d.makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	temporary := path + temporarySuffix
	err := d.do("write", temporary, func() error {
		f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
		if err != nil {
			return err
		}
		return errors.Join(write(f), f.Sync(), f.Close())
	})
	if err != nil {
		return errors.Join(err, d.remove(temporary))
	}
	return d.rename(temporary, path)
}

func (d disk) writeFile(path string, data []byte) error {
	return d.replace(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}
