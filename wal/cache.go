package wal

import (
	"math"
	"sort"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// cacheEntryWeight estimates the cache's own overhead for one value.
const cacheEntryWeight = 512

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

// contains does not count as a use.
func (c *cache[K, V]) contains(key K) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lru.Contains(key)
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

// recent keeps every unsynced payload, and the latest synced ones, so that a consumer that keeps up never causes a disk read.
type recent struct {
	mu       sync.RWMutex
	payloads []numberedPayload // in order
	size     int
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
			r.payloads = append(r.payloads, numberedPayload{e.number, e.payload})
			r.size += len(e.payload) + recentOverhead
		}
	}
}

func (r *recent) get(number uint64) ([]byte, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if len(r.payloads) == 0 || number < r.payloads[0].number {
		return nil, false
	}
	i := sort.Search(len(r.payloads), func(i int) bool { return r.payloads[i].number >= number })
	if i == len(r.payloads) || r.payloads[i].number != number {
		return nil, false
	}
	return r.payloads[i].data, true
}

func (r *recent) bytes() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.size
}

// trim forgets the oldest payloads down to a size, but none after the committed record.
func (r *recent) trim(size int, committed uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := 0
	for ; r.size > size && r.payloads[n].number <= committed; n++ {
		r.size -= len(r.payloads[n].data) + recentOverhead
	}
	clear(r.payloads[:n])
	if r.payloads = r.payloads[n:]; len(r.payloads) == 0 {
		r.payloads = nil
	}
}
