package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spoormq/spoor/internal/notify"
)

const (
	// staleAfter is for how long a node goes by users and rights that no leader has confirmed.
	staleAfter = 10 * time.Second
	// confirmEvery is the pause between two confirmations.
	confirmEvery = time.Second
)

// HeaderStale is on the answers that a stale node gives on its socket.
const HeaderStale = "Spoor-Stale"

// ErrStale reports that this node may have missed changes, such as a revocation.
var ErrStale = fmt.Errorf("no leader has confirmed this node's log in the last %v, so its users and rights may be out of date; ask another node", staleAfter)

// keepConfirming passes one barrier after another. To hear heartbeats would not be enough: the
// node may be far behind, and a process that was paused reads old ones.
func (c *Cluster) keepConfirming(m *member) {
	for m.ctx.Err() == nil {
		asked := time.Now()
		if m.passBarrier(m.ctx) != nil {
			return
		}
		m.hearsay.Store(nil)
		c.update(func() { m.confirmed.Store(&asked) })
		_ = notify.Sleep(m.ctx, confirmEvery-time.Since(asked))
	}
}

func (m *member) passBarrier(ctx context.Context) error {
	for {
		_, changed := m.View()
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
	m := c.membership()
	if m == nil {
		return errors.New("this node has no log open")
	}
	ctx, cancel := context.WithTimeout(ctx, staleAfter)
	defer cancel()
	// The first may be one that was already under way.
	return cmp.Or(m.passBarrier(ctx), m.passBarrier(ctx))
}

// untilStale returns the time that is left of the latest confirmation. After a start there is none.
func (m *member) untilStale() time.Duration {
	at := m.confirmed.Load()
	if at == nil {
		return 0
	}
	return staleAfter - time.Since(*at)
}

func (m *member) isStale() bool { return m.untilStale() <= 0 }

// UnlessStale guards a handler that goes by users and rights. A stale follower leaves the request to
// the leader, as in [Cluster.Route]. One that is under way is cancelled, with [ErrStale] as the cause.
func (c *Cluster) UnlessStale(h http.Handler) http.Handler {
	m := c.membership()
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
	for timeout := time.After(leaderTime); ; {
		changed := c.nextChange()
		if !m.isStale() {
			return true
		}
		select {
		case <-changed:
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
}
