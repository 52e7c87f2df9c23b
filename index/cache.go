package index

import (
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spoormq/spoor/internal/resource/memory"
)

// A store's pages may take baseBytes, plus setBytes for each set, since a set in use needs a page at each end. So page
// memory grows with the number of queues, up to the budget, and not with their depth.
//
// Deduplication keys are the exception, since any of their pages is as likely to be needed as another. Each one that is loaded
// adds keyPageBytes, which is more than it takes, so that changing them all does not make a checkpoint due.
const (
	baseBytes    = 16 << 20
	setBytes     = 2 << 10
	keyPageBytes = (pageOverhead + pageBytes) * 3 / 2
)

// sizes are the most memory that a store may use, in bytes.
type sizes struct {
	// pages is the most that loaded pages may take, and base is their allowance before any set is counted.
	pages, base int
	// pebble covers Pebble's block cache and its memtables together.
	pebble int
}

// brokerSizes leaves a quarter of the page budget for a checkpoint's batch.
func brokerSizes(budget *memory.Budget) sizes {
	return sizes{pages: budget.Size(memory.Pages) / 4 * 3, base: baseBytes, pebble: budget.Size(memory.IndexCache)}
}

// readerSizes apply to every state except the broker's own. Several such states may be open at once.
var readerSizes = sizes{pages: 24 << 20, base: 4 << 20, pebble: 4 << 20}

// readOnlyPageBytes limits the cached pages of a state that is only read.
const readOnlyPageBytes = 1 << 20

// CopySizes estimates the memory of a [State.ReadOnlyState], and of one that further records are applied to.
func (s *State) CopySizes() (readOnly, folded int) {
	const definitionSize, setSize = 400, 160
	sets := len(s.store.sets)
	fixed := definitionSize*len(s.definitions) + setSize*sets
	return fixed + readOnlyPageBytes, fixed + readerSizes.limit(sets, s.store.keyPages)/2*3 + readerSizes.pebble
}

// A pageCache tracks a store's loaded pages. Each page is in exactly one list.
type pageCache struct {
	// dirty pages have changed in this epoch. Pages that changed in the previous epoch are frozen until its checkpoint has
	// copied them, and then stay in copied until the checkpoint is committed.
	dirty, frozen, copied *pageList
	// Clean pages match Pebble and may be evicted. The first and last pages of each set have their own list, so that
	// scanning a long queue does not evict the pages that the next message of every queue needs.
	edgePages, innerPages *pageList

	// keyPages counts the pages of hashed sets in all the lists.
	keyPages int
	// cleared has pages of sets that were cleared in this epoch. They leave their lists a chunk at a time.
	cleared []tableChunk

	// dirtySets have changed in this epoch, and deletions has the pages that were removed in it.
	dirtySets []*set
	deletions *pebble.Batch
	// evictAt is the value of store.work at which Apply next checks whether clean pages must be evicted.
	evictAt uint64
	// bytes is the memory of the pages and the checkpoint at the last count. Other goroutines read it.
	bytes *atomic.Int64
}

func newPageCache() pageCache {
	return pageCache{
		dirty: new(pageList), frozen: new(pageList), copied: new(pageList), edgePages: new(pageList), innerPages: new(pageList),
		deletions: new(pebble.Batch), bytes: new(atomic.Int64),
	}
}

// limit returns the bytes that the pages may take now.
func (st *store) limit() int { return st.sizes.limit(len(st.sets), st.keyPages) }

func (s sizes) limit(sets, keyPages int) int {
	return min(s.pages, s.base+setBytes*sets+keyPageBytes*keyPages)
}

// dirtyBytes returns what the changes of this epoch take.
func (c *pageCache) dirtyBytes() int {
	const setSize = 104
	return c.dirty.bytes + c.deletions.Len() + setSize*len(c.dirtySets)
}

// uncommittedBytes returns the memory that only a checkpoint can free.
func (c *pageCache) uncommittedBytes() int { return c.dirtyBytes() + c.frozen.bytes + c.copied.bytes }

// setsInUse counts the sets that have changed recently.
func (st *store) setsInUse() int { return max(len(st.dirtySets), st.setsLastEpoch) }

// splitSize returns the size at which a page is split. It is smaller when many sets are in use. Otherwise their last pages
// alone would make a checkpoint due, and a large fanout would cause one for each message.
func (st *store) splitSize() int {
	if st.setsInUse()*(pageOverhead+pageBytes) > st.limit()/2 {
		return pageBytes / 2
	}
	return pageBytes
}

// cache marks clean page p as the most recently used.
func (c *pageCache) cache(p *page) {
	if p.lo == (key{}) || p.hi == maxKey {
		c.edgePages.add(p)
	} else {
		c.innerPages.add(p)
	}
}

func (c *pageCache) used(p *page) {
	if p.list == c.edgePages || p.list == c.innerPages {
		c.cache(p)
	}
}

// forget takes p out of its list for good.
func (c *pageCache) forget(p *page) {
	if p.list.remove(p); p.set.name.kind.hashed() {
		c.keyPages--
	}
}

// forgetChunk forgets the last chunk of some cleared pages, and returns the other chunks. A page in the list toCopy is copied
// first, as the checkpoint under way needs it.
func (st *store) forgetChunk(cleared []tableChunk, toCopy *pageList) []tableChunk {
	last := len(cleared) - 1
	for _, slot := range cleared[last].slots {
		if p := slot.page; p.list != nil {
			if p.list == toCopy {
				st.checkpoint.copyPage(p)
			}
			st.forget(p)
		}
	}
	return slices.Delete(cleared, last, last+1)
}

// evict drops the least recently used clean pages that exceed the limit. Clean pages always get an eighth of the limit, or a
// page that was read ahead would be evicted before its use.
func (st *store) evict() {
	if len(st.cleared) > 0 {
		st.cleared = st.forgetChunk(st.cleared, st.frozen)
	}
	limit, uncommitted := st.limit(), st.uncommittedBytes()
	room := max(limit-uncommitted, limit/8)
	if st.db == nil && len(st.dirtySets) == 0 {
		room = min(room, readOnlyPageBytes)
	}
	for st.edgePages.bytes+st.innerPages.bytes > room {
		p := st.edgePages.oldest
		if p == nil || st.innerPages.bytes > room/2 {
			p = st.innerPages.oldest
		}
		if at, ok := p.index(); ok {
			p.set.unload(at)
		} else {
			st.forget(p)
		}
	}
	st.evictAt = st.work + 64
	if st.checkpoint != nil {
		uncommitted += st.checkpoint.size
	}
	st.bytes.Store(int64(uncommitted + st.edgePages.bytes + st.innerPages.bytes))
}

// A pageList is a doubly linked list of pages, in the order in which they were added.
type pageList struct {
	oldest, newest *page
	bytes          int
}

// add appends p, after removing it from its previous list.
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

// resize updates the byte count of p's list after p has changed.
func (p *page) resize() {
	size := pageOverhead + cap(p.buffer)
	p.list.bytes += size - p.size
	p.size = size
}
