package broker

import "github.com/spoormq/spoor/internal/record"

// holding sums up a connection's unacked deliveries, so that a publish finds in constant time whether there is just one. History
// then infers that handling it caused the publish.
type holding struct {
	count int
	// messages is the XOR of their messages' numbers, which for a single delivery is its number.
	messages record.Number
	// latest is no later than the record of the latest one.
	latest record.Number
	// mixed means that an auto-ack delivery has followed one of them. The client may be handling either.
	mixed bool
}

// hold notes a delivery from a queue, before its record is logged.
func (b *Broker) hold(c *Connection, message record.Number, autoAck bool) {
	h := &c.holding
	if autoAck {
		h.mixed = h.count > 0
		return
	}
	h.mixed = h.mixed && h.count > 0
	h.count, h.messages, h.latest = h.count+1, h.messages^message, b.state.Record()+1
}

// release notes that deliveries are no longer unacked.
func (h *holding) release(entries []entry) {
	h.count -= len(entries)
	for i := range entries {
		h.messages ^= entries[i].Message
	}
}

// soleDelivery returns the message that c has unacked, or 0 unless there is just one.
//
// A client that acks and then publishes is given its next message in between. That one does not count until its record is
// committed, since the client cannot have seen it.
func (b *Broker) soleDelivery(c *Connection) record.Number {
	if h := &c.holding; h.count == 1 && !h.mixed && h.latest <= c.Committed && !b.awaitsUpgrade() {
		return h.messages
	}
	return 0
}
