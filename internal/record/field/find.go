package field

// FindHeader returns the first header with this name in encoded properties, still encoded, or nil if there is none. It allocates
// nothing, and the result aliases rawProperties.
func FindHeader(rawProperties []byte, name string) []byte {
	c := Decoder(rawProperties)
	present := PropertyFlags(c.takeUint(2))
	if present&HasHeaders == 0 {
		return nil
	}
	for _, beforeHeaders := range [...]PropertyFlags{HasContentType, HasContentEncoding} {
		if present&beforeHeaders != 0 {
			c.takeShort()
		}
	}
	for c.enter(1); len(c.buf) > 0; {
		found, value := string(c.takeShort()) == name, c.buf
		switch tag := byte(c.takeUint(1)); tag {
		case 'F', 'A', 'S', 'x':
			c.takeLong()
		default:
			c.take(uint32(fixedSizes[tag]))
		}
		if found && c.err == nil {
			return value[:len(value)-len(c.buf)]
		}
	}
	return nil
}

// ParseValue decodes a result of [FindHeader]. The value does not alias encoded.
func ParseValue(encoded []byte) (any, error) {
	c := Decoder(encoded)
	v := c.takeValue(1, "")
	return v, c.Finish()
}

// AppendValue appends v as [FindHeader] would return it.
func AppendValue(dst []byte, v any) []byte { return appendValue(dst, v) }
