package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

// Options tune [Open]. The zero value gives the defaults.
type Options struct {
	Log wal.Options
	// Memory is the budget that the index stays within, also during recovery. nil is no limit.
	Memory *memory.Budget
	// Progress, if set, is called now and then with the records folded so far and the total. The count restarts if a rebuild
	// turns out to be needed.
	Progress func(done, total uint64)
	// Logger, if set, gets a warning for a rebuild and for a torn tail.
	Logger *slog.Logger
	// Copied says that the log was just copied from another node, so a missing index is expected.
	Copied bool
}

func (o *Options) logger() *slog.Logger { return cmp.Or(o.Logger, slog.New(slog.DiscardHandler)) }

// Report says what recovery found.
type Report struct {
	// Fresh says that the log has no record.
	Fresh bool `json:"fresh"`
	// CleanStop says that the log ends where the broker marked a clean stop.
	CleanStop bool `json:"clean_stop"`
	// TornBytes counts the bytes after the last whole block. They are an unfinished write from a crash, or a last block that
	// the disk has damaged.
	TornBytes int64 `json:"torn_bytes,omitempty"`
	// TornFile is where Open has saved those bytes, if the disk had room.
	TornFile string `json:"torn_file,omitempty"`
	// Rebuilt says why the index was rebuilt, if it was.
	Rebuilt string `json:"rebuilt,omitempty"`
	// Replayed counts the records that were folded.
	Replayed uint64 `json:"replayed"`
}

// Recovered is a locked data directory, with the state at its last record. The
// caller runs Log, and closes State and then Log.
type Recovered struct {
	Log    *wal.Writer
	State  *index.State
	Report Report
}

// Open creates or locks a data directory and recovers it.
func Open(ctx context.Context, dataDir datadir.Dir, options Options) (*Recovered, error) {
	if err := errors.Join(refuseRoot(dataDir), refuseUnfinishedRestore(dataDir)); err != nil {
		return nil, err
	}
	log, err := wal.Open(dataDir.Log(), options.Log)
	if errors.Is(err, wal.ErrClustered) {
		err = fmt.Errorf("%w; start the node with its cluster settings, or if that cluster is lost for good, see spoor cluster detach", err)
	}
	if err != nil {
		return nil, err
	}
	state, report, err := recoverLog(ctx, dataDir, log, options)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return &Recovered{Log: log, State: state, Report: report}, nil
}

// OpenReplica is Open for a node of a cluster. The state is at the last record that is known to be committed.
func OpenReplica(ctx context.Context, dataDir datadir.Dir, options Options) (*wal.Replica, *index.State, error) {
	if err := refuseRoot(dataDir); err != nil {
		return nil, nil, err
	}
	log, err := wal.OpenReplica(dataDir.Log(), options.Log)
	if err != nil {
		return nil, nil, err
	}
	state, _, err := recoverLog(ctx, dataDir, log, options)
	if err != nil {
		return nil, nil, errors.Join(err, log.Close())
	}
	return log, state, nil
}

// lockedLog is a wal.Writer or a wal.Replica.
type lockedLog interface {
	Reader() *wal.Reader
	CutTornTail(keepDir string) (string, error)
}

func recoverLog(ctx context.Context, dataDir datadir.Dir, log lockedLog, options Options) (*index.State, Report, error) {
	tail := log.Reader().Tail()
	// A torn tail is copied before it is cut.
	if err := dataDir.MakeRoomToStart(tail.TornBytes); err != nil {
		return nil, Report{}, err
	}
	state, report, err := Resume(ctx, dataDir, log.Reader(), options)
	if err != nil {
		return nil, report, err
	}
	// Truncation comes last, so that no refusal or interruption can lose the report of it.
	if report.TornFile, err = log.CutTornTail(dataDir.Torn()); err != nil {
		return nil, report, errors.Join(fmt.Errorf("recover %s: %w", dataDir, err), state.Close())
	}
	if logger := options.logger(); tail.TornBytes > 0 {
		logger.Warn("cut a torn tail from the log: an unfinished write, unless the disk has damaged a committed last block",
			"segment", tail.Path, "offset", tail.Offset, "bytes", tail.TornBytes, "found", tail.TornReason, "kept", report.TornFile)
		if report.TornFile == "" {
			logger.Warn("the disk had no room for a copy of the torn tail", "discarded_bytes", tail.TornBytes)
		}
	}
	return state, report, nil
}

// refuseRoot keeps root from adding files to another user's log, since that user's broker could not open them. Any other
// user is stopped by file permissions.
func refuseRoot(dataDir datadir.Dir) error {
	var log unix.Stat_t
	if os.Geteuid() != 0 || unix.Stat(dataDir.Log(), &log) != nil || log.Uid == 0 {
		return nil
	}
	return fmt.Errorf("%s belongs to user %d, whose broker could not open what root adds to it; run this with sudo -u '#%[2]d'", dataDir.Log(), log.Uid)
}

// refuseUnfinishedRestore keeps an empty broker from being mistaken for a restored one.
func refuseUnfinishedRestore(dataDir datadir.Dir) error {
	stage := filepath.Join(dataDir.String(), datadir.RestoringName)
	_, noStage := os.Stat(stage)
	if _, noLog := os.Stat(dataDir.Log()); noStage != nil || noLog == nil {
		return nil
	}
	return fmt.Errorf("a restore into %s has not finished; run spoor restore again, or remove %s to start empty", dataDir, stage)
}

// ReplaceLog replaces the log of a data directory that is not in use with the log in staged, which is inside that directory.
// It first removes the index, and the saved torn tails, which may contain payloads that have since been erased.
func ReplaceLog(dataDir datadir.Dir, staged string) error {
	if err := errors.Join(indexDir{path: dataDir.Index()}.clear(), os.RemoveAll(dataDir.Torn())); err != nil {
		return err
	}
	return logdir.ReplaceLog(dataDir.Log(), staged)
}
