package index

import (
	"slices"
	"sort"

	"github.com/spoormq/spoor/internal/record"
)

// A set holds rows in the order of their keys, in pages.
//
// The pages divide the whole key space: each takes the keys above the previous
// page's hi, up to its own, and the last one's hi is maxKey. Only the last may
// be empty. Pebble has a page under its hi, so one seek finds the page of a key.
//
// Pages are changed in memory and written at the next checkpoint. Invariant:
// wherever Pebble is out of date, loaded pages cover that range of keys, and
// they stay loaded until the checkpoint that has them is committed.
type set struct {
	store *store
	name  setName
	totals

	// pages are the loaded ones, in order.
	pages []*page
	// dropped has the hi of each stored page that has since been merged away.
	dropped []key
	// stored means that Pebble may have something of this set, and wiped that
	// the next checkpoint must delete all of that first.
	stored, wiped bool
	// dirty means that the set is in the store's list for the next checkpoint.
	dirty bool
}

// totals are kept as rows come and go, so that counts and digests read no page.
type totals struct {
	count, bytes uint64
	sum          [2]uint64
}

// setName says whose set it is, and what for.
type setName struct {
	owner record.Number
	role  role
}

// Snapshots depend on the values of a role.
type role byte

const (
	roleUnacked role = iota
	roleDelayed
	roleDying
	roleSeen
	roleSeenOrder
	rolePending
	roleParked
)

// Each of these is two roles: the second is for transient entries.
const (
	roleReady role = 32 + 2*iota
	roleExpiring
	roleWaiting
	roleKeys
)

// pageRows returns the most rows in a page. A set that is ordered by a hash, or
// by times that clients choose, is used at random. That costs a page for each
// row, so its pages are small.
func (r role) pageRows() int {
	if r == roleSeen || r == roleDelayed || r >= roleExpiring {
		return 32
	}
	return 256
}

func (s *set) get(k key) (*row, bool) {
	if s.count == 0 {
		return nil, false
	}
	p := s.pages[s.load(k)]
	if i, found := p.search(k); found {
		return &p.live()[i], true
	}
	return nil, false
}

// insert adds r, and reports false if its key is taken.
func (s *set) insert(r *row) bool {
	at := s.load(r.key())
	p := s.pages[at]
	i, found := p.search(r.key())
	if found {
		return false
	}
	s.touch(p)
	if p.len() >= s.name.role.pageRows() {
		// Queues grow at the end, and a page that is left full there stays full.
		cut := p.len() / 2
		if i == p.len() {
			cut = i
		}
		left := p.split(cut)
		s.pages = slices.Insert(s.pages, at, left)
		if i < cut {
			p = left
		} else {
			i -= cut
		}
	}
	p.insert(i, r)
	s.store.rows++
	s.store.work++
	s.count++
	s.bytes += r[colSize]
	a, b := r.hash()
	s.sum[0] += a
	s.sum[1] += b
	return true
}

// remove takes out the row with key k.
func (s *set) remove(k key) (row, bool) {
	if s.count == 0 {
		return row{}, false
	}
	at := s.load(k)
	p := s.pages[at]
	i, found := p.search(k)
	if !found {
		return row{}, false
	}
	s.touch(p)
	r := p.remove(i)
	if p.len() == 0 && p.hi != maxKey {
		next := s.pages[s.load(p.hi.next())]
		next.lo = p.lo
		s.touch(next)
		if p.stored {
			s.dropped = append(s.dropped, p.hi)
		}
		s.pages = slices.Delete(s.pages, at, at+1)
	}
	s.store.rows--
	s.store.work++
	s.count--
	s.bytes -= r[colSize]
	a, b := r.hash()
	s.sum[0] -= a
	s.sum[1] -= b
	return r, true
}

// clear removes all rows, in a time that does not depend on how many are stored.
func (s *set) clear() {
	if s.count == 0 {
		return
	}
	for _, p := range s.pages {
		s.store.rows -= p.len()
	}
	s.totals, s.dropped, s.wiped = totals{}, nil, s.stored
	s.pages = []*page{{hi: maxKey}}
	s.store.loaded[s] = struct{}{}
	s.touch(s.pages[0])
}

// discard ends the set, with its owner.
func (s *set) discard() {
	s.clear()
	delete(s.store.sets, s.name)
}

func (s *set) touch(p *page) {
	p.changed = s.store.epoch
	if !s.dirty {
		s.dirty = true
		s.store.dirty = append(s.store.dirty, s)
	}
}

// load makes sure that k's page is loaded, and returns its index in s.pages.
func (s *set) load(k key) int {
	at, p, loaded := s.find(k)
	if !loaded {
		if len(s.pages) == 0 {
			s.store.loaded[s] = struct{}{}
		}
		s.pages = slices.Insert(s.pages, at, p)
		s.store.rows += p.len()
	}
	p.used = s.store.epoch
	return at
}

// find returns k's page, and the index in s.pages that it has or would have.
func (s *set) find(k key) (at int, p *page, loaded bool) {
	if len(s.pages) > 0 && s.pages[0].hi.less(k) {
		at = sort.Search(len(s.pages), func(i int) bool { return !s.pages[i].hi.less(k) })
	}
	// No loaded page before this one can have k, but a stored one might.
	bound := maxKey
	if at < len(s.pages) {
		if p = s.pages[at]; !k.less(p.lo) {
			return at, p, true
		}
		bound = p.lo.previous()
	}
	if s.count > 0 {
		if stored := s.store.readPage(s.name, k, bound); stored != nil {
			return at, stored, false
		}
	}
	if p == nil {
		return at, &page{lo: k, hi: maxKey}, false
	}
	p.lo = k
	return at, p, true
}

// evict forgets the pages that Pebble has, now that the checkpoint of an epoch
// is committed. The first and last stay for as long as they are in use.
func (s *set) evict(epoch uint64) {
	s.pages = slices.DeleteFunc(s.pages, func(p *page) bool {
		if p.changed > epoch || p.used >= epoch && (p.lo == key{} || p.hi == maxKey) {
			return false
		}
		s.store.rows -= p.len()
		return true
	})
	if len(s.pages) == 0 {
		s.pages = nil
		delete(s.store.loaded, s)
	}
}

// A cursor walks a set that does not change meanwhile. Only the page where it
// starts stays loaded, so that a walk through a backlog needs little memory.
type cursor struct {
	set  *set
	rows []row
	hi   key
}

// seek returns a cursor at the first row whose key is at least k.
func (s *set) seek(k key) cursor {
	if s.count == 0 {
		return cursor{}
	}
	p := s.pages[s.load(k)]
	i, _ := p.search(k)
	c := cursor{set: s, rows: p.live()[i:], hi: p.hi}
	c.turnPage()
	return c
}

func (c *cursor) valid() bool { return len(c.rows) > 0 }
func (c *cursor) row() *row   { return &c.rows[0] }

func (c *cursor) next() {
	c.rows = c.rows[1:]
	c.turnPage()
}

func (c *cursor) turnPage() {
	if len(c.rows) == 0 && c.hi != maxKey {
		_, p, _ := c.set.find(c.hi.next())
		c.rows, c.hi = p.live(), p.hi
	}
}
