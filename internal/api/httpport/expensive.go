package httpport

import (
	"net/http"
	"sync"
)

// maxExpensive is how many expensive requests one user may have in progress.
const maxExpensive = 8

var errBusy = Errorf(http.StatusTooManyRequests, "too_many_requests",
	"a user may have %d requests in progress that are about history, get messages or have a large body; wait for one to end", maxExpensive)

// isExpensive reports whether a request may read the whole log, or keep a large body in memory.
func isExpensive(r *Route, req *Request) bool {
	return r.Expensive || r.MaxBody > DefaultMaxBody && (req.ContentLength < 0 || req.ContentLength > DefaultMaxBody)
}

// A userCounter counts requests by user.
type userCounter struct {
	mu     sync.Mutex
	counts map[string]int
}

// add returns the new count.
func (c *userCounter) add(user string, n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[string]int{}
	}
	if c.counts[user] += n; c.counts[user] == 0 {
		delete(c.counts, user)
	}
	return c.counts[user]
}
