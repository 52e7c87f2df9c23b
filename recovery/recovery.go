// Package recovery turns a data directory into the state at its last record.
//
// It decides nothing and appends nothing: the state it returns is the one at
// the crash, and the broker logs the consequences. What it finds, and what
// [Open] does about it:
//
//	no directory, or a log without records     start fresh
//	an unfinished restore, and no log          refuse
//	a log that ends at its clean-stop mark     resume
//	a log without the mark                     resume, and report a crash
//	a fault in the last block only             cut it, keep it in torn/, report it
//	the same, and no room for a copy           cut it, report it
//	a fault before a later block or segment    refuse
//	the same, but in a payload chunk only      resume, and leave it to the broker
//	a log that ends before the mark            refuse
//	a log that ends before its checkpoint      refuse
//	a log in a newer format                    refuse
//	another user's log, opened by root         refuse
//	a cluster's log                            refuse
//	a log that another process has open        refuse
//	an index that another process has open     refuse
//	a file that the system refuses to open     refuse
//	a checkpoint behind the log                fold the records after it
//	no index, or a damaged one                 rebuild it
//	another log's index                        rebuild it
//	a checkpoint with another chain            rebuild it
//	a checkpoint from before the horizon       rebuild it
//	a checkpoint that later records don't fit  rebuild it
//	a rebuild, and a damaged snapshot          use an earlier one, or the first record
//	a rebuild, a horizon and no sound snapshot refuse
//	a full disk                                spend half of the reserve
//	a record that fits no fold of the log      refuse
//
// A refusal changes no byte of the log. [Inspect] and [Verify] judge by the
// same table and change nothing at all.
//
// This package is a part of the broker, and other modules cannot open a directory
// with it: they use package replay. Nothing in it is promised to them.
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
)

// Options tune [Open]. The zero value gives the defaults.
type Options struct {
	Log wal.Options
	// Memory is the budget that the index keeps to, from the first record that is folded. nil is no limit.
	Memory *memory.Budget
	// Progress, if set, is told now and then how many records have been folded,
	// and of how many. It starts again if a rebuild turns out to be needed.
	Progress func(done, total uint64)
	// Logger, if set, gets a warning for a rebuild and for a torn tail.
	Logger *slog.Logger
	// Copied says that the log has just come from another node, and so is expected to have no index.
	Copied bool
}

func (o *Options) logger() *slog.Logger { return cmp.Or(o.Logger, slog.New(slog.DiscardHandler)) }

// Report says what recovery found.
type Report struct {
	// Fresh says that the log holds no record.
	Fresh bool `json:"fresh"`
	// CleanStop says that the log ends where the broker marked a clean stop.
	CleanStop bool `json:"clean_stop"`
	// TornBytes were found after the last whole block. They are what a crash
	// leaves of an unfinished write, or else a last block that has decayed.
	TornBytes int64 `json:"torn_bytes,omitempty"`
	// TornFile is where Open has kept them, if the disk had room.
	TornFile string `json:"torn_file,omitempty"`
	// Rebuilt says why the index was made anew, if it was.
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
	// The cut comes last, so that no refusal or interruption can lose its report.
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

// Resume returns the state at the end of a data directory's log, which the caller
// has locked. A node of a cluster calls it whenever it begins or ceases to lead.
func Resume(ctx context.Context, dataDir datadir.Dir, log *wal.Reader, options Options) (*index.State, Report, error) {
	dir := indexDir(dataDir.Index().String())
	r := resumer{
		log: log, dir: dir, progress: options.Progress,
		load: func() (*index.State, error) { return index.OpenWithin(dataDir.Index(), options.Memory) },
		restart: func(why string) (*index.State, error) {
			if options.Copied {
				options.logger().Info("building the index of the copied log", "records", log.End().Record)
			} else if why != "" {
				options.logger().Warn("rebuilding the index from the log", "why", why, "records", log.End().Record)
			}
			return dir.recreate(log.ID(), options.Memory)
		},
	}
	state, report, err := r.resume(ctx)
	if err != nil {
		return nil, report, err
	}
	if err := dir.claim(log.ID()); err != nil {
		return nil, report, errors.Join(fmt.Errorf("recover %s: %w", dataDir, err), state.Close())
	}
	return state, report, nil
}

// refuseRoot keeps root from adding files to another user's log, which that user's broker could not open.
// Any other user is stopped by the files' modes.
func refuseRoot(dataDir datadir.Dir) error {
	var log unix.Stat_t
	if os.Geteuid() != 0 || unix.Stat(dataDir.Log().String(), &log) != nil || log.Uid == 0 {
		return nil
	}
	return fmt.Errorf("%s belongs to user %d, whose broker could not open what root adds to it; run this with sudo -u '#%[2]d'", dataDir.Log(), log.Uid)
}

// refuseUnfinishedRestore keeps an empty broker from passing for a restored one.
func refuseUnfinishedRestore(dataDir datadir.Dir) error {
	stage := filepath.Join(dataDir.String(), datadir.RestoringName)
	_, noStage := os.Stat(stage)
	if _, noLog := os.Stat(dataDir.Log().String()); noStage != nil || noLog == nil {
		return nil
	}
	return fmt.Errorf("a restore into %s has not finished; run spoor restore again, or remove %s to start empty", dataDir, stage)
}
