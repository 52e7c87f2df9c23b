package record

// DecodeInto is [Decoder.Decode] into a record of the caller's, whose memory it reuses. It reports false, and leaves r as it is,
// if body has a record of another type.
func (d *Decoder) DecodeInto(body []byte, r Record) (bool, error) {
	if len(body) == 0 || kind(body[0]) != kindOf(r) {
		return false, nil
	}
	d.c = codec{buf: body[1:], reading: true}
	if r.fields(&d.c); d.c.err == nil && d.c.unread() > 0 {
		return false, ErrNewer
	}
	return d.c.err == nil, d.c.err
}
