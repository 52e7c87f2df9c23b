package rabbitmq

import (
	"net/http"
	"sync"
)

// maxCostly is how many costly requests one user may have under way.
const maxCostly = 8

var errBusy = refuse(http.StatusTooManyRequests, "too_many_requests",
	"a user may have %d requests under way that are about history, get messages or have a large body; wait for one to end", maxCostly)

// isCostly reports whether a request may read the whole log, or hold a large body.
func (c *call) isCostly(r *route) bool {
	return r.segments[0] == "history" || r.segments[len(r.segments)-1] == "get" ||
		c.bodyLimit(r) > maxBody && (c.r.ContentLength < 0 || c.r.ContentLength > maxBody)
}

// A tally counts requests by user.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// add returns the new count.
func (t *tally) add(user string, n int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	if t.counts[user] += n; t.counts[user] == 0 {
		delete(t.counts, user)
	}
	return t.counts[user]
}
