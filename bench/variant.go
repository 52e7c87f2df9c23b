package bench

import (
	"errors"
	"time"
)

// ErrNoEquivalent means that a broker lacks what a workload uses.
var ErrNoEquivalent = errors.New("the broker has no equivalent of what this load uses")

// A Variant makes a workload use one of a broker's other features. The zero Variant changes nothing.
type Variant struct {
	// Backlog is for a load that is run with RunBacklog. Its consumers subscribe only when the measurement begins.
	Backlog bool
	// FirstQueueOnly leaves the messages of the other queues where they are. They are counted at the end.
	FirstQueueOnly bool
	// Get takes one message at a time with basic.get.
	Get bool
	// ReadRate limits each consumer to this many bytes a second.
	ReadRate int

	// Schedule holds each message back until it is due.
	Schedule Schedule
	// Deduplicate gives the queues a deduplication window, and each message a key of its own.
	Deduplicate bool
	// Redeclare declares the queue, and waits for the answer, before each publish. It needs an Outstanding of 1.
	Redeclare bool
	// Reply makes each message a request. Its consumer sends the body back by direct reply-to, which takes the place of
	// the confirm.
	Reply bool
}

// WithVariant returns w, changed by v.
func WithVariant(w Workload, v Variant) Workload {
	w.variant = v
	return w
}

// A Schedule says when the messages of a load with one queue fall due. A delivery's latency counts from then, and the
// order of deliveries is not checked, since a broker counts each delay from when it received the message.
type Schedule struct {
	Hold Hold
	// First is when the first message falls due, from the first publish. Rate more follow each second.
	First time.Duration
	Rate  int
	// Shuffled makes them fall due in random order, and not in the order of publishing.
	Shuffled bool
}

// A Hold is a way to keep a message from its consumer for a time.
type Hold string

// The ways to hold a message.
const (
	Delay Hold = "delay" // an x-delay header, at an exchange of type x-delayed-message
	TTL   Hold = "ttl"   // an expiration, in a queue that dead-letters to the consumer's
)

// earlyTolerance allows for a broker whose clock counts whole milliseconds.
const earlyTolerance = 2 * time.Millisecond
