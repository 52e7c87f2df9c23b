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
	whyChain   = "the index's checkpoint has another chain than the log"
	whyOld     = "the index is older than the history that is kept"
)

// indexDir is the path of an index.
type indexDir string

// owner returns the id of the log that the index was made for, if it is known. A
// checkpoint past the end of its own log proves that the log has lost blocks;
// one of another log proves nothing. The file is not synced: without it, a
// checkpoint is taken to be the log's own, which is the careful reading.
func (d indexDir) owner() (id [16]byte, known bool) {
	data, err := os.ReadFile(filepath.Join(string(d), datadir.OwnerName))
	if err != nil || len(data) != len(id) {
		return id, false
	}
	return [16]byte(data), true
}

func (d indexDir) claim(id [16]byte) error {
	if owner, known := d.owner(); known && owner == id {
		return nil
	}
	return os.WriteFile(filepath.Join(string(d), datadir.OwnerName), id[:], 0o600)
}

// recreate replaces the index with an empty one. It keeps the directory, which
// may be a mount or a link, and replaces the owner last, so that a crash cannot
// make what is left of another log's index pass for this log's.
func (d indexDir) recreate(id [16]byte, budget *memory.Budget) (*index.State, error) {
	if err := d.clear(); err != nil {
		return nil, err
	}
	state, err := index.OpenWithin(datadir.PartAt(string(d)), budget)
	if err != nil {
		return nil, err
	}
	if err := d.claim(id); err != nil {
		return nil, errors.Join(err, state.Close())
	}
	return state, nil
}

// clear leaves an empty directory, but for the owner.
func (d indexDir) clear() error {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		err = os.Mkdir(string(d), 0o700)
	}
	for _, entry := range entries {
		if entry.Name() != datadir.OwnerName {
			err = errors.Join(err, os.RemoveAll(filepath.Join(string(d), entry.Name())))
		}
	}
	if err != nil {
		return fmt.Errorf("clear the index: %w", err)
	}
	return nil
}

// load opens the checkpoint and holds it against the log. It returns a state
// that can be resumed from, or why there is none, or the reason to refuse the log.
func (d indexDir) load(log *wal.Reader, open func() (*index.State, error)) (_ *index.State, why string, _ error) {
	if _, err := os.Stat(string(d)); errors.Is(err, fs.ErrNotExist) {
		return nil, whyMissing, nil
	}
	owner, known := d.owner()
	// A log without blocks has no id yet. Beside a checkpoint, it is a lost log.
	if known && owner != log.ID() && log.End().Block > 0 {
		return nil, whyForeign, nil
	}
	state, err := open()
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
	if why, err = vouch(log, state); why != "" || err != nil {
		return nil, why, errors.Join(err, state.Close())
	}
	return state, "", nil
}

// vouch checks that the log holds the block that a checkpoint was made under.
func vouch(log *wal.Reader, state *index.State) (why string, _ error) {
	if uint64(state.Record()) < log.Kept().Base {
		return whyOld, nil
	}
	witness := state.Witness()
	log.Vouch(witness)
	if err := log.Reaches(witness.Block, "the index's checkpoint"); err != nil {
		return "", fmt.Errorf("%w (if the log was put back to an earlier state on purpose, delete the index directory)", err)
	}
	at, err := log.PositionOf(witness.Block)
	if err == nil && at != witness {
		why = whyChain
	}
	return why, err
}
