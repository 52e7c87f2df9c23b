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
	// A lock lapses after maxLockAge, one transfer, and what clocks may differ by.
	maxLockAge = time.Minute
	lockLapses = 5 * time.Minute
)

// A lock makes one node the only writer to a store, where another's sweep would
// take its pieces. Each writer puts an object named for its node and the time, and
// then lists them, so of two at least one sees the other. A single broker needs none.
type lock struct {
	store Store
	node  uint64
	// name is that of its object, which was put at the time since, by the wall clock.
	name  string
	since time.Time
}

// hold takes or renews the lock. It fails if another node has it, or has had it in between.
func (l *lock) hold(ctx context.Context) error {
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
		return fmt.Errorf("%s %w, which took it over while this one was slow; try again", l.store, ErrNotNow)
	}
	delete(all, l.name)
	for name := range all {
		var node uint64
		var micros int64
		if _, err := fmt.Sscanf(name, lockFormat, &node, &micros); err != nil {
			continue
		}
		// The rounds of one node take turns, so its own are left over.
		if node != l.node && time.Since(time.UnixMicro(micros)).Abs() < lockLapses {
			return fmt.Errorf("%s %w; try again, which if that backup has died may take %v", l.store, ErrNotNow, lockLapses)
		}
		if err := l.store.Delete(ctx, locksFolder+"/"+name); err != nil {
			return err
		}
	}
	// What the caller writes next must end before the lock lapses.
	if took := time.Since(l.since); took > maxLockAge {
		return fmt.Errorf("%s took %v to give a lock, which may lapse too soon; try again", l.store, took.Round(time.Second))
	}
	return nil
}

// release leaves a lock that it cannot delete to lapse.
func (l *lock) release(ctx context.Context) {
	if l.name != "" {
		_ = l.store.Delete(context.WithoutCancel(ctx), locksFolder+"/"+l.name)
	}
}

// standBy returns a round that has copied nothing, if another node keeps the
// backup up. Two that took turns would each replace all of the other's files.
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
	err = source(ctx, m.Block, func(v *View) error {
		if err := v.continues(m, c.store); err != nil && !errors.Is(err, ErrNotNow) {
			return err
		}
		if v.Record <= m.Record || time.Since(v.Unsaved) < c.StandBy {
			r = &Round{Summary: m.Summary}
		}
		return c.tell(v, m.Record)
	})
	return r, err
}
