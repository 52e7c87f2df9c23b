package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/spoormq/spoor/internal/notify"
)

const (
	// staleAfter is how long a node trusts its users and permissions without a leader's confirmation.
	staleAfter = 10 * time.Second
	// confirmEvery is the pause between two confirmations.
	confirmEvery = time.Second
)

// HeaderStale is set on the responses that a stale node sends on its admin socket.
const HeaderStale = "Spoor-Stale"

// ErrStale reports that this node may have missed changes, such as a revocation.
var ErrStale = fmt.Errorf("no leader has confirmed this node's log in the last %v, so its users and permissions may be out of date; ask another node", staleAfter)

// keepConfirming passes one barrier after another. Receiving heartbeats would not be enough: the node
// may be far behind, and a process that was paused reads old heartbeats.
func (c *Cluster) keepConfirming(m *member) {
	for m.ctx.Err() == nil {
		began := time.Now()
		if m.passBarrier(m.ctx) != nil {
			return
		}
		m.opinion.Store(nil)
		c.update(func() { m.confirmed.Store(&began) })
		_ = notify.Sleep(m.ctx, confirmEvery-time.Since(began))
	}
}

func (m *member) passBarrier(ctx context.Context) error {
	for {
		changed := m.Changed()
		select {
		case <-m.Barrier():
			return nil
		case <-changed:
		case <-time.After(retryEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Barrier returns once this node's log has all that was committed when it was called.
func (c *Cluster) Barrier(ctx context.Context) error {
	m := c.currentMember()
	if m == nil {
		return errNoLog
	}
	ctx, cancel := context.WithTimeout(ctx, staleAfter)
	defer cancel()
	// The first barrier may have begun before this call.
	return cmp.Or(m.passBarrier(ctx), m.passBarrier(ctx))
}

// untilStale returns how long the latest confirmation remains valid. A node that has just started has none.
func (m *member) untilStale() time.Duration {
	at := m.confirmed.Load()
	if at == nil {
		return 0
	}
	return staleAfter - time.Since(*at)
}

func (m *member) isStale() bool { return m.untilStale() <= 0 }

// UnlessStale guards a handler that checks users and permissions. A stale follower leaves the request to the leader, as
// in [Cluster.Route]. A request that is under way when the node goes stale is cancelled, with [ErrStale] as the cause.
func (c *Cluster) UnlessStale(h http.Handler) http.Handler {
	m := c.currentMember()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.engine.Follows() && m.isStale() {
			w.WriteHeader(http.StatusMisdirectedRequest)
			return
		}
		// A new leader's first confirmation may be on its way.
		if !c.awaitConfirmation(r.Context(), m) {
			unavailable(w, ErrStale.Error())
			return
		}
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		go func() {
			for ctx.Err() == nil && !m.isStale() {
				_ = notify.Sleep(ctx, m.untilStale())
			}
			cancel(ErrStale)
		}()
		h.ServeHTTP(w, r.WithContext(ctx))
	})
}

func (c *Cluster) awaitConfirmation(ctx context.Context, m *member) bool {
	ctx, cancel := context.WithTimeout(ctx, leaderWait)
	defer cancel()
	return c.changed.WaitUntil(ctx, func() bool { return !m.isStale() }) == nil
}
