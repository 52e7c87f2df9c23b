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
	"github.com/spoormq/spoor/wal/logdir"
)

func (v *verifier) listSnapshots(log *wal.Reader) error {
	all, err := log.Snapshots()
	v.snapshots = map[uint64]logdir.Snapshot{}
	for _, s := range all {
		v.snapshots[s.Record] = s
	}
	return err
}

// checkSnapshots compares a snapshot file with the rebuilt state when the fold reaches the snapshot's record, and later with
// the Snapshot record that has its hash. A missing snapshot is not damage, since all but the base only save time.
func (v *verifier) checkSnapshots(r record.Record) error {
	if s, ok := v.snapshots[uint64(v.fresh.Record())]; ok {
		if fault := compareSnapshot(s, v.fresh); fault == nil {
			v.Snapshots++
		} else if err := v.noteSnapshot(s, fault); err != nil {
			return err
		}
	}
	if r, ok := r.(*record.Snapshot); ok {
		if s, ok := v.snapshots[uint64(r.Of)]; ok {
			return v.noteSnapshot(s, matchSnapshot(s, r))
		}
	}
	return nil
}

// noteSnapshotsAfter reports the snapshots of records past the end of the log.
func (v *verifier) noteSnapshotsAfter(last uint64) (err error) {
	for _, n := range slices.Sorted(maps.Keys(v.snapshots)) {
		if n > last {
			err = errors.Join(err, v.noteSnapshot(v.snapshots[n], fmt.Errorf("the log ends before it, at record %d", last)))
		}
	}
	return err
}

func compareSnapshot(s logdir.Snapshot, fresh *index.State) error {
	state, err := index.OpenSnapshot(s.Path)
	if err != nil {
		return err
	}
	return errors.Join(index.Compare(fresh, state), state.Close())
}

func matchSnapshot(s logdir.Snapshot, r *record.Snapshot) error {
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
		return errors.New("its size or hash differs from what the log recorded")
	}
	state, err := index.OpenSnapshot(s.Path)
	if err != nil {
		return err
	}
	defer state.Close()
	if state.Digest() != r.Digest {
		return errors.New("its digest differs from what the log recorded")
	}
	return nil
}

// noteSnapshot turns a fault into a Problem, unless the file is gone or the operating system refused to read it.
func (v *verifier) noteSnapshot(s logdir.Snapshot, fault error) error {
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
		"snapshot %s is damaged: %v; replace it from a backup, or delete it unless it is the oldest snapshot and retention has removed the records before it", s.Path, fault)})
	return nil
}
