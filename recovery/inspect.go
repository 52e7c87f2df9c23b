package recovery

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

// Inspection is a data directory that no broker runs on, with the state at its
// last record. No broker can start on it until Close.
type Inspection struct {
	Log    *wal.Reader
	State  *index.State
	Report Report
}

// Inspect returns the state that Open would, and changes no byte of the
// directory, which may be read-only. Where Open would rebuild the index, it
// builds one under [os.TempDir], as it does if the index lags by more than memory holds. progress may be nil.
func Inspect(ctx context.Context, dataDir datadir.Dir, progress func(done, total uint64)) (*Inspection, error) {
	log, err := readLog(dataDir)
	if err != nil {
		return nil, err
	}
	in := &Inspection{Log: log}
	dir := dataDir.Index()
	r := resumer{
		log: log, dir: indexDir(dir.String()), progress: progress,
		load:    func() (*index.State, error) { return index.OpenReadOnly(dir) },
		restart: func(string) (*index.State, error) { return openTemporary() },
	}
	if in.State, in.Report, err = r.resume(ctx); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return in, nil
}

// Close releases the directory, and removes any temporary index.
func (in *Inspection) Close() error {
	return errors.Join(in.State.Close(), in.Log.Close())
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

func openTemporary() (*index.State, error) { return index.OpenTemporary(datadir.PartAt(os.TempDir())) }
