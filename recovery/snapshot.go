package recovery

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// OpenSnapshot returns the state in one of a log's snapshots, once all its
// checksums have passed. Pages are read late, so without that first pass damage
// would show only when it is too late to try another.
func OpenSnapshot(log *wal.Reader, s wal.Snapshot) (*index.State, error) {
	state, err := index.OpenSnapshot(datadir.PartAt(s.Path))
	if err != nil {
		return nil, err
	}
	var why string
	// A restore may have cut off the block that vouched for the base, which the horizon names.
	if s.Record != log.Kept().Base {
		why, err = vouch(log, state)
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

// nearestSnapshot opens the latest sound snapshot at or before record n. It
// returns nil if the fold has to begin with the first record.
func nearestSnapshot(log *wal.Reader, n uint64) (*index.State, wal.Snapshot, error) {
	all, err := log.Snapshots()
	if err != nil {
		return nil, wal.Snapshot{}, err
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
			return nil, wal.Snapshot{}, err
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
	return nil, wal.Snapshot{}, err
}

// seed makes an empty index the state of the latest sound snapshot at or before record n, if there is one.
func seed(log *wal.Reader, empty *index.State, n uint64) error {
	state, from, err := nearestSnapshot(log, n)
	if state == nil {
		return err
	}
	return errors.Join(state.Close(), empty.Restore(from.Path))
}

func (v *verifier) listSnapshots(log *wal.Reader) error {
	all, err := log.Snapshots()
	v.snapshots = map[uint64]wal.Snapshot{}
	for _, s := range all {
		v.snapshots[s.Record] = s
	}
	return err
}

// checkSnapshots holds a file against the fresh fold when that reaches its
// record, and later against the record that vouches for it. Since a snapshot
// other than the base only saves time, one that is missing is not damage.
func (v *verifier) checkSnapshots(r record.Record) error {
	if s, ok := v.snapshots[uint64(v.fresh.Record())]; ok {
		if err := v.noteSnapshot(s, compareSnapshot(s, v.fresh)); err != nil {
			return err
		}
		if _, sound := v.snapshots[s.Record]; sound {
			v.Snapshots++
		}
	}
	if r, ok := r.(*record.Snapshot); ok {
		if s, ok := v.snapshots[uint64(r.Of)]; ok {
			return v.noteSnapshot(s, matchSnapshot(s, r))
		}
	}
	return nil
}

// noteSnapshotsAfter reports the files that the fold has ended too early to check.
func (v *verifier) noteSnapshotsAfter(last uint64) (err error) {
	for _, n := range slices.Sorted(maps.Keys(v.snapshots)) {
		if n > last {
			err = errors.Join(err, v.noteSnapshot(v.snapshots[n], fmt.Errorf("the log ends before it, at record %d", last)))
		}
	}
	return err
}

func compareSnapshot(s wal.Snapshot, fresh *index.State) error {
	state, err := index.OpenSnapshot(datadir.PartAt(s.Path))
	if err != nil {
		return err
	}
	return errors.Join(index.Compare(fresh, state), state.Close())
}

func matchSnapshot(s wal.Snapshot, r *record.Snapshot) error {
	f, err := os.Open(s.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, f)
	if err != nil {
		return err
	}
	if uint64(size) != r.Size || record.Hash(hash.Sum(nil)) != r.FileHash {
		return errors.New("it is not the file whose hash the log holds")
	}
	state, err := index.OpenSnapshot(datadir.PartAt(s.Path))
	if err != nil {
		return err
	}
	defer state.Close()
	if state.Digest() != r.Digest {
		return errors.New("its state does not have the digest that the log holds")
	}
	return nil
}

// noteSnapshot turns a fault into a Problem, unless it says nothing of the file's bytes.
func (v *verifier) noteSnapshot(s wal.Snapshot, fault error) error {
	if fault == nil {
		return nil
	}
	delete(v.snapshots, s.Record)
	if errors.Is(fault, fs.ErrNotExist) { // a running broker has removed it
		return nil
	}
	if datadir.IsSystemError(fault) {
		return fault
	}
	v.note(Problem{Part: logPart, File: s.Path, Record: s.Record, Message: fmt.Sprintf(
		"snapshot %s is damaged: %v; replace it from a backup, or delete it unless it is the oldest of a log that has been shortened", s.Path, fault)})
	return nil
}
