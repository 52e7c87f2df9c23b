// Package retention looks after a running broker's storage, in the background:
// snapshots, the archive, retention, erasure, scrubbing and repair, and holding
// publishers back when the disk or memory runs short.
//
// Invariant: nothing is removed that the present state refers to, and the base
// snapshot with the log after it always rebuilds that state. Every piece of
// work can be cut short at any point, and is taken up again by the next keeper.
package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

const (
	// roundEvery is the longest pause between two rounds of a chore, and retryAfter that after a failed one.
	roundEvery = 250 * time.Millisecond
	retryAfter = 5 * time.Second

	// DefaultMaxAge is how long history is kept, if there is room.
	DefaultMaxAge = 30 * 24 * time.Hour
	// LeastMaxSize leaves room for a few segments and for the writes in flight.
	LeastMaxSize        = 128 << 20
	leastPayloadMaxSize = 16 << 20

	defaultArchiveAfter = 8
)

// Options say how storage is kept. The zero value gives the defaults.
type Options struct {
	// MaxAge is how long records are kept: 30 days by default.
	MaxAge time.Duration
	// MaxSize bounds the data directory. History is shortened to stay below it,
	// and if that is not enough, publishers are blocked. Without it, history is
	// shortened to half of the space that is free or Spoor's, and a backlog may
	// grow until the disk is full.
	MaxSize int64
	// PayloadMaxAge and PayloadMaxSize, if set, drop payloads earlier than their
	// records. The size is that of the files that still have all of theirs.
	PayloadMaxAge  time.Duration
	PayloadMaxSize int64
	// Strict blocks publishers rather than drop anything for the sake of a size.
	Strict bool
	// LowerAtOnce is for a simulation: no limit waits for [Keeper.ApplyLimits].
	LowerAtOnce bool

	// SnapshotEvery is the least effort between two snapshots. A record counts
	// 4, and each queue entry that it moves 1 more.
	SnapshotEvery uint64
	// ArchiveAfter is how many closed segments make it worth archiving: 8 by default.
	ArchiveAfter int
	// NoArchive leaves segments as they were written, unless retention or an erasure rewrites them.
	NoArchive bool

	// ScrubRate is how many bytes of the log are checked for damage in a second: 8 MiB by default. NoScrub checks none.
	ScrubRate int64
	NoScrub   bool

	// Peers is set in a cluster. It returns the other nodes, to repair this one's log from.
	Peers func() []Source
	// FetchSnapshot is set in a cluster. It offers take other nodes' snapshots of a record until that accepts one.
	FetchSnapshot func(ctx context.Context, record uint64, take func(io.Reader) error) error
	// Barrier is set in a cluster. It returns once this node's log has all that was committed when it was called.
	Barrier func(context.Context) error
	// Erased, if set, is told up to which record this node has carried out every erasure that has ended.
	Erased func(record uint64)

	Logger *slog.Logger
}

// Check says what is wrong with options that come from a user.
func (o *Options) Check() error {
	switch {
	case o.MaxAge < 0 || o.PayloadMaxAge < 0 || o.MaxSize < 0 || o.PayloadMaxSize < 0:
		return errors.New("an age or a size cannot be negative; leave it out for the default")
	case o.MaxSize > 0 && o.MaxSize < LeastMaxSize:
		return fmt.Errorf("the data directory needs a size limit of at least %d MiB", LeastMaxSize>>20)
	case o.PayloadMaxAge > cmp.Or(o.MaxAge, DefaultMaxAge):
		return errors.New("payloads cannot be kept longer than their records; raise the age for records too")
	case o.PayloadMaxSize > 0 && o.PayloadMaxSize < leastPayloadMaxSize:
		return fmt.Errorf("payloads need a size limit of at least %d MiB", leastPayloadMaxSize>>20)
	case o.Strict && o.PayloadMaxSize > 0:
		return errors.New("strict retention drops nothing for the sake of a size, so it cannot have a size for payloads; give them an age")
	}
	return nil
}

// OptionsFor returns the options that ask for limits.
func OptionsFor(l record.Limits) Options {
	return Options{MaxAge: l.MaxAge, PayloadMaxAge: l.PayloadMaxAge, MaxSize: l.MaxSize, PayloadMaxSize: l.PayloadMaxSize, Strict: l.Strict}
}

// limits returns those that the options ask for, which need not be in force.
func (o *Options) limits() record.Limits {
	maxAge := cmp.Or(o.MaxAge, DefaultMaxAge)
	return record.Limits{MaxAge: maxAge, PayloadMaxAge: cmp.Or(o.PayloadMaxAge, maxAge), MaxSize: o.MaxSize, PayloadMaxSize: o.PayloadMaxSize, Strict: o.Strict}
}

// Keeper does the work for one node.
type Keeper struct {
	node    *engine.Node
	storage *wal.Store
	log     *wal.Reader
	dir     datadir.Dir
	options Options
	logger  *slog.Logger

	stop    context.CancelFunc
	workers sync.WaitGroup
	// grown holds at most one signal, that the log has grown enough to call for a round.
	grown chan struct{}

	// memoryLimit is 0 if there is none.
	memoryLimit int64

	gauge  gauge
	limits atomic.Pointer[Limits]
	// failure is the outcome of the latest round of tend.
	failure atomic.Pointer[error]

	removals removals
	scrubber scrubber

	// work is held for a round or an erasure, before any wal.Upkeep, and guards what follows.
	work       sync.Mutex
	schedule   schedule
	retention  retention
	limitState limitState
	// erasuresDone says that no erasure is unfinished.
	erasuresDone bool
	duties       duties
}

// New returns a keeper that works only when it is told to.
func New(n *engine.Node, options Options) *Keeper {
	options.SnapshotEvery = cmp.Or(options.SnapshotEvery, defaultSnapshotEvery)
	options.ArchiveAfter = cmp.Or(options.ArchiveAfter, defaultArchiveAfter)
	k := &Keeper{
		node: n, storage: n.Storage(), log: n.Log(), dir: datadir.OfLog(n.Log().Dir()), options: options,
		logger: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		stop:   func() {}, grown: make(chan struct{}, 1), removals: removals{step: semaphore.NewWeighted(1)}, memoryLimit: n.Memory().Limit(),
	}
	k.scrubber.damaged = map[string]bool{}
	n.PeekState(func(state *index.State) { k.limitState.recorded, k.limitState.number = retentionIn(state) })
	// Should the decision fail, the gauge goes by the settings until a round has made it.
	k.limits.Store(&Limits{InForce: options.limits()})
	_ = k.decideLimits()
	return k
}

// Start returns a keeper that works by itself. Call it before clients are
// served, so that a full disk blocks the first publisher, and close it before its node.
func Start(n *engine.Node, options Options) *Keeper {
	k := New(n, options)
	_ = k.watch() // the next look reports a failure
	// A single broker's limits are recorded however briefly it runs. A leader's commit could take long, and is left to the first round.
	if options.FetchSnapshot == nil {
		_ = k.updateLimits(context.Background()) // which also reports a failure
	}
	var ctx context.Context
	ctx, k.stop = context.WithCancel(context.Background())
	k.workers.Go(func() { k.watchWrites(ctx) })
	k.workers.Go(func() { k.repeat(ctx, k.grown, k.tend) })
	k.workers.Go(func() { k.repeat(ctx, nil, k.archiveGently) })
	k.startScrubbing(ctx)
	return k
}

// Close interrupts the work and waits for it.
func (k *Keeper) Close() {
	k.stop()
	k.workers.Wait()
}

// Round does all the work that is due, at full speed.
func (k *Keeper) Round(ctx context.Context) error {
	return errors.Join(k.measure(), k.tend(ctx), k.archive(ctx, nil), k.watch())
}

// repeat does a chore until the keeper or its node stops. A failed chore has
// lost nothing, so it is tried again.
func (k *Keeper) repeat(ctx context.Context, wake <-chan struct{}, chore func(context.Context) error) {
	for ctx.Err() == nil {
		pause, wake := roundEvery, wake
		if err := chore(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, engine.ErrDeposed) {
			k.logger.Error("work on the log's storage failed; will try again", "error", err)
			pause, wake = retryAfter, nil
		}
		select {
		case <-time.After(pause):
		case <-wake:
		case <-ctx.Done():
		case <-k.node.Failed():
			return
		}
	}
}

// tend does the work that cannot wait. A follower decides nothing, and does as its leader has done.
// Beyond that, none of it waits for the rest to succeed.
func (k *Keeper) tend(ctx context.Context) (err error) {
	defer func() { k.failure.Store(&err) }()
	k.work.Lock()
	defer k.work.Unlock()
	unread := k.follow(ctx)
	if unread != nil && k.options.FetchSnapshot != nil {
		return unread // there may be duties in what was not read
	}
	if err := k.obey(ctx); err != nil {
		return errors.Join(unread, err)
	}
	if err := k.updateLimits(ctx); err != nil {
		return errors.Join(unread, err)
	}
	if k.node.Follows() {
		return errors.Join(k.retain(ctx), k.removeLeftoversAsTold(ctx))
	}
	return errors.Join(unread, k.resumeErasures(ctx), k.snapshotIfDue(ctx), k.retain(ctx), k.removeLeftoversAsTold(ctx))
}

// note logs a record and waits until it is committed.
func (k *Keeper) note(ctx context.Context, r record.Record) error {
	return k.node.Do(ctx, func(b *broker.Broker) error { b.Note(r); return nil })
}

// inForce returns the definitions of one type.
func inForce[R record.Record](k *Keeper) (found []index.Definition) {
	k.node.PeekState(func(state *index.State) { found = index.DefinitionsOf[R](state) })
	return found
}

// upkeep runs f with the sole right to change the log's files. Work that would
// take the disk's last bytes from the broker is given up.
func (k *Keeper) upkeep(ctx context.Context, f func(*wal.Upkeep) error) error {
	u, err := k.storage.Upkeep(ctx)
	if err != nil {
		return err
	}
	defer u.End()
	u.FileSize, u.Pause = k.gauge.read().fileSize(), k.checkRoom
	return errors.Join(f(u), k.measure())
}

// remove is upkeep for work that removes records or payloads. A legal hold ends it with ErrHeld.
func (k *Keeper) remove(ctx context.Context, f func(*wal.Upkeep) error) error {
	return k.upkeep(ctx, func(u *wal.Upkeep) error {
		u.RevokeLeases()
		u.Permit = func() (func(), error) { return k.permitRemoval(ctx) }
		return f(u)
	})
}
