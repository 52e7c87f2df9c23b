package index

import (
	"iter"
	"math/bits"
	"slices"
	"sort"
)

// maxChunk is the most pages in one chunk of a pageTable.
const maxChunk = 512

// A pageTable is a sequence of pages in key order. It is stored in chunks, so that an insertion or a deletion in the middle
// moves little, and it has copies of the pages' keys, so that a search reads no page.
type pageTable struct {
	// No chunk is empty.
	chunks []tableChunk
}

type tableChunk struct {
	slots []tableSlot
	// hi is that of its last page, and end is the index after that page's.
	hi  key
	end int
}

type tableSlot struct {
	hi   key
	page *page
}

func (c *tableChunk) start() int { return c.end - len(c.slots) }

func (t *pageTable) len() int {
	if len(t.chunks) == 0 {
		return 0
	}
	return t.chunks[len(t.chunks)-1].end
}

// chunkOf returns the index of the chunk that has the page at an index, or of the last chunk if that is beyond the end.
func (t *pageTable) chunkOf(at int) int {
	return sort.Search(len(t.chunks)-1, func(i int) bool { return at < t.chunks[i].end })
}

// get returns the page at an index, or nil if the index is the table's length.
func (t *pageTable) get(at int) *page {
	if at == t.len() {
		return nil
	}
	c := &t.chunks[t.chunkOf(at)]
	return c.slots[at-c.start()].page
}

// search returns the first page whose hi is at least k, and its index. If there is none it returns the table's length and nil.
// uniform says that the keys are hashes.
func (t *pageTable) search(k key, uniform bool) (at int, p *page) {
	last := len(t.chunks) - 1
	if last < 0 || t.chunks[last].hi.less(k) {
		return t.len(), nil
	}
	c := &t.chunks[sort.Search(last, func(i int) bool { return !t.chunks[i].hi.less(k) })]
	// A queue is used at its ends.
	switch last = len(c.slots) - 1; {
	case !c.slots[0].hi.less(k):
	case uniform:
		at = c.interpolate(k)
	case c.slots[last-1].hi.less(k):
		at = last
	default:
		at = sort.Search(last, func(i int) bool { return !c.slots[i].hi.less(k) })
	}
	return c.start() + at, c.slots[at].page
}

// interpolate is search for a key above the chunk's first. It begins where evenly spread keys would put k, and so touches a
// cache line or two where a binary search touches seven.
func (c *tableChunk) interpolate(k key) (at int) {
	if first := c.slots[0].hi.a; first < c.hi.a {
		high, low := bits.Mul64(k.a-first, uint64(len(c.slots)-1))
		guess, _ := bits.Div64(high, low, c.hi.a-first)
		at = int(guess)
	}
	for c.slots[at].hi.less(k) {
		at++
	}
	for !c.slots[at-1].hi.less(k) {
		at--
	}
	return at
}

func (t *pageTable) insert(at int, p *page) {
	if len(t.chunks) == 0 {
		t.chunks = []tableChunk{{}}
	}
	i := t.chunkOf(at)
	c := &t.chunks[i]
	c.slots = slices.Insert(c.slots, at-c.start(), tableSlot{p.hi, p})
	if t.resized(i, 1); len(c.slots) > maxChunk {
		left, right := slices.Clone(c.slots[:maxChunk/2]), slices.Clone(c.slots[maxChunk/2:])
		c.slots = right
		t.chunks = slices.Insert(t.chunks, i, tableChunk{slots: left, hi: left[len(left)-1].hi, end: c.start()})
	}
}

func (t *pageTable) delete(at int) {
	i := t.chunkOf(at)
	c := &t.chunks[i]
	// A queue loses pages at its front, where this moves nothing.
	if at -= c.start(); at < len(c.slots)/2 {
		copy(c.slots[1:], c.slots[:at])
		c.slots[0], c.slots = tableSlot{}, c.slots[1:]
	} else {
		c.slots = slices.Delete(c.slots, at, at+1)
	}
	if t.resized(i, -1); len(c.slots) == 0 {
		if t.chunks = slices.Delete(t.chunks, i, i+1); len(t.chunks) == 0 {
			t.chunks = nil
		}
	}
}

// resized must follow each change in the length of chunk i.
func (t *pageTable) resized(i, change int) {
	if c := &t.chunks[i]; len(c.slots) > 0 {
		c.hi = c.slots[len(c.slots)-1].hi
	}
	for ; i < len(t.chunks); i++ {
		t.chunks[i].end += change
	}
}

// all returns the pages in order.
func (t *pageTable) all() iter.Seq[*page] {
	return func(yield func(*page) bool) {
		for _, c := range t.chunks {
			for _, slot := range c.slots {
				if !yield(slot.page) {
					return
				}
			}
		}
	}
}
