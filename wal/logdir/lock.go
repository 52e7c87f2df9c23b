package logdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/gofrs/flock"

	"github.com/spoormq/spoor/internal/datadir"
)

// lockName is an empty file in the log's directory. It is never removed, since
// two processes could then hold locks on two files of that name.
const lockName = "lock"

// A LockMode says what a log is locked for.
type LockMode struct {
	exclusive bool
	// flag opens the lock file. NFS gives an exclusive lock only on a file that is open for writing.
	flag int
}

// Only a writer creates the lock file, so that reading works on a read-only copy and salvage changes nothing.
var (
	LockToRead    = LockMode{false, os.O_RDONLY}
	LockToSalvage = LockMode{true, os.O_RDWR}
	LockToWrite   = LockMode{true, os.O_RDWR | os.O_CREATE}
)

// A Lock is two flocks: on a log's directory, and on its lock file. The first needs no file, but on NFS, SMB and FUSE it only
// covers one mount. The second reaches the server. The kernel releases both when the process dies.
type Lock struct{ dir, file *flock.Flock }

// LockDir locks a log's directory against other processes, or fails with [ErrLocked].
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

// Close releases the lock.
func (l *Lock) Close() error { return errors.Join(l.file.Close(), l.dir.Close()) }

// LockMaintenance takes the maintenance lock, which gives the sole right to replace and remove files.
func (f *Files) LockMaintenance(ctx context.Context) error {
	f.waiting.Add(1)
	defer f.waiting.Add(-1)
	return f.maintenance.Acquire(ctx, 1)
}

// TryLockMaintenance takes the maintenance lock if it is free.
func (f *Files) TryLockMaintenance() bool { return f.maintenance.TryAcquire(1) }

// UnlockMaintenance releases the maintenance lock.
func (f *Files) UnlockMaintenance() { f.maintenance.Release(1) }

// MaintenanceAwaited reports whether a goroutine is waiting for the maintenance lock.
func (f *Files) MaintenanceAwaited() bool { return f.waiting.Load() > 0 }

// A Lease asks retention to remove no record or payload for now. It is for a reader that needs them to stay in the log itself,
// whereas a [Pin] only keeps files on disk. Maintenance that cannot wait revokes it.
type Lease struct {
	files   *Files
	revoked atomic.Bool
}

// Lease waits for any running maintenance to end, and returns a lease.
func (f *Files) Lease(ctx context.Context) (*Lease, error) {
	if err := f.LockMaintenance(ctx); err != nil {
		return nil, err
	}
	defer f.UnlockMaintenance()
	l := &Lease{files: f}
	f.leases.Store(l, nil)
	return l, nil
}

// Revoked reports whether a removal may have started since the lease was granted.
func (l *Lease) Revoked() bool { return l.revoked.Load() }

// Release ends the lease.
func (l *Lease) Release() { l.files.leases.Delete(l) }

// Leased reports whether a lease is in force.
func (f *Files) Leased() bool {
	for range f.leases.Range {
		return true
	}
	return false
}

// RevokeLeases revokes every lease. Call it with the maintenance lock, which keeps new leases from being granted, and before
// deciding what to remove.
func (f *Files) RevokeLeases() {
	for l := range f.leases.Range {
		l.(*Lease).revoked.Store(true)
	}
	f.leases.Clear()
}
