package api

import (
	"context"
	"errors"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/live"
	"github.com/spoormq/spoor/wal"
)

// local is the Source that does the work, in this process.
type local struct {
	open   func(context.Context) (*replay.History, error)
	head   func(context.Context) (attest.Head, error)
	verify func(context.Context, []attest.Head) (*recovery.Verification, error)
	change func(context.Context, func(changer) error) error
}

// directory answers from a data directory that no broker runs on. Each call
// takes the directory for itself, and fails with wal.ErrLocked if it cannot.
func directory(dataDir string, options Options) *local {
	return &local{
		open: func(context.Context) (*replay.History, error) {
			return replay.Open(dataDir, replay.Options{Progress: options.Progress})
		},
		head: func(context.Context) (attest.Head, error) {
			log, err := recovery.ReadLog(datadir.At(dataDir))
			if err != nil {
				return attest.Head{}, err
			}
			defer log.Close()
			return attest.HeadOf(log)
		},
		verify: func(ctx context.Context, heads []attest.Head) (*recovery.Verification, error) {
			return recovery.Verify(ctx, datadir.At(dataDir), task("verifying", options.Progress), heads...)
		},
		change: stopped{dataDir, options}.change,
	}
}

// A host is a running node.
type host interface {
	live.Node
	Lookups() *lookup.Index
	Questions() *throttle.Limiter
	changer
	Look(context.Context, func(*broker.Broker)) error
	Survey(context.Context, func(*broker.Survey)) error
}

// served is a host with the look-ups that are kept up beside it.
type served struct {
	*engine.Node
	lookups *lookup.Index
	// cluster is nil on a single node.
	cluster *cluster.Spell
}

func (s served) Lookups() *lookup.Index { return s.lookups }

// running answers from a node.
func running(n host, progress func(replay.Progress)) *local {
	// A look commits what nobody waits for, such as the latest acks.
	commit := func(ctx context.Context) error { return n.Look(ctx, func(*broker.Broker) {}) }
	return &local{
		open: func(ctx context.Context) (*replay.History, error) {
			return replay.Of(live.Broker{Node: n, Lookups: n.Lookups()}, replay.Options{Progress: progress}), commit(ctx)
		},
		head: func(ctx context.Context) (attest.Head, error) {
			if err := commit(ctx); err != nil {
				return attest.Head{}, err
			}
			return attest.HeadOf(n.Log())
		},
		verify: func(ctx context.Context, heads []attest.Head) (*recovery.Verification, error) {
			end, err := throttle.Begin(ctx)
			if err != nil {
				return nil, err
			}
			defer end()
			ctx, release, err := n.AdmitFold(ctx)
			if err != nil {
				return nil, err
			}
			defer release()
			return outrunRetention(ctx, n.Log(), func() (v *recovery.Verification, err error) {
				view, err := n.View(ctx)
				if err != nil {
					return nil, err
				}
				defer func() { err = errors.Join(err, view.Close()) }()
				return recovery.VerifyRunning(ctx, n.Log(), view, task("verifying", progress), heads...)
			})
		},
		change: func(_ context.Context, work func(changer) error) error { return work(n) },
	}
}

// outrunRetention verifies again, and asks retention to wait, if that may be why the first try has failed.
func outrunRetention(ctx context.Context, log *wal.Reader, verify func() (*recovery.Verification, error)) (*recovery.Verification, error) {
	kept := log.Kept()
	if v, err := verify(); err == nil && v.OK || log.Kept() == kept {
		return v, err
	}
	lease, err := log.Lease(ctx)
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	v, err := verify()
	if err == nil && !v.OK && lease.Revoked() {
		return nil, errors.New("retention or an erasure could not wait for the check, and may be why it has failed; try again, or verify a backup")
	}
	return v, err
}

func task(name string, progress func(replay.Progress)) func(done, total uint64) {
	if progress == nil {
		return nil
	}
	return func(done, total uint64) { progress(replay.Progress{Task: name, Done: done, Total: total}) }
}

func (l *local) ask(ctx context.Context, question func(*replay.History) error) error {
	h, err := l.open(ctx)
	if err != nil {
		return err
	}
	end, err := throttle.Begin(ctx)
	if err == nil {
		defer end()
		err = question(h)
	}
	return errors.Join(err, h.Close())
}

// result is ask for a question with a result.
func result[T any](ctx context.Context, l *local, question func(*replay.History) (T, error)) (answer T, err error) {
	err = l.ask(ctx, func(h *replay.History) (err error) {
		answer, err = question(h)
		return err
	})
	return answer, err
}

// checked has a mistyped name end in an error, and not in an empty answer.
func checked(f replay.Filter) replay.Filter {
	f.CheckNames = true
	return f
}

func (l *local) Events(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	return l.ask(ctx, func(h *replay.History) error { return h.Events(ctx, checked(f), visit) })
}

func (l *local) Follow(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	err := l.ask(ctx, func(h *replay.History) error { return h.Follow(ctx, checked(f), visit) })
	if errors.Is(err, wal.ErrClosed) {
		return ErrStopped
	}
	return err
}

func (l *local) State(ctx context.Context, scope replay.Scope) (*replay.State, error) {
	return result(ctx, l, func(h *replay.History) (*replay.State, error) { return h.State(ctx, scope) })
}

func (l *local) Messages(ctx context.Context, scope replay.Scope, visit func(replay.Message) error) error {
	return l.ask(ctx, func(h *replay.History) error { return h.Messages(ctx, scope, visit) })
}

func (l *local) Access(ctx context.Context) (*replay.Access, error) {
	return result(ctx, l, func(h *replay.History) (*replay.Access, error) { return h.Access(ctx) })
}

func (l *local) Verify(ctx context.Context, heads ...attest.Head) (*recovery.Verification, error) {
	return l.verify(ctx, heads)
}

func (l *local) Apply(ctx context.Context, c Change) error {
	if c.Type == SetTags {
		return l.change(ctx, func(n changer) error { return c.setTags(ctx, n) })
	}
	step, err := c.step()
	if err != nil {
		return err
	}
	return l.change(ctx, func(n changer) error { return n.Do(ctx, step) })
}
