package memory

import "sync/atomic"

// A Quota is bytes that nobody waits for: whoever is refused does without. It is safe for concurrent use.
type Quota struct {
	Size int
	used atomic.Int64
}

// Take reports whether there was room.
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
