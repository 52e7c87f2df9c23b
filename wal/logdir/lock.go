package logdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/spoormq/spoor/internal/datadir"
)

// lockName is an empty file in the log's directory. It is never removed, since
// two processes could then hold locks on two files of that name.
const lockName = "lock"

// A LockMode says what the holder of a log's lock does.
type LockMode struct {
	exclusive bool
	// flag opens the lock file. NFS gives an exclusive lock only on a file that is open for writing.
	flag int
}

// Only a writer creates the lock file, so that the others work on a read-only copy, or change nothing.
var (
	LockToRead    = LockMode{false, os.O_RDONLY}
	LockToSalvage = LockMode{true, os.O_RDWR}
	LockToWrite   = LockMode{true, os.O_RDWR | os.O_CREATE}
)

// A Lock is an flock on a log's directory, and one on its lock file. The first needs no
// file, but NFS, SMB and FUSE keep it to one mount. The second they pass to the server.
// The kernel lets go of both when the process dies.
type Lock struct{ dir, file *flock.Flock }

func LockDir(dir string, mode LockMode) (*Lock, error) {
	l := &Lock{
		dir:  flock.New(dir, flock.SetFlag(os.O_RDONLY)),
		file: flock.New(filepath.Join(dir, lockName), flock.SetFlag(mode.flag), flock.SetPermissions(datadir.FileMode)),
	}
	if err := mode.take(l.dir, dir); err != nil {
		return nil, err
	}
	err := mode.take(l.file, dir)
	if err == nil || errors.Is(err, fs.ErrNotExist) && mode != LockToWrite {
		return l, nil
	}
	return nil, errors.Join(err, l.Close())
}

func (m LockMode) take(lock *flock.Flock, dir string) error {
	try, holder := lock.TryRLock, "a broker is running on it; ask that broker, or stop it first"
	if m.exclusive {
		try, holder = lock.TryLock, "another broker is running on it, or a command is reading it, on this machine or on another that mounts it; "+
			"stop that one, or choose another data directory"
	}
	locked, err := try()
	if err != nil {
		return fmt.Errorf("lock the log: %w", err)
	}
	if !locked {
		return fmt.Errorf("%s: %w: %s", dir, ErrLocked, holder)
	}
	return nil
}

func (l *Lock) Close() error { return errors.Join(l.file.Close(), l.dir.Close()) }
