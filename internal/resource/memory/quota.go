package memory

import "sync/atomic"

// A Quota is a limit in bytes that nobody waits for: a request that does not fit is rejected. It is safe for concurrent use.
type Quota struct {
	Size int
	used atomic.Int64
}

// Take takes the bytes if there is room, and reports whether there was.
func (q *Quota) Take(bytes int) bool {
	if q.used.Add(int64(bytes)) <= int64(q.Size) {
		return true
	}
	q.Give(bytes)
	return false
}

// Give returns bytes that were taken.
func (q *Quota) Give(bytes int) { q.used.Add(-int64(bytes)) }

// Used returns the bytes that are taken.
func (q *Quota) Used() int { return int(q.used.Load()) }
