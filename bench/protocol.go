package bench

import (
	"context"

	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/payload"
)

// A protocol is how a load talks to one kind of broker. Pacing, windows, timing and the verdict are the same for all.
type protocol interface {
	// declare creates t's queues, and counts them in t.declared.
	declare(ctx context.Context, t *Topology, queueType string) error
	// remove deletes what declare created, and returns how many messages each queue still contained.
	remove(ctx context.Context, t *Topology) (left []int, err error)
	dialPublisher(ctx context.Context, l *Load) (publisherConn, error)
	dialConsumer(ctx context.Context, c *consumer) (consumerConn, error)
}

func (t Target) protocol() protocol {
	if client.IsValkey(t.URL) {
		return valkeyProtocol{t}
	}
	return amqpProtocol{t}
}

// A publisherConn encodes and sends on one goroutine, and may read on another.
type publisherConn interface {
	// appendMessage appends the message with ordinal n.
	appendMessage(out []byte, n int, st payload.Stamp) []byte
	appendCommit(out []byte) []byte
	send(out []byte) error
	readConfirm() (confirm, error)
	// stopReading makes a readConfirm on another goroutine fail soon.
	stopReading()
	Close()
	Abort()
}

// A confirm answers a connection's message with the given tag, counting from 1, and if multiple all before it too.
type confirm struct {
	tag               uint64
	multiple, refused bool
}

// A consumerConn passes each delivery to its consumer's record, and acks it.
type consumerConn interface {
	// run receives until the broker has nothing more to send after a cancel, so that a duplicate sent after the last
	// expected message is still seen.
	run() error
	// cancel may be called during run.
	cancel() error
	Close()
}
