package index

import (
	"github.com/spoormq/spoor/internal/record"
)

const (
	// readWork is what a page read adds to State.Work, besides its rows. It is high because a read may wait for the disk.
	readWork = 256
	// maxAhead is the most pages that are read ahead of a set's use. That covers a step's slice of a plain queue.
	maxAhead = 256
	// maxReads is the most page ranges that one ReadAhead reads.
	maxReads = 64
)

// A pageRead reads stored pages from a range of keys that none of the set's loaded pages covers.
type pageRead struct {
	set *set
	// It reads at most limit pages, starting with the page of key from, and no page that ends after to.
	from, to key
	limit    int
	pages    []*page
}

func (s *set) newRead(k key, limit int) pageRead {
	at, _ := s.search(k)
	return pageRead{set: s, from: k, to: s.keyBefore(at), limit: limit}
}

// run touches no mutable part of the state, so it needs no lock.
func (r *pageRead) run(from source) error {
	name, lo := r.set.name, r.from
	return from.scan(name.pageKey(lo), append(name.pageKey(r.to), 0), func(pageKey, value []byte) (bool, error) {
		if len(pageKey) != 1+pageKeySize {
			return false, errMalformed
		}
		_, hi := parsePageKey(pageKey[1:])
		p, err := decodePage(lo, hi, value)
		r.pages, lo = append(r.pages, p), hi.next()
		return len(r.pages) < r.limit, err
	})
}

// install adds the pages to the set, unless the set has loaded them in the meantime.
func (r *pageRead) install() {
	s, k := r.set, r.from
	for _, p := range r.pages {
		at, loaded := s.search(k)
		if loaded != nil || s.loaded == s.count || s.keyBefore(at).less(p.hi) {
			return
		}
		if s.add(at, p); p.hi == r.to {
			return
		}
		k = p.hi.next()
	}
	if at, loaded := s.search(k); len(r.pages) < r.limit && loaded == nil && s.loaded < s.count && s.keyBefore(at) == r.to {
		s.cover(at, k)
	}
}

// readAhead queues the pages that will soon be needed, in the order of their requests.
type readAhead struct {
	enabled bool
	queue   []wantedPage
	queued  map[wantedPage]bool
}

type wantedPage struct {
	set *set
	key key
	// single says that the pages after it are not wanted.
	single bool
}

func (a *readAhead) want(w wantedPage) {
	if !a.queued[w] {
		a.queue, a.queued[w] = append(a.queue, w), true
	}
}

// aheadPages returns how many pages a set may read ahead. The sets in use share an eighth of the limit.
func (st *store) aheadPages() int {
	inUse := max(st.setsInUse(), len(st.ahead.queue), 1)
	return max(min(st.limit()/8/(pageOverhead+pageBytes)/inUse, maxAhead), 1)
}

// readAheadOf requests the pages after the one at an index, which has been used to its end.
func (s *set) readAheadOf(at int) {
	if !s.store.ahead.enabled || s.loaded == s.count || s.name.kind.hashed() {
		return
	}
	if s.skipAhead > 0 {
		s.skipAhead--
		return
	}
	ahead := s.store.aheadPages()
	for last := at + ahead; at <= last && s.pages.get(at).hi != maxKey; at++ {
		if s.loadedAfter(at) == nil {
			s.store.ahead.want(wantedPage{set: s, key: s.pages.get(at).hi.next()})
			break
		}
	}
	s.skipAhead = uint8(ahead / 16)
}

// EnableReadAhead turns read-ahead on. The caller must then run a ReadAhead whenever WantsPages reports true.
func (s *State) EnableReadAhead() {
	s.store.ahead = readAhead{enabled: true, queued: map[wantedPage]bool{}}
}

// DisableReadAhead undoes EnableReadAhead, and forgets the pages that are wanted.
func (s *State) DisableReadAhead() { s.store.ahead = readAhead{} }

// WantsPages reports whether pages that are not in memory are about to be needed.
func (s *State) WantsPages() bool { return len(s.store.ahead.queue) > 0 }

// ReadAheadRounds returns how many ReadAheads it takes to read all pages that are requested now.
func (s *State) ReadAheadRounds() int { return (len(s.store.ahead.queue) + maxReads - 1) / maxReads }

// Reads counts the pages that had to be read synchronously, because they had not been read ahead.
func (s *State) Reads() uint64 { return s.store.reads }

// A ReadAhead loads some of the requested pages. Its phases are BeginReadAhead, Read and FinishReadAhead. Read does the I/O,
// and the state may change meanwhile.
type ReadAhead struct {
	source source
	epoch  uint64
	reads  []pageRead
	owners []record.Number
}

// BeginReadAhead takes the oldest requests.
func (s *State) BeginReadAhead() *ReadAhead {
	st := s.store
	r, pages := &ReadAhead{source: st.source, epoch: st.epoch}, st.aheadPages()
	taken := min(len(st.ahead.queue), maxReads)
	for _, w := range st.ahead.queue[:taken] {
		delete(st.ahead.queued, w)
		r.owners = append(r.owners, w.set.name.owner)
		if _, p := w.set.search(w.key); p == nil && w.set.loaded < w.set.count {
			read := w.set.newRead(w.key, pages)
			if w.single {
				read.limit = 1
			}
			r.reads = append(r.reads, read)
		}
	}
	clear(st.ahead.queue[:taken])
	st.ahead.queue = st.ahead.queue[taken:]
	return r
}

// Read may be called from any goroutine. After an error the state must not be used.
func (r *ReadAhead) Read() error {
	for i := range r.reads {
		if err := r.reads[i].run(r.source); err != nil {
			return damaged(err)
		}
	}
	return nil
}

// FinishReadAhead adds the pages that were read. It returns the queues and other owners that had requested pages. An owner
// that still lacks pages requests them again at its next use.
func (s *State) FinishReadAhead(r *ReadAhead) (owners []record.Number) {
	st := s.store
	st.evict()
	// A page that changed since the read began is still loaded, unless its checkpoint has been released.
	if st.released < r.epoch {
		for i := range r.reads {
			r.reads[i].install()
		}
	}
	return r.owners
}

// checkPages reads every page, so that Pebble verifies the checksums of its blocks. While there is room it caches the first
// and last page of each set, so that the first steps after a start need not read them.
func (st *store) checkPages() {
	var last *set
	var lo key
	room := func() bool { return st.db != nil && st.edgePages.bytes < st.limit()/8*7 }
	endSet := func() {
		if last != nil && lo != (key{}) && room() {
			last.cover(last.pages.len(), lo)
		}
	}
	st.scanPrefix(prefixPage, pageKeySize, func(pageKey, value []byte) error {
		name, hi := parsePageKey(pageKey)
		if last == nil || name != last.name {
			endSet()
			last, lo = st.sets[name], key{}
		}
		if last != nil && (lo == key{} || hi == maxKey) && room() {
			p, err := decodePage(lo, hi, value)
			if err != nil {
				return err
			}
			last.add(last.pages.len(), p)
		}
		// After a last page this wraps to zero.
		lo = hi.next()
		return nil
	})
	endSet()
}
