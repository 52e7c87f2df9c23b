// Package api carries an operator's questions and changes to a broker: over
// HTTP while it runs, and straight to its data directory while it does not.
//
// Invariant: both ways end in the same code, so they give the same answers.
package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// A Source answers for one broker. The methods are those of [replay.History].
type Source interface {
	Inquirer
	Events(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error
	// Follow ends with ErrStopped when no more events can come.
	Follow(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error
	State(ctx context.Context, scope replay.Scope) (*replay.State, error)
	Messages(ctx context.Context, scope replay.Scope, visit func(replay.Message) error) error
	Access(ctx context.Context) (*replay.Access, error)
	Verify(ctx context.Context, heads ...attest.Head) (*recovery.Verification, error)
	// Apply returns once the change is durable.
	Apply(ctx context.Context, c Change) error
}

// ErrStopped means that an answer needs a broker that runs, and none does any more.
var ErrStopped = errors.New("the broker has stopped")

// Options say how to use a data directory.
type Options struct {
	// Progress, if set, is told how far long work has got.
	Progress func(replay.Progress)
	// Version and Logger are for the broker that a change starts where none runs.
	Version string
	Logger  *slog.Logger
	// Patience is how long to wait for a directory that is in use and has no
	// socket that answers, as while a broker starts or stops.
	Patience time.Duration
	// Server, if set, is the URL of a broker's HTTP port, to ask in place of the
	// directory. Password is that of its user, unless the URL has one.
	Server, Password string
	// Operator is who asks, for a running broker to log with what reads payloads or password hashes.
	Operator string

	// noGuest is as in node.Config.
	noGuest bool
}

const retryGap = 50 * time.Millisecond

// Use calls f with the source for a data directory: the broker that runs on
// it, or else the directory. If the directory turns out to be in use, f has
// been told nothing and is called again.
func Use(ctx context.Context, dataDir string, options Options, f func(Source) error) error {
	if options.Server != "" {
		c, err := newRemoteClient(options.Server, options.Password, options.Progress)
		if err != nil {
			return err
		}
		return f(c)
	}
	for deadline := time.Now().Add(options.Patience); ; {
		probe, dialErr := dial(ctx, dataDir)
		if dialErr == nil {
			probe.Close()
			c := newClient(dataDir, options.Progress)
			c.operator = options.Operator
			defer c.http.CloseIdleConnections()
			return f(c)
		}
		err := f(directory(dataDir, options))
		if !errors.Is(err, wal.ErrLocked) {
			return err
		}
		if errors.Is(dialErr, fs.ErrPermission) {
			return fmt.Errorf("a broker runs on %s, and only its own user may ask it; run this as that user: %w", dataDir, dialErr)
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s is in use, and no broker answers on its socket: one is still recovering, or another command is at work; try again later. "+
				"If the broker runs on another machine or has no socket, ask it with --server", dataDir)
		}
		select {
		case <-time.After(retryGap):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
