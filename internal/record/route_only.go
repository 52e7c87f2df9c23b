package record

// DecodeRouteOnly is [Decoder.DecodeRecord] for a reader that only counts where messages go. Of a Publish it decodes only the
// Channel and the Route, and of a Confirm nothing. That allocates no strings, and takes about half the time.
func (d *Decoder) DecodeRouteOnly(n uint64, body []byte) (Record, error) {
	if len(body) > 0 && kind(body[0]) == kindConfirm {
		d.confirm = Confirm{Messages: d.confirm.Messages[:0]}
		return &d.confirm, nil
	}
	if len(body) > 0 && kind(body[0]) == kindPublish {
		d.c, d.publish = codec{buf: body[1:], reading: true}, Publish{Route: d.publish.Route}
		d.publish.Channel = skipToRoute(&d.c)
		if d.publish.Route.fields(&d.c); d.c.err == nil {
			return &d.publish, nil
		}
	}
	return d.DecodeRecord(n, body)
}

// skipToRoute reads a Publish up to its Route, and returns its Channel. It follows Publish.fields.
func skipToRoute(c *codec) Number {
	const texts, numbers = 5, 3
	channel := c.readUvarint()
	for range texts {
		c.take(c.readUvarint())
	}
	for range numbers {
		c.readUvarint()
	}
	c.take(uint64(len(Hash{})))
	return Number(channel)
}
