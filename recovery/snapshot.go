package recovery

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

// OpenSnapshot returns the state in one of a log's snapshots, after checking all its checksums. Pages are read lazily, so
// without that first pass damage would show only when it is too late to try another snapshot.
func OpenSnapshot(log *wal.Reader, s logdir.Snapshot) (*index.State, error) {
	state, err := index.OpenSnapshot(s.Path)
	if err != nil {
		return nil, err
	}
	var why string
	// The base snapshot is not checked against the log: a restore may have cut off the block that it names.
	if s.Record != log.Kept().Base {
		why, err = checkAgainstLog(log, state)
	}
	if why != "" || uint64(state.Record()) != s.Record {
		err = fmt.Errorf("snapshot %s was not taken of this log at record %d", s.Path, s.Record)
	}
	if err == nil {
		err = state.WriteSnapshot(io.Discard)
	}
	if err != nil {
		return nil, errors.Join(err, state.Close())
	}
	return state, nil
}

// nearestSnapshot opens the latest undamaged snapshot at or before record n. It returns nil if the fold has to begin with
// the first record.
func nearestSnapshot(log *wal.Reader, n uint64) (*index.State, logdir.Snapshot, error) {
	all, err := log.Snapshots()
	if err != nil {
		return nil, logdir.Snapshot{}, err
	}
	err = fs.ErrNotExist
	for _, s := range slices.Backward(all) {
		if s.Record > n || s.Record < log.Kept().Base {
			continue
		}
		var state *index.State
		if state, err = OpenSnapshot(log, s); err == nil {
			return state, s, nil
		} else if datadir.IsSystemError(err) {
			return nil, logdir.Snapshot{}, err
		}
	}
	switch base := log.Kept().Base; {
	case base == 0:
		err = nil
	case base > n:
		err = fmt.Errorf("the state at record %d is %w: the earliest is at record %d, and any before that is only in backups", n, wal.ErrNotKept, base)
	case !errors.Is(err, record.ErrNewer):
		err = &wal.DamageError{Path: log.SnapshotAt(base).Path, Reason: fmt.Sprintf("history begins with this snapshot, which cannot be read (%v)", err)}
	}
	return nil, logdir.Snapshot{}, err
}

// restoreSnapshot loads the latest undamaged snapshot at or before record n, if there is one, into an empty index.
func restoreSnapshot(log *wal.Reader, empty *index.State, n uint64) error {
	state, from, err := nearestSnapshot(log, n)
	if state == nil {
		return err
	}
	return errors.Join(state.Close(), empty.Restore(from.Path))
}
