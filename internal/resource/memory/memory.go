// Package memory divides one budget, in bytes, among everything that a broker keeps in memory.
//
// The division is fixed when the process starts, so each part enforces its own size, with no shared lock, and no part can crowd
// out another. The remainder is for the program, the runtime and garbage. A new use of memory gets a [Part] and a row in shares.
// Within a part, a [Pool] makes clients wait for room, and a [Quota] rejects them.
package memory

import (
	"cmp"
	"math"
	"sync/atomic"
)

// DefaultSize is what is divided when the process has no limit.
const DefaultSize = 5 << 30

// A Part is one use of memory.
type Part int

const (
	// Topology is queues, exchanges and bindings.
	Topology Part = iota
	// Consumers is separate from Topology, so that consumers can still subscribe when that is full.
	Consumers
	// Pages is the index's loaded pages, changed or not, and a checkpoint on its way to Pebble.
	Pages
	// IndexCache is Pebble's block cache and memtables.
	IndexCache
	// LogCache is what has been read from the log's files.
	LogCache
	// Recent is the payloads that were written last.
	Recent
	// Unsynced is the blocks that are not yet committed, in all their copies, and the events that wait for them.
	Unsynced
	// Connections is open AMQP connections and their channels, including the buffers that each may use without a reservation.
	Connections
	// Incoming is frames and messages on their way from a socket to the log.
	Incoming
	// Outgoing is events and messages on their way to a socket.
	Outgoing
	// Transactions is work that is not yet committed or rolled back.
	Transactions
	// HTTP is HTTP connections and request bodies.
	HTTP

	// PartCount is the number of parts, to range over.
	PartCount
)

// shares has each part's thousandths of the budget, and its largest useful size, or 0.
var shares = [PartCount]struct {
	name                 string
	thousandths, maxSize int64
}{
	Topology:     {"topology", 200, 0},
	Consumers:    {"consumers", 50, 0},
	Pages:        {"pages", 80, 0},
	IndexCache:   {"index_cache", 32, 24 << 20},
	LogCache:     {"log_cache", 20, 26 << 20},
	Recent:       {"recent_payloads", 20, 128 << 20},
	Unsynced:     {"unsynced", 90, 0},
	Connections:  {"connections", 220, 0},
	Incoming:     {"incoming", 55, 0},
	Outgoing:     {"outgoing", 40, 0},
	Transactions: {"transactions", 40, 160 << 20},
	HTTP:         {"http", 25, 0},
}

func (p Part) String() string { return shares[p].name }

// Budget is one process's memory. It is safe for concurrent use. A nil Budget has no limit, and tracks nothing.
type Budget struct {
	limit int64
	use   [PartCount]atomic.Pointer[func() int]
	added [PartCount]atomic.Int64
}

// New returns the budget for a memory limit in bytes. 0 means no limit.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// Limit returns the memory limit, or 0 if there is none.
func (b *Budget) Limit() int64 {
	if b == nil {
		return 0
	}
	return b.limit
}

// Size returns the bytes that a part may use.
func (b *Budget) Size(p Part) int {
	share, whole := shares[p], cmp.Or(b.Limit(), DefaultSize)
	size := whole/1000*share.thousandths + whole%1000*share.thousandths/1000
	return int(min(size, cmp.Or(share.maxSize, math.MaxInt)))
}

// ChannelReserve returns the bytes that channels may use beyond the Connections part, so that connections and channels cannot
// exclude each other.
func (b *Budget) ChannelReserve() int { return b.Size(Connections) / 8 }

// Track sets the function that measures a part's use, replacing any earlier one. use may be called from any goroutine, even after
// its owner has been closed.
func (b *Budget) Track(p Part, use func() int) {
	if b != nil {
		b.use[p].Store(&use)
	}
}

// Add counts bytes for a part that has several owners. A negative number releases them.
func (b *Budget) Add(p Part, bytes int) {
	if b != nil {
		b.added[p].Add(int64(bytes))
	}
}

// Added returns the sum of what was added to a part.
func (b *Budget) Added(p Part) int {
	if b == nil {
		return 0
	}
	return int(b.added[p].Load())
}

// Used returns the bytes that a part uses now: those that were added, and those that are tracked.
func (b *Budget) Used(p Part) int {
	if b == nil {
		return 0
	}
	if use := b.use[p].Load(); use != nil {
		return (*use)() + b.Added(p)
	}
	return b.Added(p)
}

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
