package wal

import (
	"time"

	"github.com/spoormq/spoor/internal/resource/processors"
)

const (
	// compressRate is how many bytes a microsecond each processor compresses while the disk is fast. That is about 3% of its time.
	compressRate = 24
	// compressBurst is for how long unused bytes of that rate are saved up.
	compressBurst = 50 * time.Millisecond
)

// compression decides which blocks are compressed. On a disk with bandwidth to spare, compressing all of a heavy load would take a
// fifth of the broker's CPU time and speed up nothing. The archive compresses the rest later.
type compression struct {
	enabled bool
	// fastDisk says that the last block was written directly. It is never set in a cluster, whose blocks also cross a network.
	fastDisk bool
	// paidUntil is when the rate will have made up for the bytes compressed so far.
	paidUntil time.Time
}

// next notes how many bytes were compressed in a block that is sealed now, and reports whether to compress the next.
func (c *compression) next(compressed int, now time.Time) bool {
	if !c.fastDisk {
		return c.enabled
	}
	if earliest := now.Add(-compressBurst); c.paidUntil.Before(earliest) {
		c.paidUntil = earliest
	}
	if compressed > 0 {
		c.paidUntil = c.paidUntil.Add(time.Duration(compressed/(compressRate*processors.Count())) * time.Microsecond)
	}
	return c.enabled && !c.paidUntil.After(now)
}
