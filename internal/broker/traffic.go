package broker

// Traffic counts the messages of a queue, a channel, a virtual host or the broker since this run began. It is for
// monitoring, and is not stored.
type Traffic struct {
	// Published counts publishes, or at a queue the messages routed to it.
	Published, Confirmed uint64
	// Returned counts the unroutable publishes that were returned, and Unroutable those that were dropped.
	Returned, Unroutable uint64
	// Each delivery is in one of these four, and perhaps in Redelivered too.
	Delivered, DeliveredAutoAck, Got, GotAutoAck uint64
	Redelivered, GotNothing, Acked               uint64
	// Declared counts a channel's declarations of queues, new or not, but for passive ones.
	Declared uint64
	// Slowed counts the times that a queue made a message wait for being in a loop.
	Slowed uint64
}

func (t *Traffic) counts() []*uint64 {
	return []*uint64{
		&t.Published, &t.Confirmed, &t.Returned, &t.Unroutable, &t.Delivered, &t.DeliveredAutoAck, &t.Got, &t.GotAutoAck,
		&t.Redelivered, &t.GotNothing, &t.Acked, &t.Declared, &t.Slowed,
	}
}

// Add adds other's counts to t's.
func (t *Traffic) Add(other *Traffic) {
	others := other.counts()
	for i, count := range t.counts() {
		*count += *others[i]
	}
}

func (t *Traffic) subtract(other *Traffic) {
	others := other.counts()
	for i, count := range t.counts() {
		*count -= *others[i]
	}
}

func (t *Traffic) countDelivery(e *entry, got, autoAck bool) {
	switch {
	case got && autoAck:
		t.GotAutoAck++
	case got:
		t.Got++
	case autoAck:
		t.DeliveredAutoAck++
	default:
		t.Delivered++
	}
	if e.Attempts > 0 {
		t.Redelivered++
	}
}
