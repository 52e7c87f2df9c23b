package rabbitmq

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/internal/broker"
)

// An answer is in memory until its client has read it, so only a few large ones are under way at once.
const (
	// smallAnswer is how many items an answer may have without a turn.
	smallAnswer = 256
	// maxTurns is for all users. One may have maxUserTurns, so that its slow clients leave a turn to the others.
	maxTurns, maxUserTurns = 3, 2
	// maxUserRequests may have or wait for turns, so that one user's do not take all connections.
	maxUserRequests = 48
	// exportTurns is what an export of definitions takes.
	exportTurns = 2
)

var (
	errNoTurn         = refuse(http.StatusServiceUnavailable, "unavailable", "other large answers have been under way for a minute; try again")
	errTooManyWaiting = refuse(http.StatusServiceUnavailable, "unavailable", "too many of this user's requests wait for large answers; try again")
)

// turns are given in the order in which they were asked for.
type turns struct {
	all *semaphore.Weighted

	mu     sync.Mutex
	byUser map[string]*userTurns
}

type userTurns struct {
	*semaphore.Weighted
	// requests counts those that have turns or wait for them.
	requests int
}

func newTurns() *turns {
	return &turns{all: semaphore.NewWeighted(maxTurns), byUser: map[string]*userTurns{}}
}

func (t *turns) take(ctx context.Context, user string, n int64) (giveBack func(), err error) {
	t.mu.Lock()
	own := t.byUser[user]
	if own == nil {
		own = &userTurns{Weighted: semaphore.NewWeighted(maxUserTurns)}
		t.byUser[user] = own
	}
	if own.requests == maxUserRequests {
		t.mu.Unlock()
		return nil, errTooManyWaiting
	}
	own.requests++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if own.requests--; own.requests == 0 {
			delete(t.byUser, user)
		}
	}

	if err = own.Acquire(ctx, n); err == nil {
		if err = t.all.Acquire(ctx, n); err == nil {
			return func() { t.all.Release(n); own.Release(n); leave() }, nil
		}
		own.Release(n)
	}
	leave()
	return nil, err
}

// holding is what a call has of large answers.
type holding struct {
	items int
	// giveBack is set once it has a turn, and err if it has got none.
	giveBack func()
	err      error
}

// takeTurns waits for turns, which last until the answer is written. A call takes them once.
func (c *call) takeTurns(n int64) error {
	if h := &c.holding; h.giveBack == nil && h.err == nil {
		ctx, cancel := context.WithTimeoutCause(c.r.Context(), patience, errNoTurn)
		defer cancel()
		if h.giveBack, h.err = c.turns.take(ctx, c.user.Name, n); h.err != nil {
			h.err = cmp.Or(context.Cause(ctx), h.err)
		}
	}
	return c.holding.err
}

func (c *call) giveTurnsBack() {
	if c.holding.giveBack != nil {
		c.holding.giveBack()
	}
}

// survey is look for what grows with the topology or the clients.
func (c *call) survey(f func(*broker.Survey)) error {
	if err := c.node.Survey(c.r.Context(), f); err != nil {
		return err
	}
	return c.holding.err
}

// wanted returns those of a survey's items that an answer is to hold. Beyond a few, it waits for a turn.
func wanted[T any](c *call, items iter.Seq[T], keep func(*T) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		var item T
		for item = range items {
			if !keep(&item) {
				continue
			}
			if c.holding.items += weightOf(&item); c.holding.items > smallAnswer && c.takeTurns(1) != nil || !yield(item) {
				return
			}
		}
	}
}

// weightOf counts an item and those in it.
func weightOf(item any) int {
	weight := 1
	switch item := item.(type) {
	case *broker.UserInfo:
		weight += len(item.Grants)
	case *broker.ConnectionInfo:
		for i := range item.Channels {
			weight += 1 + len(item.Channels[i].Consumers)
		}
	}
	return weight
}
