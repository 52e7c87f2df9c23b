package wal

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
func (r *Reader) Lease(ctx context.Context) (*Lease, error) {
	if err := r.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer r.turn.Release(1)
	l := &Lease{leases: &r.leases}
	r.leases.mu.Lock()
	defer r.leases.mu.Unlock()
	r.leases.granted[l] = true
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
func (r *Reader) Leased() bool {
	r.leases.mu.Lock()
	defer r.leases.mu.Unlock()
	return len(r.leases.granted) > 0
}

// RevokeLeases comes before the holder of an Upkeep decides what to remove. No lease begins until End.
func (u *Upkeep) RevokeLeases() {
	leases := &u.r.leases
	leases.mu.Lock()
	defer leases.mu.Unlock()
	for l := range leases.granted {
		l.revoked.Store(true)
	}
	clear(leases.granted)
}
