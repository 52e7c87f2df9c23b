package recovery

import (
	"context"
	"errors"
	"io/fs"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

// Inspection is a stopped broker's data directory, with the state at its last record. No broker can start on it until Close.
type Inspection struct {
	Log    *wal.Reader
	State  *index.State
	Report Report
}

// Inspect returns the state that Open would, but changes nothing in the directory, which may be read-only. It uses a
// temporary index under [os.TempDir] if Open would rebuild the index, or if the records after the checkpoint do not fit in
// memory. progress may be nil.
func Inspect(ctx context.Context, dataDir datadir.Dir, progress func(done, total uint64)) (*Inspection, error) {
	log, err := readLog(dataDir)
	if err != nil {
		return nil, err
	}
	state, report, err := loadState(ctx, log, indexDir{path: dataDir.Index(), readOnly: true}, Options{Progress: progress})
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return &Inspection{Log: log, State: state, Report: report}, nil
}

// Close releases the directory, and removes any temporary index.
func (in *Inspection) Close() error {
	return errors.Join(in.State.Close(), in.Log.Close())
}

// ReadLog opens a stopped broker's log. The log ends at the same record as the state from [Inspect]. On a node of a cluster,
// the index may show that more of the log is committed than the log itself does.
func ReadLog(dataDir datadir.Dir) (*wal.Reader, error) {
	log, err := readLog(dataDir)
	if err != nil || log.Last().Index == log.End().Block {
		return log, err
	}
	// A damaged index gives no information, but does not mean that the log is damaged.
	if state, err := index.OpenReadOnly(dataDir.Index()); datadir.IsSystemError(err) {
		return nil, errors.Join(err, log.Close())
	} else if err == nil {
		log.MarkCommitted(state.CommitPosition())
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
