package wal

import (
	"math"
	"sort"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// cacheEntryWeight estimates the cache's own overhead for one value.
const cacheEntryWeight = 256

// cache keeps the most recently used values, up to a number of bytes.
type cache[K comparable, V any] struct {
	limit int

	mu     sync.Mutex
	lru    *simplelru.LRU[K, cacheEntry[V]]
	weight int
}

type cacheEntry[V any] struct {
	value  V
	weight int
}

func newCache[K comparable, V any](limit int) *cache[K, V] {
	c := &cache[K, V]{limit: limit}
	// NewLRU fails only for a size below 1.
	c.lru, _ = simplelru.NewLRU(math.MaxInt, func(_ K, w cacheEntry[V]) { c.weight -= w.weight })
	return c
}

func (c *cache[K, V]) get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, ok := c.lru.Get(key)
	return w.value, ok
}

// peek is get, but does not count as a use.
func (c *cache[K, V]) peek(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, ok := c.lru.Peek(key)
	return w.value, ok
}

// put keeps the newest value even if it alone exceeds the limit. Otherwise a large block would be loaded again for each of its
// records.
func (c *cache[K, V]) put(key K, value V, weight int) {
	weight += cacheEntryWeight
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lru.Remove(key)
	for c.weight+weight > c.limit && c.lru.Len() > 0 {
		c.lru.RemoveOldest()
	}
	c.lru.Add(key, cacheEntry[V]{value, weight})
	c.weight += weight
}

func (c *cache[K, V]) size() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.weight
}

func (c *cache[K, V]) purge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lru.Purge()
}

// recentOverhead is charged for each payload, so that tiny ones are bounded too.
const recentOverhead = 64

// Keeping more than usualRecent bytes gains nothing, unless payloads are so large that only a few fit into it. A consumer is
// often a few messages behind.
const (
	usualRecent   = 32 << 20
	largeInRecent = usualRecent / 8
)

// recentPage is how many payloads a page of recent has room for.
const recentPage = 255

// recent keeps every unsynced payload, and the latest synced ones, so that a consumer that keeps up never causes a disk read.
type recent struct {
	mu sync.RWMutex
	// pages has the payloads in order, and no empty page. One slice would be copied again and again as it slid.
	pages [][]numberedPayload
	size  int
}

type numberedPayload struct {
	number uint64
	data   []byte
}

func (r *recent) add(b *Batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range b.entries {
		if e := &b.entries[i]; e.payload != nil {
			last := len(r.pages) - 1
			if last < 0 || len(r.pages[last]) == cap(r.pages[last]) {
				r.pages, last = append(r.pages, make([]numberedPayload, 0, recentPage)), last+1
			}
			r.pages[last] = append(r.pages[last], numberedPayload{e.number, e.payload})
			r.size += len(e.payload) + recentOverhead
		}
	}
}

func (r *recent) get(number uint64) ([]byte, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	p := len(r.pages) - 1
	if p >= 0 && number < r.pages[p][0].number {
		p = sort.Search(p, func(i int) bool { return r.pages[i][0].number > number }) - 1
	}
	if p < 0 {
		return nil, false
	}
	page := r.pages[p]
	i := sort.Search(len(page), func(i int) bool { return page[i].number >= number })
	if i == len(page) || page[i].number != number {
		return nil, false
	}
	return page[i].data, true
}

func (r *recent) bytes() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.size
}

// trim forgets the oldest payloads down to a size or to usualRecent, but none after the committed record.
func (r *recent) trim(size int, committed uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.size > min(size, usualRecent) && r.pages[0][0].number <= committed {
		page := r.pages[0]
		if r.size <= size && len(page[0].data) > largeInRecent {
			return
		}
		r.size -= len(page[0].data) + recentOverhead
		if page[0], r.pages[0] = (numberedPayload{}), page[1:]; len(page) == 1 {
			r.pages[0], r.pages = nil, r.pages[1:]
		}
	}
}
