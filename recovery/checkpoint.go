package recovery

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/wal"
)

// Why a checkpoint is not resumed from.
const (
	whyMissing = "the index is missing"
	whyForeign = "the index belongs to another log"
	whyChain   = "the index's checkpoint has a different chain hash than the log"
	whyOld     = "the index is older than the history that is kept"
)

// indexDir is a data directory's index, and how to open it.
type indexDir struct {
	path string
	// readOnly means that the directory must not change: a rebuild then goes to a temporary index.
	readOnly bool
	memory   *memory.Budget
}

func (d indexDir) open() (*index.State, error) {
	if d.readOnly {
		return index.OpenReadOnly(d.path)
	}
	return index.Open(d.path, d.memory)
}

// owner returns the id of the log that the index was built from, if it is known. A checkpoint past the end of its own log
// proves that the log has lost blocks; another log's checkpoint proves nothing. The file is not synced: without it the
// checkpoint is assumed to be this log's, which is the safe assumption.
func (d indexDir) owner() (id [16]byte, known bool) {
	data, err := os.ReadFile(filepath.Join(d.path, datadir.OwnerName))
	if err != nil || len(data) != len(id) {
		return id, false
	}
	return [16]byte(data), true
}

func (d indexDir) setOwner(id [16]byte) error {
	if owner, known := d.owner(); known && owner == id {
		return nil
	}
	return os.WriteFile(filepath.Join(d.path, datadir.OwnerName), id[:], 0o600)
}

// recreate returns an empty, writable index. It keeps the directory, which may be a mount or a link, and replaces
// the owner file last, so that after a crash the rest of another log's index cannot be mistaken for this log's.
func (d indexDir) recreate(id [16]byte) (*index.State, error) {
	if d.readOnly {
		return index.OpenTemporary()
	}
	if err := d.clear(); err != nil {
		return nil, err
	}
	state, err := d.open()
	if err != nil {
		return nil, err
	}
	if err := d.setOwner(id); err != nil {
		return nil, errors.Join(err, state.Close())
	}
	return state, nil
}

// clear empties the directory, except for the owner file.
func (d indexDir) clear() error {
	entries, err := os.ReadDir(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.Mkdir(d.path, 0o700)
	}
	for _, entry := range entries {
		if entry.Name() != datadir.OwnerName {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.path, entry.Name())))
		}
	}
	if err != nil {
		return fmt.Errorf("clear the index: %w", err)
	}
	return nil
}

// load opens the checkpoint and checks it against the log. It returns a state to resume from,
// or why the index must be rebuilt, or an error if the log must be refused.
func (d indexDir) load(log *wal.Reader) (_ *index.State, why string, _ error) {
	if _, err := os.Stat(d.path); errors.Is(err, fs.ErrNotExist) {
		return nil, whyMissing, nil
	}
	owner, known := d.owner()
	// A log without blocks has no id yet. If there is a checkpoint beside it, the log has been lost.
	if known && owner != log.ID() && log.End().Block > 0 {
		return nil, whyForeign, nil
	}
	state, err := d.open()
	switch {
	case errors.Is(err, index.ErrDamaged) && !known: // its creation never finished
		return nil, whyMissing, nil
	case errors.Is(err, index.ErrDamaged):
		return nil, err.Error(), nil
	case err != nil:
		return nil, "", err
	case state.Record() == 0 && !known:
		return nil, whyMissing, state.Close()
	}
	if why, err = checkAgainstLog(log, state); why != "" || err != nil {
		return nil, why, errors.Join(err, state.Close())
	}
	return state, "", nil
}

// checkAgainstLog checks that the log contains the committed block that a checkpoint or a snapshot names.
func checkAgainstLog(log *wal.Reader, state *index.State) (why string, _ error) {
	if uint64(state.Record()) < log.Kept().Base {
		return whyOld, nil
	}
	committed := state.CommitPosition()
	log.MarkCommitted(committed)
	if err := log.CheckReaches(committed.Block, "the index's checkpoint"); err != nil {
		return "", fmt.Errorf("%w (if the log was rolled back on purpose, delete the index directory)", err)
	}
	// The state is not older than the base, so retention can have removed only empty blocks after its own. Those leave the chain as it is.
	committed.Block = max(committed.Block, log.Current().Start.Removed.Block)
	at, err := log.PositionOf(committed.Block)
	if err == nil && at != committed {
		why = whyChain
	}
	return why, err
}
