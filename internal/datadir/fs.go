package datadir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// The modes keep a broker's data private to its user.
const (
	DirMode  = 0o700
	FileMode = 0o600
)

// TemporarySuffix marks a file that is still being written.
const TemporarySuffix = ".tmp"

// FS performs file operations and makes them durable. The zero value is the plain file system.
//
// A non-nil FS is a hook for tests and the simulation. It is called before each operation, possibly from several
// goroutines. It may block, and its error counts as the operation's.
type FS func(op, path string) error

// Intercept calls the hook for an operation that the caller then performs.
func (d FS) Intercept(op, path string) error {
	if d == nil {
		return nil
	}
	if err := d(op, path); err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}

// Do calls the hook and then the operation.
func (d FS) Do(op, path string, operation func() error) error {
	if err := d.Intercept(op, path); err != nil {
		return err
	}
	return operation()
}

// DoAndSyncDir is Do for an operation on a name, followed by a sync of the directory that contains the name.
func (d FS) DoAndSyncDir(op, path string, operation func() error) error {
	if err := d.Do(op, path, operation); err != nil {
		return err
	}
	return d.SyncDir(filepath.Dir(filepath.Clean(path)))
}

// SyncDir makes the names in a directory durable.
func (d FS) SyncDir(path string) error { return d.sync("syncdir", path) }

// SyncFile makes a file's contents durable.
func (d FS) SyncFile(path string) error { return d.sync("sync", path) }

func (d FS) sync(op, path string) error {
	return d.Do(op, path, func() error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(f.Sync(), f.Close())
	})
}

// MakeDir durably creates a directory and any missing parents. It also syncs the name
// of an existing directory, which a killed process may have created without a sync.
func (d FS) MakeDir(path string) error {
	parent := filepath.Dir(filepath.Clean(path))
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		if err != nil {
			return err
		}
		// If the parent cannot be read or synced, Spoor has not written to it.
		if err = d.SyncDir(parent); errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) {
			return nil
		}
		return err
	}
	if err := d.MakeDir(parent); err != nil {
		return err
	}
	return d.DoAndSyncDir("mkdir", path, func() error { return os.MkdirAll(path, DirMode) })
}

// Bytes returns a write function that writes data.
func Bytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// From returns a write function that copies all of r.
func From(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	}
}

// Write writes a file atomically and durably: a crash leaves the old file or the whole new one.
func (d FS) Write(path string, write func(io.Writer) error) error {
	return d.WriteVia(path+TemporarySuffix, path, write)
}

// WriteWithDir is Write, after MakeDir for the file's directory.
func (d FS) WriteWithDir(path string, write func(io.Writer) error) error {
	if err := d.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return d.Write(path, write)
}

// WriteVia is Write with a temporary file of the caller's choice.
func (d FS) WriteVia(temporary, path string, write func(io.Writer) error) error {
	if err := d.WriteTemporary(temporary, write); err != nil {
		return err
	}
	return d.Rename(temporary, path)
}

// WriteTemporary is the first half of Write. It writes and syncs a file, and removes it if either fails.
func (d FS) WriteTemporary(path string, write func(io.Writer) error) error {
	err := d.Do("write", path, func() error {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, FileMode)
		if err != nil {
			return err
		}
		return errors.Join(write(f), f.Close())
	})
	if err == nil {
		err = d.SyncFile(path)
	}
	if err != nil {
		return errors.Join(err, d.RemoveUnsynced(path))
	}
	return nil
}

// Rename durably gives a file or directory a new name.
func (d FS) Rename(from, to string) error {
	return d.DoAndSyncDir("rename", to, func() error { return os.Rename(from, to) })
}

// Truncate durably cuts a file to a size.
func (d FS) Truncate(path string, size int64) error {
	if err := d.Do("truncate", path, func() error { return os.Truncate(path, size) }); err != nil {
		return err
	}
	return d.SyncFile(path)
}

// Remove durably removes a file or a whole directory, if it exists.
func (d FS) Remove(path string) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return d.DoAndSyncDir("remove", path, func() error { return os.RemoveAll(path) })
}

// RemoveUnsynced is Remove for a caller that syncs the directory itself, or does not need to.
func (d FS) RemoveUnsynced(path string) error {
	return d.Do("remove", path, func() error { return os.RemoveAll(path) })
}

// RemoveMatching durably removes the files in dir whose names match.
func (d FS) RemoveMatching(dir string, matches func(name string) bool) error {
	names, err := Names(dir)
	if names = slices.DeleteFunc(names, func(name string) bool { return !matches(name) }); err != nil || len(names) == 0 {
		return err
	}
	for _, name := range names {
		if err := d.RemoveUnsynced(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return d.SyncDir(dir)
}

// Names lists a directory in sorted order. A missing directory is empty.
func Names(dir string) (names []string, _ error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// IsSystemError reports whether an operation failed for a reason that says nothing about a file's contents: a lock, permissions,
// too many open files, a full disk, a lost mount. Such an error must never be treated as damage, since every repair discards
// something.
func IsSystemError(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOENT, syscall.EISDIR, syscall.ENOTDIR: // the file is missing, or is of another kind
		return false
	case syscall.EIO, syscall.EBADMSG: // the disk or the file system has found damage itself
		return false
	}
	return ok
}
