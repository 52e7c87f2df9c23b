// Package field has the typed values in arguments, headers and message properties, and
// their encoding. The log stores them as AMQP 0-9-1 encodes them, so a message from such
// a client is stored as it arrived.
//
// Parsers take any bytes and return an error for bad ones, in linear time and memory.
// Append functions cannot fail: they cut a short string at MaxShortString, so check the
// length of one that did not arrive as a short string.
package field

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"
)

// MaxShortString is the longest name, key, tag or text property, in bytes.
const MaxShortString = 255

// ErrTruncated means that the input was cut short.
var ErrTruncated = errors.New("ends in the middle of a field")

// Codec moves fields between Go values and bytes in either direction, so that a
// layout is written down once. Encoding never writes through a field's pointer.
// After the first decoding error, every further field reads as zero.
type Codec struct {
	buf      []byte // decoding: what is left; encoding: what has been written
	err      error
	decoding bool
}

// Decoder returns a Codec that reads src.
func Decoder(src []byte) Codec { return Codec{buf: src, decoding: true} }

// Encoder returns a Codec that appends to dst.
func Encoder(dst []byte) Codec { return Codec{buf: dst} }

// Bytes returns what an encoder has written.
func (c Codec) Bytes() []byte { return c.buf }

// Finish reports the first decoding error. Bytes left over are one.
func (c *Codec) Finish() error {
	if c.err == nil && len(c.buf) > 0 {
		return fmt.Errorf("%d bytes follow the last field", len(c.buf))
	}
	return c.err
}

func (c *Codec) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.buf = nil
}

// take consumes n bytes, or fails and returns none.
func (c *Codec) take(n uint32) []byte {
	if uint64(n) > uint64(len(c.buf)) {
		c.fail(ErrTruncated)
		return nil
	}
	b := c.buf[:n]
	c.buf = c.buf[n:]
	return b
}

// takeUint consumes a big-endian integer of size bytes.
func (c *Codec) takeUint(size uint32) (v uint64) {
	for _, b := range c.take(size) {
		v = v<<8 | uint64(b)
	}
	return v
}

func (c *Codec) takeShort() []byte { return c.take(uint32(c.takeUint(1))) }
func (c *Codec) takeLong() []byte  { return c.take(uint32(c.takeUint(4))) }

// Octet reads or writes an 8-bit integer.
func (c *Codec) Octet(v *uint8) {
	if c.decoding {
		*v = uint8(c.takeUint(1))
	} else {
		c.buf = append(c.buf, *v)
	}
}

// Short reads or writes a 16-bit integer.
func (c *Codec) Short(v *uint16) {
	if c.decoding {
		*v = uint16(c.takeUint(2))
	} else {
		c.buf = binary.BigEndian.AppendUint16(c.buf, *v)
	}
}

// Long reads or writes a 32-bit integer.
func (c *Codec) Long(v *uint32) {
	if c.decoding {
		*v = uint32(c.takeUint(4))
	} else {
		c.buf = binary.BigEndian.AppendUint32(c.buf, *v)
	}
}

// LongLong reads or writes a 64-bit integer.
func (c *Codec) LongLong(v *uint64) {
	if c.decoding {
		*v = c.takeUint(8)
	} else {
		c.buf = binary.BigEndian.AppendUint64(c.buf, *v)
	}
}

func (c *Codec) timestamp(v *Timestamp) {
	if c.decoding {
		*v = Timestamp(c.takeUint(8))
	} else {
		c.buf = binary.BigEndian.AppendUint64(c.buf, uint64(*v))
	}
}

// Bits packs up to eight flags into one octet, the first in the lowest bit.
func (c *Codec) Bits(flags ...*bool) {
	if c.decoding {
		packed := c.takeUint(1)
		for i, flag := range flags {
			*flag = packed&(1<<i) != 0
		}
		return
	}
	var packed byte
	for i, flag := range flags {
		if *flag {
			packed |= 1 << i
		}
	}
	c.buf = append(c.buf, packed)
}

// ShortString reads or writes a string with a 1-byte length. Reading allocates nothing if v has that string already.
func (c *Codec) ShortString(v *string) {
	if !c.decoding {
		c.buf = appendShortString(c.buf, *v)
	} else if b := c.takeShort(); string(b) != *v {
		*v = string(b)
	}
}

// LongString reads or writes a string with a 4-byte length.
func (c *Codec) LongString(v *string) {
	if c.decoding {
		*v = string(c.takeLong())
	} else {
		c.buf = appendLongString(c.buf, *v)
	}
}

// Table reads or writes a table.
func (c *Codec) Table(v *Table) {
	if c.decoding {
		*v = c.takeTable(1)
	} else {
		c.buf = AppendTable(c.buf, *v)
	}
}

func appendShortString(dst []byte, s string) []byte {
	s = s[:min(len(s), MaxShortString)]
	return append(append(dst, byte(len(s))), s...)
}

func appendLongString[S string | []byte](dst []byte, s S) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(s))), s...)
}

// Abbreviate makes a text fit into a short string. One that is too long is cut between characters and ends in "...".
func Abbreviate(text string) string {
	const ellipsis = "..."
	if len(text) <= MaxShortString {
		return text
	}
	cut := MaxShortString - len(ellipsis)
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(text[cut]); i++ {
		cut--
	}
	return text[:cut] + ellipsis
}
