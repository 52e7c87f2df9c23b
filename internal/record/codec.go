package record

import (
	"encoding/binary"
	"slices"
)

// A codec writes or reads fields, so that a record lists them once for both.
// Reading sets every field, to zero where the body has ended.
type codec struct {
	buf     []byte
	reading bool
	err     error
}

func (c *codec) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.buf = nil
}

func (c *codec) readUvarint() uint64 {
	if len(c.buf) == 0 {
		return 0
	}
	v, n := binary.Uvarint(c.buf)
	if n <= 0 {
		c.fail(ErrMalformed)
		return 0
	}
	c.buf = c.buf[n:]
	return v
}

// take returns the next n bytes, or nil if there are fewer.
func (c *codec) take(n uint64) []byte {
	if n > uint64(len(c.buf)) {
		c.fail(ErrMalformed)
		return nil
	}
	b := c.buf[:n]
	c.buf = c.buf[n:]
	return b
}

type integer interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int64
}

// number is an unsigned varint. An int64 is stored as its two's complement.
func number[T integer](c *codec, v *T) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, uint64(*v))
		return
	}
	u := c.readUvarint()
	if *v = T(u); uint64(*v) != u {
		c.fail(ErrMalformed)
	}
}

// delta is a signed varint, the difference from base.
func delta[T ~uint64 | ~int64](c *codec, v *T, base T) {
	if !c.reading {
		c.buf = binary.AppendVarint(c.buf, int64(*v-base))
		return
	}
	u := c.readUvarint()
	*v = base + T(int64(u>>1)^-int64(u&1))
}

// flags is one unsigned varint with the first flag in its lowest bit.
func (c *codec) flags(flags ...*bool) {
	var bits uint64
	if !c.reading {
		for i, f := range flags {
			if *f {
				bits |= 1 << i
			}
		}
		c.buf = binary.AppendUvarint(c.buf, bits)
		return
	}
	if bits = c.readUvarint(); bits>>len(flags) != 0 {
		c.fail(ErrNewer)
	}
	for i, f := range flags {
		*f = bits&(1<<i) != 0
	}
}

// text is a length and that many bytes.
func (c *codec) text(s *string) {
	if !c.reading {
		c.buf = append(binary.AppendUvarint(c.buf, uint64(len(*s))), *s...)
		return
	}
	// A reused record often has the same string already, which saves an allocation.
	if b := c.take(c.readUvarint()); string(b) != *s {
		*s = string(b)
	}
}

// fixed is exactly len(b) bytes.
func (c *codec) fixed(b []byte) {
	switch {
	case !c.reading:
		c.buf = append(c.buf, b...)
	case len(c.buf) == 0:
		clear(b)
	default:
		copy(b, c.take(uint64(len(b))))
	}
}

// list is a count, which the caller follows with the elements. Each element takes at least a byte, so a corrupt count cannot cause
// a large allocation.
func list[T any](c *codec, elements *[]T) {
	n := uint64(len(*elements))
	number(c, &n)
	if !c.reading {
		return
	}
	if n > uint64(len(c.buf)) {
		c.fail(ErrMalformed)
		n = 0
	}
	*elements = slices.Grow((*elements)[:0], int(n))[:n]
	clear(*elements)
}

// numbers is a list of record numbers, each as its difference from the one before.
func numbers(c *codec, all *[]Number) {
	list(c, all)
	var previous Number
	for i := range *all {
		delta(c, &(*all)[i], previous)
		previous = (*all)[i]
	}
}
