package api

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
)

// IsStopped reports whether no broker answers on a data directory. It is false if this user may not find out.
func IsStopped(dataDir string) bool {
	probe, err := dial(context.Background(), dataDir)
	if err == nil {
		probe.Close()
	}
	return err != nil && !errors.Is(err, fs.ErrPermission)
}

// isNew reports whether the directory has no log yet.
func (s stopped) isNew() bool {
	_, err := os.Stat(datadir.At(s.dataDir).Log().String())
	return errors.Is(err, fs.ErrNotExist)
}

// withNode runs a broker without ports while f does. It creates a missing directory.
func (s stopped) withNode(ctx context.Context, f func(*engine.Node) error) error {
	n, err := engine.Open(ctx, engine.Config{
		DataDir: s.dataDir, Version: s.options.Version, Logger: s.options.Logger, Progress: task("recovering", s.options.Progress),
		NoGuest: s.options.noGuest,
	})
	if err != nil {
		return err
	}
	return errors.Join(f(n), n.Close())
}

// withScratchNode is withNode in a temporary directory. A change to a new directory is tried
// there first, so that one that fails leaves no directory behind.
func (s stopped) withScratchNode(ctx context.Context, f func(*engine.Node) error) (err error) {
	if s.dataDir, err = os.MkdirTemp("", "spoor-scratch-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.dataDir)
	return s.withNode(ctx, f)
}

func (s stopped) change(ctx context.Context, work func(changer) error) error {
	f := func(n *engine.Node) error { return work(n) }
	if s.isNew() {
		if err := s.withScratchNode(ctx, f); err != nil {
			return err
		}
	}
	return s.withNode(ctx, f)
}
