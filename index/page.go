package index

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
)

// A key orders the rows of a set.
type key struct{ a, b uint64 }

var maxKey = key{math.MaxUint64, math.MaxUint64}

func (k key) less(o key) bool { return k.a < o.a || k.a == o.a && k.b < o.b }

func (k key) next() key {
	b, carry := bits.Add64(k.b, 1, 0)
	return key{k.a + carry, b}
}

func (k key) previous() key {
	b, borrow := bits.Sub64(k.b, 1, 0)
	return key{k.a - borrow, b}
}

// A row is a key followed by the columns of an Entry. Sets of keys use only some of the columns.
type row [columns]uint64

func (r *row) key() key { return key{r[0], r[1]} }

// hash mixes the row into two words, which are summed over a set. The sum detects bugs, not forgery: Compare reads the rows
// themselves.
func (r *row) hash() (a, b uint64) {
	for _, w := range r {
		hi, lo := bits.Mul64(a^w^0x243f6a8885a308d3, 0x9e3779b97f4a7c15)
		a, b = hi^lo, bits.RotateLeft64(b, 23)+lo
	}
	return a, b
}

// maxDelta is the most bytes that appendDelta appends.
const maxDelta = 2 + columns*binary.MaxVarintLen64

// appendDelta encodes r as a mask of the columns that differ from the row before, and those differences.
func appendDelta(dst []byte, before, r *row) []byte {
	var mask uint64
	for col := range r {
		if r[col] != before[col] {
			mask |= 1 << col
		}
	}
	for dst = binary.AppendUvarint(dst, mask); mask != 0; mask &= mask - 1 {
		col := bits.TrailingZeros64(mask)
		dst = binary.AppendVarint(dst, int64(r[col]-before[col]))
	}
	return dst
}

// advance turns r into the next row by applying the delta at the front of b. It returns the delta's size, or 0 if it is
// malformed.
func (r *row) advance(b []byte) int {
	mask, size := binary.Uvarint(b)
	if size <= 0 || mask>>columns != 0 {
		return 0
	}
	for ; mask != 0; mask &= mask - 1 {
		zigzag, n := binary.Uvarint(b[size:])
		if n <= 0 {
			return 0
		}
		r[bits.TrailingZeros64(mask)] += zigzag>>1 ^ -(zigzag & 1)
		size += n
	}
	return size
}

const (
	// pageBytes is the target size of a page's deltas, which is about 100 entries of a plain queue.
	pageBytes = 512
	// A page with less free space than typicalRowBytes counts as full.
	typicalRowBytes = 32
	// pageOverhead is the size of a page without its deltas, plus its slot in the set's table.
	pageOverhead = 344
)

// A page is a run of rows. It stays delta-encoded as in Pebble, where a row takes a few bytes instead of 104. Its first and
// last rows are kept decoded, so a queue can be used at either end without decoding the rest.
type page struct {
	// The page covers all keys from lo to hi, and perhaps some below lo.
	lo, hi key
	// buffer[start:] has the deltas of the rows after the first.
	buffer      []byte
	start, rows int32
	// stored means that Pebble has, or is about to have, a page under this hi.
	stored bool

	set *set
	// A loaded page is in one of its store's lists, which counts it as size bytes.
	list         *pageList
	older, newer *page
	size         int

	// first and last mean nothing while rows is 0.
	first, last row
}

func (p *page) deltas() []byte { return p.buffer[p.start:] }

// A seekCache remembers where the latest search inside a page ended. The next search continues from there if it can, so rows
// that are used in order are each decoded once.
type seekCache struct {
	page *page
	// found is the row whose delta starts at offset at and takes size bytes. before is the row that precedes it.
	at, size      int
	before, found row
}

// seek finds the first row of p whose key is at least k, which must be above the first key and at most the last.
func (at *seekCache) seek(p *page, k key) {
	if at.page != p || !at.before.key().less(k) {
		at.page, at.at, at.before = p, 0, p.first
	}
	for deltas := p.deltas(); ; at.before, at.at = at.found, at.at+at.size {
		at.found = at.before
		if at.size = at.found.advance(deltas[at.at:]); !at.found.key().less(k) {
			return
		}
	}
}

// invalidate must be called before a change that moves the offsets in p.
func (at *seekCache) invalidate(p *page) {
	if at.page == p {
		at.page = nil
	}
}

// get returns the row with key k, or nil. It is valid until the next use of p or at.
func (p *page) get(k key, at *seekCache) *row {
	switch {
	case p.rows == 0 || p.last.key().less(k) || k.less(p.first.key()):
		return nil
	case k == p.first.key():
		return &p.first
	}
	if at.seek(p, k); at.found.key() != k {
		return nil
	}
	return &at.found
}

// insert adds r, whose key p must not have.
func (p *page) insert(r *row, at *seekCache) {
	var scratch [2 * maxDelta]byte
	switch k := r.key(); {
	case p.rows == 0:
		p.first, p.last = *r, *r
	case p.last.key().less(k):
		p.splice(len(p.deltas()), 0, appendDelta(scratch[:0], &p.last, r))
		p.last = *r
	case k.less(p.first.key()):
		at.invalidate(p)
		p.splice(0, 0, appendDelta(scratch[:0], r, &p.first))
		p.first = *r
	default:
		at.seek(p, k)
		p.splice(at.at, at.size, appendDelta(appendDelta(scratch[:0], &at.before, r), r, &at.found))
	}
	p.rows++
}

// remove takes out the row with key k, which p must have.
func (p *page) remove(k key, at *seekCache) {
	if p.rows--; k == p.first.key() {
		at.invalidate(p)
		p.start += int32(p.first.advance(p.deltas()))
		return
	}
	if at.seek(p, k); k == p.last.key() {
		p.splice(at.at, at.size, nil)
		p.last = at.before
		return
	}
	var scratch [maxDelta]byte
	after := at.found
	size := at.size + after.advance(p.deltas()[at.at+at.size:])
	p.splice(at.at, size, appendDelta(scratch[:0], &at.before, &after))
}

// splice replaces size bytes of the deltas, from offset at, with b.
func (p *page) splice(at, size int, b []byte) {
	deltas, growth := p.deltas(), len(b)-size
	if len(p.buffer)+growth > cap(p.buffer) {
		if need := len(deltas) + growth; need > cap(p.buffer) {
			p.buffer = make([]byte, 0, max(min(1<<bits.Len(uint(need)), pageBytes), (need+63)&^63))
		}
		p.buffer, p.start = append(p.buffer[:0], deltas...), 0
	}
	at += int(p.start)
	after := p.buffer[at+size:]
	p.buffer = p.buffer[:len(p.buffer)+growth]
	copy(p.buffer[at+len(b):], after)
	copy(p.buffer[at:], b)
}

// split moves all rows, or about half of them, to a new page before p, and returns the new page.
func (p *page) split(all bool) *page {
	left := &page{lo: p.lo, first: p.first, last: p.last, buffer: p.buffer, start: p.start, rows: p.rows}
	if deltas := p.deltas(); all {
		p.buffer, p.rows = nil, 0
	} else {
		at := 0
		for left.last, left.rows = p.first, 1; at < len(deltas)/2 && left.rows < p.rows-1; left.rows++ {
			at += left.last.advance(deltas[at:])
		}
		left.buffer, p.first = left.buffer[:int(p.start)+at], left.last
		at += p.first.advance(deltas[at:])
		p.buffer, p.rows = append([]byte(nil), deltas[at:]...), p.rows-left.rows
	}
	left.hi = left.last.key()
	p.lo, p.start = left.hi.next(), 0
	return left
}

// encode appends the row count and each row's delta. The first delta is from a row of zeros.
func (p *page) encode(dst []byte) []byte {
	dst = binary.AppendUvarint(dst, uint64(p.rows))
	return append(appendDelta(dst, &row{}, &p.first), p.deltas()...)
}

var errMalformed = errors.New("malformed value")

// eachRow visits the rows of an encoded page, each with the bytes after it.
func eachRow(b []byte, visit func(r *row, rest []byte)) error {
	count, n := binary.Uvarint(b)
	if n <= 0 || count == 0 {
		return errMalformed
	}
	var r row
	for b = b[n:]; count > 0; count-- {
		if n = r.advance(b); n == 0 {
			return errMalformed
		}
		b = b[n:]
		visit(&r, b)
	}
	if len(b) > 0 {
		return errMalformed
	}
	return nil
}

// decodePage decodes the page that is stored under hi, and is known to cover the keys from lo.
func decodePage(lo, hi key, b []byte) (*page, error) {
	p := &page{lo: lo, hi: hi, stored: true}
	err := eachRow(b, func(r *row, rest []byte) {
		if p.rows++; p.rows == 1 {
			p.first, p.buffer = *r, append([]byte(nil), rest...)
		}
		if len(rest) == 0 {
			p.last = *r
		}
	})
	if p.first.key().less(lo) {
		p.lo = p.first.key()
	}
	return p, err
}
