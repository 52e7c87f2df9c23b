package index

import (
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spoormq/spoor/internal/resource/memory"
)

// A store's pages may take baseBytes, and setBytes for each set, since a set in use needs a page at each
// end. So their memory follows the number of queues up to the budget, and never their depth.
const (
	baseBytes = 16 << 20
	setBytes  = 2 << 10
)

// sizes are the most memory that a store may use, in bytes.
type sizes struct {
	// pages is for the loaded pages, and base is what they may take however few sets there are.
	pages, base int
	// pebble is for its blocks and its memtables together.
	pebble int
}

// brokerSizes leaves a quarter of the pages' part for the batch of a checkpoint.
func brokerSizes(budget *memory.Budget) sizes {
	return sizes{pages: budget.Size(memory.Pages) / 4 * 3, base: baseBytes, pebble: budget.Size(memory.IndexCache)}
}

// readerSizes are for every state but the broker's own. There may be several of those at once.
var readerSizes = sizes{pages: 24 << 20, base: 4 << 20, pebble: 4 << 20}

// walkBytes is for the pages of a state that is only read.
const walkBytes = 1 << 20

// CopySizes returns about how much memory a View of this state takes, and one like it that records are folded onto.
func (s *State) CopySizes() (view, fold int) {
	const definitionSize, setSize = 400, 160
	sets := len(s.store.sets)
	fixed := definitionSize*len(s.definitions) + setSize*sets
	return fixed + walkBytes, fixed + readerSizes.limit(sets)/2*3 + readerSizes.pebble
}

// A pageCache has a store's loaded pages, each in one list.
type pageCache struct {
	// dirty pages have changed in this epoch. Those of the epoch before are frozen until
	// its checkpoint has copied them, and then copied until it is committed.
	dirty, frozen, copied *pageList
	// The others are as Pebble has them, and may be evicted. A set's first and last pages are apart,
	// so that a walk through a backlog does not push out what the next message of each queue needs.
	ends, middles *pageList

	// dirtySets have changed in this epoch, and deletions has the pages that went in it.
	dirtySets []*set
	deletions *pebble.Batch
	// evictAt is the store's work at which changes may next have pushed out clean pages.
	evictAt uint64
	// bytes is what all of that and the checkpoint took when it was last counted, for other goroutines.
	bytes *atomic.Int64
}

func newPageCache() pageCache {
	return pageCache{
		dirty: new(pageList), frozen: new(pageList), copied: new(pageList), ends: new(pageList), middles: new(pageList),
		deletions: new(pebble.Batch), bytes: new(atomic.Int64),
	}
}

// limit returns the bytes that the pages may take now.
func (st *store) limit() int { return st.sizes.limit(len(st.sets)) }

func (s sizes) limit(sets int) int { return min(s.pages, s.base+setBytes*sets) }

// dirtyBytes returns what the changes of this epoch take.
func (c *pageCache) dirtyBytes() int {
	const setSize = 104
	return c.dirty.bytes + c.deletions.Len() + setSize*len(c.dirtySets)
}

// uncommittedBytes returns what only a checkpoint can free.
func (c *pageCache) uncommittedBytes() int { return c.dirtyBytes() + c.frozen.bytes + c.copied.bytes }

// setsInUse counts those that have changed lately.
func (st *store) setsInUse() int { return max(len(st.dirtySets), st.setsLastEpoch) }

// fullPage returns the size at which a page is split. With many sets in use that is less, or
// their last pages alone would make a checkpoint due, and a fanout would take one for each message.
func (st *store) fullPage() int {
	if st.setsInUse()*(pageOverhead+pageBytes) > st.limit()/2 {
		return pageBytes / 2
	}
	return pageBytes
}

// cache makes p the most recently used of the pages that may be evicted.
func (c *pageCache) cache(p *page) {
	if p.lo == (key{}) || p.hi == maxKey {
		c.ends.add(p)
	} else {
		c.middles.add(p)
	}
}

func (c *pageCache) used(p *page) {
	if p.list == c.ends || p.list == c.middles {
		c.cache(p)
	}
}

// evict drops the least recently used pages that are past the limit. Changes never take all the
// room, or a page that was read ahead would go before it is used.
func (st *store) evict() {
	limit, uncommitted := st.limit(), st.uncommittedBytes()
	room := max(limit-uncommitted, limit/8)
	if st.db == nil && len(st.dirtySets) == 0 {
		room = min(room, walkBytes)
	}
	for st.ends.bytes+st.middles.bytes > room {
		p := st.ends.oldest
		if p == nil || st.middles.bytes > room/2 {
			p = st.middles.oldest
		}
		at, _ := p.set.search(p.hi)
		p.set.unload(at)
	}
	st.evictAt = st.work + 64
	if st.checkpoint != nil {
		uncommitted += st.checkpoint.size
	}
	st.bytes.Store(int64(uncommitted + st.ends.bytes + st.middles.bytes))
}

// A pageList has pages in the order in which they were added.
type pageList struct {
	oldest, newest *page
	bytes          int
}

// add takes p from the list that has it, if any.
func (l *pageList) add(p *page) {
	if p.list != nil {
		p.list.remove(p)
	}
	if p.older = l.newest; p.older != nil {
		p.older.newer = p
	} else {
		l.oldest = p
	}
	l.newest, p.list, p.size = p, l, 0
	p.resize()
}

func (l *pageList) remove(p *page) {
	if p.older != nil {
		p.older.newer = p.newer
	} else {
		l.oldest = p.newer
	}
	if p.newer != nil {
		p.newer.older = p.older
	} else {
		l.newest = p.older
	}
	l.bytes -= p.size
	p.list, p.older, p.newer = nil, nil, nil
}

// resize has p's list count its present size.
func (p *page) resize() {
	size := pageOverhead + cap(p.buffer)
	p.list.bytes += size - p.size
	p.size = size
}
