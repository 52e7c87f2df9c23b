package index

import (
	"slices"
	"sort"

	"github.com/spoormq/spoor/internal/record"
)

// A set holds rows in the order of their keys, in pages.
//
// The pages divide the whole key space: each takes the keys above the previous
// page's hi, up to its own, and the last one's hi is maxKey. Pebble has each page
// that is not empty under its hi, so one seek finds the page of a key.
//
// Pages are changed in memory and written at the next checkpoint. Invariant:
// wherever Pebble is out of date, loaded pages cover that range of keys, and
// they stay loaded until the checkpoint that has them is committed. While all
// rows are loaded, Pebble is not asked.
type set struct {
	store *store
	name  setName
	totals

	// pages are the loaded ones, in order, and loaded counts their rows.
	pages  []*page
	loaded uint64
	// changed is the epoch of the latest change, or 0 once a checkpoint has the totals.
	changed uint64
	// stored means that Pebble has, or is about to have, rows of this set.
	stored bool
	// skipAhead is how many more pages may be used before it is worth looking at those ahead again.
	skipAhead uint8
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
	roleDamaged
)

// Each of these is two roles: the second is for transient entries.
const (
	roleReady role = 32 + 2*iota
	roleExpiring
	roleWaiting
	roleKeys
	roleUnackedKeys
)

// hashed reports whether a set is ordered by a hash, and so is used at random.
func (r role) hashed() bool { return r == roleSeen || r >= roleKeys }

// get returns the row with key k, which is valid until the next use of the store.
func (s *set) get(k key) (*row, bool) {
	if s.count == 0 {
		return nil, false
	}
	_, p := s.load(k)
	r := p.get(k, &s.store.position)
	return r, r != nil
}

// insert adds r, and reports false if its key is taken.
func (s *set) insert(r *row) bool {
	st, k := s.store, r.key()
	at, p := s.load(k)
	if p.get(k, &st.position) != nil {
		return false
	}
	s.touch(p)
	if size := len(p.deltas()) + usualRow; size >= pageBytes/2 && size >= st.fullPage() {
		st.position.leave(p)
		// Queues grow at the end, and a page that is left full there stays full.
		left := p.split(p.last.key().less(k))
		left.set, s.pages = s, slices.Insert(s.pages, at, left)
		st.dirty.add(left)
		if !left.hi.less(k) {
			p.resize()
			p = left
		}
	}
	p.insert(r, &st.position)
	p.resize()
	st.work++
	s.loaded++
	s.count++
	s.bytes += r[colSize]
	a, b := r.hash()
	s.sum[0] += a
	s.sum[1] += b
	return true
}

// remove takes out the row with key k.
func (s *set) remove(k key) (r row, ok bool) {
	if s.count == 0 {
		return r, false
	}
	st := s.store
	at, p := s.load(k)
	found := p.get(k, &st.position)
	if found == nil {
		return r, false
	}
	r = *found
	s.touch(p)
	p.remove(k, &st.position)
	p.resize()
	st.work++
	s.loaded--
	s.count--
	s.bytes -= r[colSize]
	a, b := r.hash()
	s.sum[0] -= a
	s.sum[1] -= b
	if p.rows == 0 {
		s.readAheadOf(at)
		s.mergeIfEmpty(at)
		s.mergeIfEmpty(at - 1)
	}
	return r, true
}

// mergeIfEmpty gives the keys of an empty page to the next one. If that is not
// loaded, the empty page covers them until a checkpoint has deleted it.
func (s *set) mergeIfEmpty(at int) {
	if at < 0 || s.pages[at].rows > 0 || !s.nextIsLoaded(at) {
		return
	}
	p, next := s.pages[at], s.pages[at+1]
	s.touch(next)
	next.lo = p.lo
	s.erase(p)
	s.unload(at)
}

func (s *set) nextIsLoaded(at int) bool {
	return at+1 < len(s.pages) && s.pages[at+1].lo == s.pages[at].hi.next()
}

// erase has the next checkpoint delete p.
func (s *set) erase(p *page) {
	if s.touch(p); p.stored {
		_ = s.store.deletions.Delete(s.name.pageKey(p.hi), nil)
	}
}

// clear removes all rows, in a time that does not depend on how many are stored.
func (s *set) clear() {
	if s.count == 0 && len(s.pages) == 0 {
		return
	}
	s.touchTotals()
	// A range that is deleted slows Pebble's reads, so that is only for pages that are not known.
	if s.loaded < s.count {
		_ = s.store.deletions.DeleteRange(s.name.pageKey(key{}), append(s.name.pageKey(maxKey), 0), nil)
	}
	for _, p := range s.pages {
		if s.touch(p); s.loaded == s.count {
			s.erase(p)
		}
		p.list.remove(p)
	}
	s.store.work += uint64(len(s.pages))
	s.totals, s.pages, s.loaded = totals{}, nil, 0
}

// discard ends the set, with its owner.
func (s *set) discard() {
	s.clear()
	delete(s.store.sets, s.name)
}

// touch comes before each change to p. If a checkpoint has yet to copy it, that is done now.
func (s *set) touch(p *page) {
	s.touchTotals()
	if st := s.store; p.list != st.dirty {
		if p.list == st.frozen {
			st.checkpoint.copyPage(p)
		}
		st.dirty.add(p)
	}
}

func (s *set) touchTotals() {
	if st := s.store; s.changed != st.epoch {
		if s.changed != 0 {
			st.checkpoint.copyTotals(s)
		}
		s.changed, st.dirtySets = st.epoch, append(st.dirtySets, s)
	}
}

// load returns k's page and its index in s.pages. It reads the page if it has to.
func (s *set) load(k key) (at int, p *page) {
	if at, p = s.find(k); p != nil {
		return at, p
	}
	st := s.store
	st.evict()
	r := s.newRead(k, 1)
	if err := r.run(st.source); err != nil {
		panic(damaged(err))
	}
	r.install()
	at, p = s.find(k)
	st.reads, st.missed = st.reads+1, st.epoch
	st.work += readWork + uint64(p.rows)
	return at, p
}

// find is load without reading: p is nil if that would take a read.
func (s *set) find(k key) (at int, p *page) {
	at, covered := s.search(k)
	if !covered {
		if s.loaded < s.count {
			return at, nil
		}
		if k = (key{}); at > 0 {
			k = s.pages[at-1].hi.next()
		}
		s.cover(at, k)
	}
	p = s.pages[at]
	s.store.used(p)
	return at, p
}

// search returns the index that k's page has in s.pages, or would have.
func (s *set) search(k key) (at int, loaded bool) {
	switch last := len(s.pages) - 1; {
	case last < 0 || !s.pages[0].hi.less(k):
	case s.pages[last].hi == maxKey && !k.less(s.pages[last].lo):
		return last, true
	default:
		at = sort.Search(len(s.pages), func(i int) bool { return !s.pages[i].hi.less(k) })
	}
	return at, at < len(s.pages) && !k.less(s.pages[at].lo)
}

// gapEnd returns the last key before the loaded page at an index.
func (s *set) gapEnd(at int) key {
	if at == len(s.pages) {
		return maxKey
	}
	return s.pages[at].lo.previous()
}

// cover gives the keys from k on to the loaded page at an index, or to a new last page. No stored page may have them.
func (s *set) cover(at int, k key) {
	if at < len(s.pages) {
		s.pages[at].lo = k
	} else {
		s.add(at, &page{lo: k, hi: maxKey})
	}
}

// add makes p, which is as Pebble has it, a loaded page.
func (s *set) add(at int, p *page) {
	p.set, s.pages = s, slices.Insert(s.pages, at, p)
	s.loaded += uint64(p.rows)
	s.store.cache(p)
}

func (s *set) unload(at int) {
	p := s.pages[at]
	p.list.remove(p)
	s.loaded -= uint64(p.rows)
	// A queue loses pages at its front, where this costs nothing.
	if at < len(s.pages)/2 {
		copy(s.pages[1:], s.pages[:at])
		s.pages[0], s.pages = nil, s.pages[1:]
	} else if s.pages = slices.Delete(s.pages, at, at+1); len(s.pages) == 0 {
		s.pages = nil
	}
}
