package index

import (
	"slices"
	"sort"

	"github.com/spoormq/spoor/internal/record"
)

// A set stores rows in key order, in pages.
//
// The pages divide the whole key space: each covers the keys above the previous page's hi, up to its own, and the last
// page's hi is maxKey. Pebble stores each non-empty page under its hi, so one seek finds the page of a key.
//
// Pages are changed in memory and written at the next checkpoint. Invariant: wherever Pebble is out of date, loaded pages
// cover that range of keys, and they stay loaded until their checkpoint is committed. While all rows are loaded, Pebble is
// not read.
type set struct {
	store *store
	name  setName
	totals

	// pages are the loaded ones, in order, and loaded counts their rows.
	pages  []*page
	loaded uint64
	// changed is the epoch of the latest change, or 0 once a checkpoint has copied the totals.
	changed uint64
	// stored means that Pebble has, or is about to have, rows of this set.
	stored bool
	// skipAhead is how many more pages may be used up before read-ahead is considered again.
	skipAhead uint8
}

// totals are kept as rows come and go, so that counts and digests read no page.
type totals struct {
	count, bytes uint64
	sum          [2]uint64
}

// setName identifies a set by its queue, exchange, channel or replay, and by what it contains.
type setName struct {
	owner record.Number
	kind  setKind
}

// The values of setKind are stored in snapshots, and must not change.
type setKind byte

const (
	kindUnacked setKind = iota
	kindDelayed
	kindDeadLetter
	kindSeen
	kindSeenOrder
	kindPending
	kindParked
	kindDamaged
)

// Each of these is a pair of kinds: the value plus one is for transient entries.
const (
	kindReady setKind = 32 + 2*iota
	kindExpiring
	kindWaiting
	kindKeys
	kindUnackedKeys
)

// hashed reports whether a set is ordered by a hash, and so is accessed at random.
func (r setKind) hashed() bool { return r == kindSeen || r >= kindKeys }

// get returns the row with key k, which is valid until the next use of the store.
func (s *set) get(k key) (*row, bool) {
	if s.count == 0 {
		return nil, false
	}
	_, p := s.load(k)
	r := p.get(k, &s.store.lastSeek)
	return r, r != nil
}

func (s *set) has(k key) bool {
	_, ok := s.get(k)
	return ok
}

// insert adds r, and reports false if its key is taken.
func (s *set) insert(r *row) bool {
	st, k := s.store, r.key()
	at, p := s.load(k)
	if p.get(k, &st.lastSeek) != nil {
		return false
	}
	s.markDirty(p)
	if size := len(p.deltas()) + typicalRowBytes; size >= pageBytes/2 && size >= st.splitSize() {
		st.lastSeek.invalidate(p)
		// Queues grow at the end. An append moves all rows to the left page, so that pages stay full.
		left := p.split(p.last.key().less(k))
		left.set, s.pages = s, slices.Insert(s.pages, at, left)
		st.dirty.add(left)
		if !left.hi.less(k) {
			p.resize()
			p = left
		}
	}
	p.insert(r, &st.lastSeek)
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
	found := p.get(k, &st.lastSeek)
	if found == nil {
		return r, false
	}
	r = *found
	s.markDirty(p)
	p.remove(k, &st.lastSeek)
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

// mergeIfEmpty gives an empty page's key range to the next page. If the next page is not loaded, the empty page stays until
// a checkpoint has deleted it.
func (s *set) mergeIfEmpty(at int) {
	if at < 0 || s.pages[at].rows > 0 || !s.nextIsLoaded(at) {
		return
	}
	p, next := s.pages[at], s.pages[at+1]
	s.markDirty(next)
	next.lo = p.lo
	s.deleteStored(p)
	s.unload(at)
}

func (s *set) nextIsLoaded(at int) bool {
	return at+1 < len(s.pages) && s.pages[at+1].lo == s.pages[at].hi.next()
}

// deleteStored makes the next checkpoint delete p from Pebble.
func (s *set) deleteStored(p *page) {
	if s.markDirty(p); p.stored {
		_ = s.store.deletions.Delete(s.name.pageKey(p.hi), nil)
	}
}

// clear removes all rows, in a time that does not depend on how many are stored.
func (s *set) clear() {
	if s.count == 0 && len(s.pages) == 0 {
		return
	}
	s.markTotalsDirty()
	// Range deletions slow Pebble's reads, so they are used only when some pages are not loaded.
	if s.loaded < s.count {
		_ = s.store.deletions.DeleteRange(s.name.pageKey(key{}), append(s.name.pageKey(maxKey), 0), nil)
	}
	for _, p := range s.pages {
		if s.markDirty(p); s.loaded == s.count {
			s.deleteStored(p)
		}
		p.list.remove(p)
	}
	s.store.work += uint64(len(s.pages))
	s.totals, s.pages, s.loaded = totals{}, nil, 0
}

// discard removes the set, when its owner ends.
func (s *set) discard() {
	s.clear()
	delete(s.store.sets, s.name)
}

// markDirty must precede each change to p. If a checkpoint has yet to copy p, it is copied now.
func (s *set) markDirty(p *page) {
	s.markTotalsDirty()
	if st := s.store; p.list != st.dirty {
		if p.list == st.frozen {
			st.checkpoint.copyPage(p)
		}
		st.dirty.add(p)
	}
}

func (s *set) markTotalsDirty() {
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
		failRead(err)
	}
	r.install()
	at, p = s.find(k)
	st.reads, st.missed = st.reads+1, st.epoch
	st.work += readWork + uint64(p.rows)
	return at, p
}

// find is load without I/O: p is nil if the page would have to be read.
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

// keyBefore returns the last key before the loaded page s.pages[at].
func (s *set) keyBefore(at int) key {
	if at == len(s.pages) {
		return maxKey
	}
	return s.pages[at].lo.previous()
}

// cover extends s.pages[at] down to key k, or adds an empty last page from k. No stored page may have those keys.
func (s *set) cover(at int, k key) {
	if at < len(s.pages) {
		s.pages[at].lo = k
	} else {
		s.add(at, &page{lo: k, hi: maxKey})
	}
}

// add inserts a clean page among the loaded ones.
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
