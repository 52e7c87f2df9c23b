package field

import "bytes"

// HasLegacyLong reports whether the headers in encoded properties have a value with the
// tag 'L', at any depth. py-amqp writes 64-bit integers so, and Java and Go clients drop
// their connection on reading one. Parsing and encoding the properties turns it into 'l'.
//
// It allocates nothing, since it runs for every delivery.
func HasLegacyLong(rawProperties []byte) bool {
	c := Decoder(rawProperties)
	present := PropertyFlags(c.takeUint(2))
	if present&HasHeaders == 0 || bytes.IndexByte(c.buf, 'L') < 0 {
		return false
	}
	for _, beforeHeaders := range [...]PropertyFlags{HasContentType, HasContentEncoding} {
		if present&beforeHeaders != 0 {
			c.takeShort()
		}
	}
	return c.findLegacyLong('F', 1)
}

// fixedSizes has the size of each value that has no length prefix, by its tag.
var fixedSizes = [256]uint8{'t': 1, 'b': 1, 'B': 1, 's': 2, 'u': 2, 'I': 4, 'i': 4, 'f': 4, 'D': 5, 'l': 8, 'L': 8, 'd': 8, 'T': 8}

// countFields returns how many fields a table's content has, if it is valid.
func countFields(content []byte) (n int) {
	for c := Decoder(content); len(c.buf) > 0; n++ {
		c.takeShort()
		switch tag := byte(c.takeUint(1)); tag {
		case 'F', 'A', 'S', 'x':
			c.takeLong()
		default:
			c.take(uint32(fixedSizes[tag]))
		}
	}
	return n
}

// findLegacyLong scans the table or array that comes next, as far as the first 'L'.
func (c *Codec) findLegacyLong(container byte, depth int) bool {
	rest := c.enter(depth)
	for len(c.buf) > 0 {
		if container == 'F' {
			c.takeShort()
		}
		switch tag := byte(c.takeUint(1)); tag {
		case 'L':
			return true
		case 'F', 'A':
			if c.findLegacyLong(tag, depth+1) {
				return true
			}
		case 'S', 'x':
			c.takeLong()
		default:
			c.take(uint32(fixedSizes[tag]))
		}
	}
	c.leave(rest)
	return false
}
