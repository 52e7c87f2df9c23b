package record

import (
	"encoding/binary"
	"slices"
)

// A codec writes or reads fields, so that a record lists them once for both.
// Reading sets every field, to zero where the body has ended.
type codec struct {
	buf []byte
	// read is how much of buf has been read.
	read    int
	reading bool
	err     error
}

func (c *codec) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.read = len(c.buf)
}

func (c *codec) unread() int { return len(c.buf) - c.read }

func (c *codec) readUvarint() uint64 {
	rest := c.buf[c.read:]
	if len(rest) == 0 {
		return 0
	}
	if rest[0] < 0x80 {
		c.read++
		return uint64(rest[0])
	}
	v, n := binary.Uvarint(rest)
	if n <= 0 {
		c.fail(ErrMalformed)
		return 0
	}
	c.read += n
	return v
}

func (c *codec) writeUvarint(v uint64) {
	for ; v >= 0x80; v >>= 7 {
		c.buf = append(c.buf, byte(v)|0x80)
	}
	c.buf = append(c.buf, byte(v))
}

// take returns the next n bytes, or nil if there are fewer.
func (c *codec) take(n uint64) []byte {
	if n > uint64(c.unread()) {
		c.fail(ErrMalformed)
		return nil
	}
	c.read += int(n)
	return c.buf[c.read-int(n) : c.read]
}

type integer interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int64
}

// number is an unsigned varint. An int64 is stored as its two's complement.
func number[T integer](c *codec, v *T) {
	if !c.reading {
		c.writeUvarint(uint64(*v))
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
		d := int64(*v - base)
		c.writeUvarint(uint64(d<<1 ^ d>>63))
		return
	}
	u := c.readUvarint()
	*v = base + T(int64(u>>1)^-int64(u&1))
}

// flags is one unsigned varint with the first flag in its lowest bit.
func (c *codec) flags(flags ...*bool) {
	var bits uint64
	for i, f := range flags {
		bits |= flag(*f, 1<<i)
	}
	if bits = c.bits(bits, 1<<len(flags)); c.reading {
		for i, f := range flags {
			*f = bits&(1<<i) != 0
		}
	}
}

// bits is flags for the elements of lists, where it saves time. It returns the bits that it has written or read. Those from
// unknown up are a newer version's.
func (c *codec) bits(bits, unknown uint64) uint64 {
	if !c.reading {
		c.writeUvarint(bits)
	} else if bits = c.readUvarint(); bits >= unknown {
		c.fail(ErrNewer)
	}
	return bits
}

func flag(set bool, bit uint64) uint64 {
	if set {
		return bit
	}
	return 0
}

// text is a length and that many bytes.
func (c *codec) text(s *string) {
	if !c.reading {
		c.writeUvarint(uint64(len(*s)))
		c.buf = append(c.buf, *s...)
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
	case c.unread() == 0:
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
	if n > uint64(c.unread()) {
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
