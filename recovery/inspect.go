package recovery

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

// maxLagInMemory is the most records that Inspect folds onto a read-only
// index, where all that they change has to stay in memory.
const maxLagInMemory = 1_000_000

// Inspection is a data directory that no broker runs on, with the state at its
// last record. No broker can start on it until Close.
type Inspection struct {
	Log    *wal.Reader
	State  *index.State
	Report Report

	scratch scratch
}

// Inspect returns the state that Open would, and changes no byte of the
// directory, which may be read-only. Where Open would rebuild the index, it
// builds one under [os.TempDir]. progress may be nil.
func Inspect(ctx context.Context, dataDir datadir.Dir, progress func(done, total uint64)) (*Inspection, error) {
	return inspect(ctx, dataDir, progress, maxLagInMemory)
}

func inspect(ctx context.Context, dataDir datadir.Dir, progress func(done, total uint64), maxLag uint64) (*Inspection, error) {
	log, err := readLog(dataDir)
	if err != nil {
		return nil, err
	}
	in := &Inspection{Log: log}
	dir := dataDir.Index()
	r := resumer{
		log: log, dir: indexDir(dir.String()), progress: progress,
		load: func() (*index.State, bool, error) {
			state, err := index.OpenReadOnly(dir)
			if err != nil || uint64(state.Record())+maxLag >= log.End().Record {
				return state, false, err
			}
			if err := state.Close(); err != nil {
				return nil, false, err
			}
			state, err = in.scratch.open(os.DirFS(dir.String()))
			return state, true, err
		},
		restart: func(string) (*index.State, error) { return in.scratch.open(nil) },
	}
	if in.State, in.Report, err = r.resume(ctx); err != nil {
		return nil, errors.Join(err, in.scratch.remove(), log.Close())
	}
	return in, nil
}

// Close releases the directory, and removes any temporary index.
func (in *Inspection) Close() error {
	return errors.Join(in.State.Close(), in.scratch.remove(), in.Log.Close())
}

// ReadLog opens the log of a data directory that no broker runs on. It ends where
// the state from [Inspect] does, which on a node of a cluster the index may decide.
func ReadLog(dataDir datadir.Dir) (*wal.Reader, error) {
	log, err := readLog(dataDir)
	if err != nil || log.Last().Index == log.End().Block {
		return log, err
	}
	// A damaged index shows nothing, and is not damage to the log.
	if state, err := index.OpenReadOnly(dataDir.Index()); datadir.IsSystemError(err) {
		return nil, errors.Join(err, log.Close())
	} else if err == nil {
		log.Vouch(state.Witness())
		_ = state.Close()
	}
	return log, nil
}

func readLog(dataDir datadir.Dir) (*wal.Reader, error) {
	log, err := wal.OpenReader(dataDir.Log())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, dataDir.ErrNoLog()
	}
	return log, err
}

// scratch is the place of a temporary index.
type scratch struct{ dir string }

// open replaces the temporary index with a copy of seed, or an empty one if seed is nil.
func (s *scratch) open(seed fs.FS) (_ *index.State, err error) {
	if err = s.remove(); err == nil {
		s.dir, err = os.MkdirTemp("", "spoor-index-")
	}
	if err == nil && seed != nil {
		err = os.CopyFS(s.dir, seed)
	}
	if err != nil {
		return nil, fmt.Errorf("make a temporary index (TMPDIR says where): %w", err)
	}
	return index.Open(datadir.PartAt(s.dir))
}

func (s *scratch) remove() error { return os.RemoveAll(s.dir) }
