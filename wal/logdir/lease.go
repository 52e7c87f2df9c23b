package logdir

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Lease asks that no record or payload be removed for now. It is for a reader that needs them to
// stay in the log itself, where a [Pin] keeps only files. Whoever cannot wait revokes it.
type Lease struct {
	leases  *leases
	revoked atomic.Bool
}

type leases struct {
	mu      sync.Mutex
	granted map[*Lease]bool
}

// Lease waits until no [Upkeep] is under way, and returns a lease.
func (f *Files) Lease(ctx context.Context) (*Lease, error) {
	if err := f.LockMaintenance(ctx); err != nil {
		return nil, err
	}
	defer f.UnlockMaintenance()
	l := &Lease{leases: &f.leases}
	f.leases.mu.Lock()
	defer f.leases.mu.Unlock()
	f.leases.granted[l] = true
	return l, nil
}

// Revoked reports whether anything may have been removed since the lease began, or may be being removed.
func (l *Lease) Revoked() bool { return l.revoked.Load() }

// Release ends the lease.
func (l *Lease) Release() {
	l.leases.mu.Lock()
	defer l.leases.mu.Unlock()
	delete(l.leases.granted, l)
}

// Leased reports whether a lease is in force.
func (f *Files) Leased() bool {
	f.leases.mu.Lock()
	defer f.leases.mu.Unlock()
	return len(f.leases.granted) > 0
}

// RevokeLeases revokes every lease. The caller has the maintenance lock.
func (f *Files) RevokeLeases() {
	f.leases.mu.Lock()
	defer f.leases.mu.Unlock()
	for l := range f.leases.granted {
		l.revoked.Store(true)
	}
	clear(f.leases.granted)
}
