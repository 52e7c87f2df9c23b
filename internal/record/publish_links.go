package record

// Links are the fields of a Publish that it is looked up by. The slices are parts of its body, and empty for none.
type Links struct {
	MessageID, CorrelationID, TraceID []byte
	CopyOf, Holding                   Number
}

// The flags of a Publish that say which fields follow its Route.
const (
	publishCopy    = 1 << 3
	publishTraced  = 1 << 6
	publishHolding = 1 << 7
)

// DecodeLinks reports false unless body is a well-formed Publish. It allocates nothing, and so is several times quicker than
// Decode. It follows Publish.fields, and invalidates the result of an earlier Decode.
func (d *Decoder) DecodeLinks(body []byte, l *Links) bool {
	if len(body) == 0 || kind(body[0]) != kindPublish {
		return false
	}
	d.c = codec{buf: body[1:], reading: true}
	c := &d.c
	text := func() []byte { return c.take(c.readUvarint()) }
	c.readUvarint() // the channel
	text()          // the exchange
	text()          // the routing key
	*l = Links{MessageID: text(), CorrelationID: text()}
	text()          // the expiration
	c.readUvarint() // the size
	c.readUvarint() // the priority
	flags := c.readUvarint()
	if flags&(publishCopy|publishTraced|publishHolding) == 0 {
		return c.err == nil
	}
	c.take(uint64(min(len(Hash{}), c.unread())))
	d.publish.Route.fields(c)
	if flags&publishCopy != 0 {
		c.readUvarint() // the job
		number(c, &l.CopyOf)
	}
	if flags&publishTraced != 0 && c.unread() > 0 {
		l.TraceID = c.take(uint64(len(TraceID{})))
		c.take(uint64(min(len(SpanID{}), c.unread())))
	}
	if flags&publishHolding != 0 {
		number(c, &l.Holding)
	}
	return c.err == nil
}

// IsTraffic reports whether body is a Confirm, a Deliver or an Ack, which refer to nothing but messages and their places.
func IsTraffic(body []byte) bool {
	return len(body) > 0 && (kind(body[0]) == kindConfirm || kind(body[0]) == kindDeliver || kind(body[0]) == kindAck)
}
