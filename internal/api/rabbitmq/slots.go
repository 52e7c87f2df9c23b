package rabbitmq

import (
	"cmp"
	"context"
	"iter"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
)

// A response stays in memory until its client has read it, so a large one must first acquire one of a few slots.
const (
	// maxSmallResponse is how many items a response may have without a slot.
	maxSmallResponse = 256
	// maxSlots is for all users together. One user may have maxUserSlots, so that their slow clients leave a slot for
	// others.
	maxSlots, maxUserSlots = 3, 2
	// maxUserRequests is how many requests of one user may have or wait for slots, so that they cannot use up all
	// connections.
	maxUserRequests = 48
	// exportSlots is how many slots an export of definitions needs.
	exportSlots = 2
)

var (
	errNoSlot         = httpport.Unavailable("other large responses have been in progress for a minute; try again")
	errTooManyWaiting = httpport.Unavailable("too many of this user's requests are waiting to send large responses; try again")
)

// slots are granted in the order in which they were requested.
type slots struct {
	all *semaphore.Weighted

	mu     sync.Mutex
	byUser map[string]*userSlots
}

type userSlots struct {
	*semaphore.Weighted
	// requests counts the user's requests that have slots or wait for them.
	requests int
}

func newSlots() *slots {
	return &slots{all: semaphore.NewWeighted(maxSlots), byUser: map[string]*userSlots{}}
}

func (t *slots) acquire(ctx context.Context, user string, n int64) (release func(), err error) {
	t.mu.Lock()
	own := t.byUser[user]
	if own == nil {
		own = &userSlots{Weighted: semaphore.NewWeighted(maxUserSlots)}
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

// slotUse tracks the size of one request's response, and whether it has slots.
type slotUse struct {
	items    int
	acquired bool
	err      error
}

// acquireSlots waits for slots, and keeps them until the response is written. Only the first call does anything.
func (req *request) acquireSlots(n int64) error {
	if use := &req.slotUse; !use.acquired && use.err == nil {
		ctx, cancel := context.WithTimeoutCause(req.Context(), httpport.ClientTimeout, errNoSlot)
		defer cancel()
		release, err := req.slots.acquire(ctx, req.User.Name, n)
		if err != nil {
			use.err = cmp.Or(context.Cause(ctx), err)
		} else {
			use.acquired, req.Cleanup = true, release
		}
	}
	return req.slotUse.err
}

// scan is read for lists that grow with the topology or the connections. It releases the broker's lock between
// batches.
func (req *request) scan(f func(*broker.Scan)) error {
	if err := req.host.Scan(req.Context(), f); err != nil {
		return err
	}
	return req.slotUse.err
}

// collect returns the items of a scan that belong in the response, in order. Beyond maxSmallResponse items, it waits for
// a slot.
func collect[T interface{ Compare(T) int }](req *request, items iter.Seq[T], keep func(*T) bool) []T {
	return broker.Sorted(func(yield func(T) bool) {
		var item T
		for item = range items {
			if !keep(&item) {
				continue
			}
			if req.slotUse.items += itemCount(&item); req.slotUse.items > maxSmallResponse && req.acquireSlots(1) != nil || !yield(item) {
				return
			}
		}
	})
}

// itemCount counts an item and the items nested in it.
func itemCount(item any) int {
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
