package api

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/recovery"
)

// stoppedDir is a data directory that no broker runs on.
type stoppedDir struct {
	dataDir string
	options Options
	// noGuest is passed to [engine.Config].
	noGuest bool
}

// skipStopped is for a [dispatch] that has nothing to do on a stopped directory.
func skipStopped(stoppedDir) error { return nil }

func (s stoppedDir) inspect(ctx context.Context, f func(*recovery.Inspection) error) error {
	in, err := recovery.Inspect(ctx, datadir.Dir(s.dataDir), taskProgress("rebuilding the state", s.options.Progress))
	if err != nil {
		return err
	}
	return errors.Join(f(in), in.Close())
}

// isNew reports whether the directory has no log yet.
func (s stoppedDir) isNew() bool {
	_, err := os.Stat(datadir.Dir(s.dataDir).Log())
	return errors.Is(err, fs.ErrNotExist)
}

// withEngine runs an engine without ports while f runs. It creates a missing directory.
func (s stoppedDir) withEngine(ctx context.Context, f func(*engine.Engine) error) error {
	n, err := engine.Open(ctx, engine.Config{
		DataDir: s.dataDir, Version: s.options.Version, Logger: s.options.Logger, Progress: taskProgress("recovering", s.options.Progress),
		NoGuest: s.noGuest,
	})
	if err != nil {
		return err
	}
	return errors.Join(f(n), n.Close())
}

// withScratchEngine is withEngine in a temporary directory. A change to a new directory is tried there first, so that
// a failed change leaves no directory behind.
func (s stoppedDir) withScratchEngine(ctx context.Context, f func(*engine.Engine) error) (err error) {
	if s.dataDir, err = os.MkdirTemp("", "spoor-scratch-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.dataDir)
	return s.withEngine(ctx, f)
}

// change runs f on an engine that it starts for the purpose.
func (s stoppedDir) change(ctx context.Context, f func(*engine.Engine) error) error {
	if s.isNew() {
		if err := s.withScratchEngine(ctx, f); err != nil {
			return err
		}
	}
	return s.withEngine(ctx, f)
}
