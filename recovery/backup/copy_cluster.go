package backup

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	locksFolder    = "locks"
	lockFormat     = "%d-%d"
	renewLockAfter = 30 * time.Second
	// A lock expires after maxLockAge, plus one transfer, plus an allowance for clock skew.
	maxLockAge = time.Minute
	lockExpiry = 5 * time.Minute
)

// A storeLock makes one node of a cluster the only writer to a store, since another node's cleanup would delete its pieces.
// Each writer puts an object named for its node and the time, and then lists the locks, so of two writers at least one sees
// the other. A single broker needs no lock.
type storeLock struct {
	store Store
	node  uint64
	// name is the lock's object, which was put at wall-clock time since.
	name  string
	since time.Time
}

// acquire takes or renews the lock. It fails if another node has the lock, or has had it since the last call.
func (l *storeLock) acquire(ctx context.Context) error {
	if l.node == 0 || l.name != "" && time.Since(l.since).Abs() < renewLockAfter {
		return nil
	}
	last := l.name
	l.since = time.Now().Round(0)
	l.name = fmt.Sprintf(lockFormat, l.node, l.since.UnixMicro())
	if err := l.store.Put(ctx, locksFolder+"/"+l.name, []byte(l.name)); err != nil {
		return err
	}
	all, err := l.store.List(ctx, locksFolder)
	if err != nil {
		return err
	}
	if _, kept := all[last]; last != "" && !kept {
		return fmt.Errorf("%s %w, which took it over while this one was slow; try again", l.store, ErrStoreBusy)
	}
	delete(all, l.name)
	for name := range all {
		var node uint64
		var micros int64
		if _, err := fmt.Sscanf(name, lockFormat, &node, &micros); err != nil {
			continue
		}
		// One node's rounds never overlap, so its own older locks are stale.
		if node != l.node && time.Since(time.UnixMicro(micros)).Abs() < lockExpiry {
			return fmt.Errorf("%s %w; try again; if that backup has died, its lock expires within %v", l.store, ErrStoreBusy, lockExpiry)
		}
		if err := l.store.Delete(ctx, locksFolder+"/"+name); err != nil {
			return err
		}
	}
	// The caller's next write must end before the lock expires.
	if took := time.Since(l.since); took > maxLockAge {
		return fmt.Errorf("%s took %v to grant a lock, which may expire too soon; try again", l.store, took.Round(time.Second))
	}
	return nil
}

// release deletes the lock. If that fails, the lock is left to expire.
func (l *storeLock) release(ctx context.Context) {
	if l.name != "" {
		_ = l.store.Delete(context.WithoutCancel(ctx), locksFolder+"/"+l.name)
	}
}

// standBy returns a round that has copied nothing, if another node is keeping the backup up to date. Two nodes that
// alternated would each replace all of the other's files.
func (c *Copier) standBy(ctx context.Context, source Source) (r *Round, _ error) {
	if c.StandBy == 0 || c.lock.node == 0 {
		return nil, nil
	}
	m, err := readManifest(ctx, c.store)
	if errors.Is(err, ErrNoBackup) || err == nil && (m.Node == 0 || m.Node == c.lock.node) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	err = source(ctx, m.Block, func(v *Listing) error {
		if err := v.continues(m, c.store); err != nil && !errors.Is(err, ErrStoreBusy) {
			return err
		}
		if v.Record <= m.Record || time.Since(v.Unsaved) < c.StandBy {
			r = &Round{Summary: m.Summary}
		}
		return c.updateLag(v, m.Record)
	})
	return r, err
}
