package wal

import (
	"time"

	"github.com/spoormq/spoor/internal/resource/memory"
)

// defaultSegmentSize is small because tidwall/wal keeps the last segment in one
// growing slice, and because Open checks the last two segments whole.
const defaultSegmentSize = 4 << 20

// Options tune a [Writer]. The zero value gives the defaults. No option changes
// a record or the chain.
type Options struct {
	// SegmentSize is the size at which a segment is closed: 4 MiB by default.
	// A block is never split, so a segment ends a little past it.
	SegmentSize int
	// NoCompression stores payloads as they are.
	NoCompression bool
	// Memory is the budget that sizes the caches and the unsynced blocks. nil is no limit.
	Memory *memory.Budget
	// Intercept, if set, is called before each file operation, possibly from
	// several goroutines. It may block, and its error counts as the
	// operation's. op is one of mkdir, list, open, read, create, write, rewrite, sync,
	// syncdir, truncate, link, rename and remove.
	Intercept func(op, path string) error
	// Observe, if set, is called by Run after each commit.
	Observe func(CommitStats)
}

// CommitStats describes one committed block.
type CommitStats struct {
	Records int
	// Bytes is the block's size on disk.
	Bytes int
	// Sync is the time that writing and syncing it took.
	Sync time.Duration
}
