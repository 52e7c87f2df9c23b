// Package backup copies a log to a store, and makes data directories whole
// again: by restore, repair or salvage. docs/backup.md is its manual.
//
// A backup is one manifest and the pieces that it lists, each named for its
// hash. A round adds pieces, then replaces the manifest, then removes the
// pieces that it no longer lists, so the store holds a whole backup at each step.
//
// The nodes of a cluster have the same blocks in different files. They write to a
// store one at a time, and each round leaves the files of one node alone.
//
// Restore, repair and salvage build their result aside, verify it, and put it in
// place with one rename. Until then a crash has changed nothing that counts.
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
	// ErrNoBackup means that a store holds no whole backup.
	ErrNoBackup = errors.New("holds no backup")
	// ErrDamaged means that a backup is not what its manifest says.
	ErrDamaged = errors.New("the backup is damaged")
	// ErrOtherHistory means that a backup and a log differ in id, timeline or chain.
	ErrOtherHistory = errors.New("holds another history")
	// ErrNotNow means that another node of the cluster is writing to a store, or has got further.
	ErrNotNow = errors.New("is in use by another node")
)

const lockRetry = 100 * time.Millisecond

// Options are common to all the work. The zero value is ready.
type Options struct {
	// Operator is who asked, for the record.
	Operator string
	// Progress, if set, is told how far a task has got, in the given unit.
	Progress func(task, unit string, done, total uint64)
	// Intercept is as in wal.Options, for the files that are made and removed.
	Intercept func(op, path string) error
}

func (o *Options) meter(task, unit string) func(done, total uint64) {
	return func(done, total uint64) {
		if o.Progress != nil {
			o.Progress(task, unit, done, total)
		}
	}
}

func (o *Options) disk() datadir.FS { return o.Intercept }

func (o *Options) actor() record.Actor { return record.Actor{Operator: o.Operator} }

// takeTurn waits until no other work of this package is under way on a data
// directory. It locks the directory itself, and so changes nothing in it.
func takeTurn(ctx context.Context, dataDir string) (*flock.Flock, error) {
	lock := flock.New(dataDir, flock.SetFlag(os.O_RDONLY))
	_, err := lock.TryLockContext(ctx, lockRetry)
	if errors.Is(err, fs.ErrNotExist) {
		err = datadir.At(dataDir).ErrNoLog()
	}
	return lock, err
}
