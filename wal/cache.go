package wal

import (
	"math"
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
