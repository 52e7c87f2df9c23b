// Package replay queries a broker's history: its events, the path of a message, the state at any record, and crashes. Events are
// the public form of the log's records. Queries change nothing.
//
// Invariant: a result depends on the log alone, so a running broker, its stopped directory and a copy of that directory all give
// the same one.
//
// Each query is a method of [History], in a file for its subject. mapping.go gives each record its event type, read.go emits a
// record's events, and describe.go fills in their fields. held.go selects among the messages that are queued, failure.go says
// why one has failed, and where*.go evaluate expressions. Package republish publishes past messages again.
//
// The promised API is [Open], [ParseWhen], [Types], and the types, constants and errors that go with them.
package replay

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

// Options tune a [History]. The zero value gives the defaults.
type Options struct {
	// Progress, if set, is called periodically with a query's progress, from the goroutine that runs the query.
	Progress func(Progress)
}

// Progress reports how many of its records a task has read, or else carries a Note or an Unread count.
type Progress struct {
	Task  string `json:"task"`
	Done  uint64 `json:"done"`
	Total uint64 `json:"total"`
	// Note tells the user what the result leaves out, such as history that retention has removed.
	Note string `json:"note,omitempty"`
	// Unread is the count so far. It is sent before the next item whenever it has grown, and finally with a Note.
	Unread *Unread `json:"unread,omitempty"`
}

func (o Options) report(task string, done, total uint64) {
	if o.Progress != nil {
		o.Progress(Progress{Task: task, Done: done, Total: total})
	}
}

func (o Options) note(format string, args ...any) {
	if o.Progress != nil {
		o.Progress(Progress{Note: fmt.Sprintf(format, args...)})
	}
}

func (o Options) searching(done, total uint64) { o.report("searching the log", done, total) }

// noteLoss reports a record that a salvage could not read, unless n is 0.
func (o Options) noteLoss(n record.Number) {
	if n != 0 {
		o.note("record %d was lost to damage, so events and names may be missing; spoor log --type lost,salvage lists all that were", n)
	}
}

// History is one broker's log. It is safe for concurrent use.
type History struct {
	log     *wal.Reader
	lookups *lookup.Index
	options Options
	// A History has either a running broker or the directory of a stopped one.
	broker  Engine
	dataDir string
	// periods caches the clock periods of a stopped broker's log.
	periods atomic.Pointer[record.ClockPeriods]
}

// Open returns the history in a stopped broker's data directory, which may be read-only. No broker can start on the directory
// until Close. If a broker is running on it, the error matches [wal.ErrLocked].
func Open(dataDir string, options Options) (*History, error) {
	log, err := recovery.ReadLog(datadir.Dir(dataDir))
	if err != nil {
		return nil, err
	}
	return &History{log: log, lookups: lookup.Open(dataDir, log), options: options, dataDir: dataDir}, nil
}

// Engine is what a History needs of a broker that runs in this process. It is not a promised API.
type Engine interface {
	Log() *wal.Reader
	// ReadOnlyState returns the state at a committed record, for the caller to close.
	ReadOnlyState(context.Context) (*index.State, error)
	// AdmitReadOnlyState waits for the memory to read the current state, and AdmitFold for the memory to rebuild an earlier one.
	AdmitReadOnlyState(context.Context) (release func(), err error)
	AdmitFold(context.Context) (_ context.Context, release func(), err error)
	// Clock returns the current log time, and the periods that convert log times to wall-clock times.
	Clock(context.Context) (record.ClockReading, error)
	// Parameters returns the parameters of one component that are set now.
	Parameters(ctx context.Context, component string) ([]*record.Parameter, error)
}

// FromEngine returns the history of a running broker, which must outlive its queries. If lookups is nil, the History
// loads its own. It is not a promised API.
func FromEngine(engine Engine, lookups *lookup.Index, options Options) *History {
	h := &History{log: engine.Log(), lookups: lookups, options: options, broker: engine}
	if h.lookups == nil {
		h.lookups = lookup.Open(datadir.OfLog(h.log.Dir()).String(), h.log)
	}
	return h
}

// Close releases the data directory, if Open took it.
func (h *History) Close() error {
	if h.broker != nil {
		return nil
	}
	return h.log.Close()
}

// ending reports how the log of a stopped broker ends.
func (h *History) ending() Ending {
	if h.broker != nil {
		return Ending{}
	}
	tail := h.log.Tail()
	return Ending{Crashed: !tail.CleanStop && h.log.End().Record > 0, TornBytes: tail.TornBytes}
}

// withState calls use with the state at a point, or at the last record if at is zero.
func (h *History) withState(ctx context.Context, at When, use func(*index.State) error) (err error) {
	state, release, err := h.openState(ctx, at)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, release()) }()
	h.options.noteLoss(state.Gap())
	if damage := index.Guard(func() { err = use(state) }); damage != nil {
		return damage
	}
	return err
}

func (h *History) openState(ctx context.Context, at When) (state *index.State, release func() error, err error) {
	if !at.IsZero() {
		n, err := h.recordAt(ctx, at)
		if err != nil {
			return nil, nil, err
		}
		p := &pastState{history: h}
		state, err = p.at(ctx, record.Number(n))
		return state, p.close, err
	}
	if h.broker != nil {
		leave, err := h.broker.AdmitReadOnlyState(ctx)
		if err != nil {
			return nil, nil, err
		}
		if state, err = h.broker.ReadOnlyState(ctx); err != nil {
			leave()
			return nil, nil, err
		}
		return state, func() error { defer leave(); return state.Close() }, nil
	}
	in, err := recovery.Inspect(ctx, datadir.Dir(h.dataDir), func(done, total uint64) { h.options.report("rebuilding the state", done, total) })
	if err != nil {
		return nil, nil, err
	}
	return in.State, in.Close, nil
}
