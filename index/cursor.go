package index

// A cursor iterates over a set, which must not change meanwhile. It stays valid if its page is evicted.
type cursor struct {
	set *set
	// loadedOnly makes the cursor stop at a page that is not in memory, and request that page from read-ahead.
	loadedOnly bool
	// state says whether current is valid. rest has the deltas after current, in the page that ends at hi.
	state   cursorState
	current row
	rest    []byte
	hi      key
}

type cursorState byte

const (
	atEnd cursorState = iota
	atRow
	atUnloadedPage
)

// seek returns a cursor at the first row whose key is at least k.
func (s *set) seek(k key) cursor {
	c := cursor{set: s}
	c.seek(k)
	return c
}

func (c *cursor) valid() bool { return c.state == atRow }
func (c *cursor) row() *row   { return &c.current }

func (c *cursor) seek(k key) {
	s := c.set
	for c.state = atEnd; s.count > 0; k = c.hi.next() {
		_, p := s.find(k)
		if p == nil && c.loadedOnly && s.store.ahead.enabled {
			s.store.ahead.want(wantedPage{set: s, key: k})
			c.state = atUnloadedPage
			return
		} else if p == nil {
			_, p = s.load(k)
		}
		switch c.hi = p.hi; {
		case p.rows > 0 && !p.first.key().less(k):
			c.state, c.current, c.rest = atRow, p.first, p.deltas()
			return
		case p.rows > 0 && !p.last.key().less(k):
			at := &s.store.lastSeek
			at.seek(p, k)
			c.state, c.current, c.rest = atRow, at.found, p.deltas()[at.at+at.size:]
			return
		case p.hi == maxKey:
			return
		}
	}
}

func (c *cursor) next() {
	switch {
	case len(c.rest) > 0:
		c.rest = c.rest[c.current.advance(c.rest):]
	case c.hi == maxKey:
		c.state = atEnd
	default:
		if at, p := c.set.search(c.hi); p != nil {
			c.set.readAheadOf(at)
		}
		c.seek(c.hi.next())
	}
}
