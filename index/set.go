package index

import "github.com/spoormq/spoor/internal/record"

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
	pages  pageTable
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
		s.adopt(at, left)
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
	if at < 0 {
		return
	}
	p, next := s.pages.get(at), s.loadedAfter(at)
	if p.rows > 0 || next == nil {
		return
	}
	s.markDirty(next)
	next.lo = p.lo
	s.deleteStored(p)
	s.unload(at)
}

// loadedAfter returns the page whose keys follow those of the page at an index, or nil if it is not loaded.
func (s *set) loadedAfter(at int) *page {
	if next := s.pages.get(at + 1); next != nil && next.lo == s.pages.get(at).hi.next() {
		return next
	}
	return nil
}

// deleteStored makes the next checkpoint delete p from Pebble.
func (s *set) deleteStored(p *page) {
	if s.markDirty(p); p.stored {
		_ = s.store.deletions.Delete(s.name.pageKey(p.hi), nil)
	}
}

// clear removes all rows, in a time that does not depend on how many are stored or loaded.
func (s *set) clear() {
	st, loadedPages := s.store, s.pages.len()
	if s.count == 0 && loadedPages == 0 {
		return
	}
	s.markTotalsDirty()
	// Range deletions slow Pebble's reads, so they are used only when the pages cannot be deleted one by one.
	if s.loaded < s.count || loadedPages > maxChunk {
		_ = st.deletions.DeleteRange(s.name.pageKey(key{}), append(s.name.pageKey(maxKey), 0), nil)
		st.cleared = append(st.cleared, s.pages.chunks...)
	} else {
		for p := range s.pages.all() {
			s.deleteStored(p)
			st.forget(p)
		}
	}
	st.work += uint64(min(loadedPages, maxChunk))
	s.totals, s.pages, s.loaded = totals{}, pageTable{}, 0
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
	if at, p = s.search(k); p == nil {
		if s.loaded < s.count {
			return at, nil
		}
		if k = (key{}); at > 0 {
			k = s.pages.get(at - 1).hi.next()
		}
		s.cover(at, k)
		p = s.pages.get(at)
	}
	s.store.used(p)
	return at, p
}

// search returns the index that k's page has in s.pages, or would have, and the page if it is loaded.
func (s *set) search(k key) (at int, p *page) {
	if at, p = s.pages.search(k, s.name.kind.hashed()); p != nil && k.less(p.lo) {
		p = nil
	}
	return at, p
}

// keyBefore returns the last key before the loaded page at an index.
func (s *set) keyBefore(at int) key {
	if p := s.pages.get(at); p != nil {
		return p.lo.previous()
	}
	return maxKey
}

// cover extends the page at an index down to key k, or adds an empty last page from k. No stored page may have those keys.
func (s *set) cover(at int, k key) {
	if p := s.pages.get(at); p != nil {
		p.lo = k
	} else {
		s.add(at, &page{lo: k, hi: maxKey})
	}
}

// add inserts a clean page among the loaded ones.
func (s *set) add(at int, p *page) {
	s.adopt(at, p)
	s.loaded += uint64(p.rows)
	s.store.cache(p)
}

// adopt makes a new page one of the set's. The caller puts it into a list.
func (s *set) adopt(at int, p *page) {
	p.set = s
	s.pages.insert(at, p)
	if s.name.kind.hashed() {
		s.store.keyPages++
	}
}

func (s *set) unload(at int) {
	p := s.pages.get(at)
	s.store.forget(p)
	s.loaded -= uint64(p.rows)
	s.pages.delete(at)
}

// index returns p's index among its set's pages. It reports false if the set has been cleared since p was loaded.
func (p *page) index() (int, bool) {
	at, found := p.set.search(p.hi)
	return at, found == p
}
