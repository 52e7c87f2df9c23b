package api

import (
	"context"
	"errors"

	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// localSource is the Source that does the work in this process, on a running engine or a stopped directory.
type localSource struct {
	open   func(context.Context) (*replay.History, error)
	head   func(context.Context) (attest.Head, error)
	verify func(context.Context, []attest.Head) (*recovery.Verification, error)
	change func(context.Context, func(*engine.Engine) error) error
	// audit, if set, logs the queries that read payloads.
	audit *auditLog
}

// source reads the directory. Each call locks it, and fails with wal.ErrLocked if it cannot.
func (s stoppedDir) source() *localSource {
	return &localSource{
		open: func(context.Context) (*replay.History, error) {
			return replay.Open(s.dataDir, replay.Options{Progress: s.options.Progress})
		},
		head: func(context.Context) (attest.Head, error) {
			log, err := recovery.ReadLog(datadir.Dir(s.dataDir))
			if err != nil {
				return attest.Head{}, err
			}
			defer log.Close()
			return attest.HeadOf(log)
		},
		verify: func(ctx context.Context, heads []attest.Head) (*recovery.Verification, error) {
			return recovery.Verify(ctx, datadir.Dir(s.dataDir), taskProgress("verifying", s.options.Progress), heads...)
		},
		change: s.change,
	}
}

// engineSource reads a running engine.
func engineSource(b *backend, progress func(replay.Progress)) *localSource {
	n := b.engine
	// This commits the records that no client waits for, such as the latest acks.
	commit := func(ctx context.Context) error { return n.Read(ctx, func(*broker.Broker) {}) }
	return &localSource{
		open: func(ctx context.Context) (*replay.History, error) {
			return replay.FromEngine(n, b.services.Lookups, replay.Options{Progress: progress}), commit(ctx)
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
			return verifyDespiteRetention(ctx, n.Log(), func() (v *recovery.Verification, err error) {
				state, err := n.ReadOnlyState(ctx)
				if err != nil {
					return nil, err
				}
				defer func() { err = errors.Join(err, state.Close()) }()
				return recovery.VerifyRunning(ctx, n.Log(), state, taskProgress("verifying", progress), heads...)
			})
		},
		change: func(_ context.Context, work func(*engine.Engine) error) error { return work(n) },
	}
}

// verifyDespiteRetention verifies a second time, under a lease, if retention may have caused the first attempt to
// fail.
func verifyDespiteRetention(ctx context.Context, log *wal.Reader, verify func() (*recovery.Verification, error)) (*recovery.Verification, error) {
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

func taskProgress(name string, progress func(replay.Progress)) func(done, total uint64) {
	if progress == nil {
		return nil
	}
	return func(done, total uint64) { progress(replay.Progress{Task: name, Done: done, Total: total}) }
}

func (l *localSource) query(ctx context.Context, f func(*replay.History) error) error {
	h, err := l.open(ctx)
	if err != nil {
		return err
	}
	end, err := throttle.Begin(ctx)
	if err == nil {
		defer end()
		err = f(h)
	}
	return errors.Join(err, h.Close())
}

// queryResult is [localSource.query] for a query with a result.
func queryResult[T any](ctx context.Context, l *localSource, f func(*replay.History) (T, error)) (result T, err error) {
	err = l.query(ctx, func(h *replay.History) (err error) {
		result, err = f(h)
		return err
	})
	return result, err
}

// search is query for a query with a filter, whose expression may read payloads.
func (l *localSource) search(ctx context.Context, filter replay.Filter, f func(*replay.History, replay.Filter) error) error {
	if l.audit != nil {
		if _, err := l.audit.logSearch(ctx, &filter); err != nil {
			return err
		}
	}
	// A mistyped name must give an error, and not an empty result.
	filter.CheckNames = true
	return l.query(ctx, func(h *replay.History) error { return f(h, filter) })
}

func (l *localSource) Events(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	return l.search(ctx, f, func(h *replay.History, f replay.Filter) error { return h.Events(ctx, f, visit) })
}

func (l *localSource) Follow(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	err := l.search(ctx, f, func(h *replay.History, f replay.Filter) error { return h.Follow(ctx, f, visit) })
	if errors.Is(err, wal.ErrClosed) {
		return ErrStopped
	}
	return err
}

func (l *localSource) Trace(ctx context.Context, s replay.Selector, visit func(replay.Event) error) ([]replay.Copy, error) {
	return queryResult(ctx, l, func(h *replay.History) ([]replay.Copy, error) { return h.Trace(ctx, s, visit) })
}

func (l *localSource) Contents(ctx context.Context, s replay.Selector, visit func(replay.Content) error) (err error) {
	if l.audit != nil {
		if visit, err = l.audit.logEach(ctx, visit); err != nil {
			return err
		}
	}
	return l.query(ctx, func(h *replay.History) error { return h.Contents(ctx, s, visit) })
}

func (l *localSource) Deliveries(ctx context.Context, f replay.Filter, visit func(replay.Delivery) error) error {
	return l.search(ctx, f, func(h *replay.History, f replay.Filter) error { return h.Deliveries(ctx, f, visit) })
}

func (l *localSource) Top(ctx context.Context, f replay.Filter, by replay.Ranking) (ranks []replay.Rank, err error) {
	err = l.search(ctx, f, func(h *replay.History, f replay.Filter) (err error) {
		ranks, err = h.Top(ctx, f, by)
		return err
	})
	return ranks, err
}

func (l *localSource) Consumers(ctx context.Context, f replay.Filter) (consumers []replay.Consumer, err error) {
	err = l.search(ctx, f, func(h *replay.History, f replay.Filter) (err error) {
		consumers, err = h.Consumers(ctx, f)
		return err
	})
	return consumers, err
}

func (l *localSource) State(ctx context.Context, scope replay.Scope) (*replay.State, error) {
	return queryResult(ctx, l, func(h *replay.History) (*replay.State, error) { return h.State(ctx, scope) })
}

func (l *localSource) Postmortem(ctx context.Context, at replay.When) (*replay.Postmortem, error) {
	return queryResult(ctx, l, func(h *replay.History) (*replay.Postmortem, error) { return h.Postmortem(ctx, at) })
}

func (l *localSource) Access(ctx context.Context) (*replay.Access, error) {
	return queryResult(ctx, l, func(h *replay.History) (*replay.Access, error) { return h.Access(ctx) })
}

func (l *localSource) Head(ctx context.Context) (*attest.Head, error) {
	head, err := l.head(ctx)
	return &head, err
}

func (l *localSource) Verify(ctx context.Context, heads ...attest.Head) (*recovery.Verification, error) {
	return l.verify(ctx, heads)
}

func (l *localSource) Apply(ctx context.Context, c Change) (err error) {
	var hash []byte
	switch c.Type {
	case SetTags:
		return l.change(ctx, func(n *engine.Engine) error { return c.setTags(ctx, n) })
	case replay.UserAdd, replay.UserChange:
		// Hashing a password is too slow for a step.
		if hash, err = auth.Hash(c.Password); err != nil {
			return err
		}
	}
	return l.change(ctx, func(n *engine.Engine) error {
		return n.Do(ctx, func(b *broker.Broker) error { return c.apply(b, hash) })
	})
}
