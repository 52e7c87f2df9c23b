// Package backup copies a log to a store, and rebuilds data directories by
// restore, repair or salvage. docs/backup.md is its manual.
//
// A backup is one manifest and the pieces that it lists, each named for its
// hash. A round adds pieces, then replaces the manifest, then removes the
// pieces that it no longer lists, so the store has a complete backup at each step.
// The nodes of a cluster have the same blocks in different files, so they write to
// a store one at a time, and each round leaves only one node's files in it.
//
// Restore, repair and salvage build their result in a staging directory, verify it,
// and install it with one rename. A crash before that changes nothing that matters.
//
//	store*.go                  where backups are kept; a new kind of Store goes here
//	manifest.go, read.go       a backup's format, and reading it
//	copy*.go                   making a backup
//	restore.go                 a new data directory from a backup
//	repair.go, salvage.go      a damaged data directory, without loss or with it
//	rebuild.go, reconcile*.go  the steps that those three share
//
// This package is not a promised API.
package backup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
)

var (
	// ErrNoBackup means that a store has no complete backup.
	ErrNoBackup = errors.New("contains no backup")
	// ErrDamaged means that a backup does not match its manifest.
	ErrDamaged = errors.New("the backup is damaged")
	// ErrOtherHistory means that a backup and a log differ in id, timeline or chain.
	ErrOtherHistory = errors.New("contains another history")
	// ErrStoreBusy means that another node of the cluster is writing to a store, or has backed up more of the log.
	ErrStoreBusy = errors.New("is in use by another node")
)

const lockRetry = 100 * time.Millisecond

// Options are common to all operations. The zero value is valid.
type Options struct {
	// Operator is who requested the operation. It is logged.
	Operator string
	// Progress, if set, is called with a task's progress in the given unit.
	Progress func(task, unit string, done, total uint64)
	// Disk creates and removes the files.
	Disk datadir.FS
}

func (o *Options) meter(task, unit string) func(done, total uint64) {
	return func(done, total uint64) {
		if o.Progress != nil {
			o.Progress(task, unit, done, total)
		}
	}
}

func (o *Options) actor() record.Actor { return record.Actor{Operator: o.Operator} }

// lockDataDir waits until no other backup, restore, repair or salvage is running on a data directory. It locks the directory
// itself, and so changes nothing in it.
func lockDataDir(ctx context.Context, dataDir string) (*flock.Flock, error) {
	lock := flock.New(dataDir, flock.SetFlag(os.O_RDONLY))
	_, err := lock.TryLockContext(ctx, lockRetry)
	if errors.Is(err, fs.ErrNotExist) {
		err = datadir.Dir(dataDir).ErrNoLog()
	}
	return lock, err
}
