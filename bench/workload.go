package bench

import (
	"fmt"
	"math"
	"time"

	"github.com/spoormq/spoor/bench/payload"
)

// Workload describes a load. Messages are always persistent, queues durable, and
// every delivery gets a manual ack of its own.
type Workload struct {
	Name string `json:"name"`

	Size int  `json:"size"` // of a body, in bytes
	Body Body `json:"body"`

	// Each publisher has a connection, and sends to its share of the queues in turn.
	Publishers int `json:"publishers"`
	// Outstanding is how many unconfirmed messages each publisher may have.
	Outstanding int `json:"outstanding"`
	// Transactions replaces confirms by a commit after every Outstanding messages.
	Transactions bool `json:"transactions"`
	// Rate paces the publishers to this many messages a second in total; 0 is no limit.
	Rate int `json:"rate"`
	// Depth makes the publishers wait while about this many messages are undelivered; 0 is no limit.
	Depth int `json:"depth"`

	Queues int `json:"queues"`
	// QueueType is sent as x-queue-type, unless it is empty.
	QueueType string `json:"queue_type"`
	// FanOut sends every message to all the queues, through a fanout exchange.
	FanOut bool `json:"fan_out"`

	// Consumers is the number of connections among which the queues are divided. A queue has one
	// subscription, so the order of its deliveries is defined.
	Consumers int `json:"consumers"`
	Prefetch  int `json:"prefetch"` // per queue; 0 is no limit

	// Publishing ends at whichever of these two comes first.
	Messages int           `json:"messages"`
	Duration time.Duration `json:"duration_ns"`

	topicExchange string
	variant       Variant
}

// ThroughTopicExchange returns w with its messages fanned out through an existing topic exchange.
func ThroughTopicExchange(w Workload, exchange string) Workload {
	w.FanOut, w.topicExchange = true, exchange
	return w
}

// Body is a kind of message body.
type Body string

// The kinds of body.
const (
	JSON   Body = "json"   // an order event, which compresses as such documents do
	Random Body = "random" // incompressible
)

// MaxMessages is the limit on a Workload's Messages.
const MaxMessages = 2_000_000_000

const (
	maxSize        = 16 << 20
	maxConnections = 1000
	maxQueues      = 10_000
	maxOutstanding = 1_000_000
	maxRate        = 10_000_000
	maxDuration    = 24 * time.Hour
)

// Workloads returns the standard workloads, the headline first.
func Workloads() []Workload {
	headline := Workload{
		Name: "headline", Size: 1024, Body: JSON, Publishers: 1, Outstanding: 1000,
		Queues: 1, Consumers: 1, Prefetch: 300, Messages: 10_000_000, Duration: 10 * time.Second,
	}
	vary := func(name string, change func(*Workload)) Workload {
		w := headline
		w.Name = name
		change(&w)
		return w
	}
	return []Workload{
		headline,
		vary("small", func(w *Workload) { w.Size, w.Body = 16, Random }),
		vary("large", func(w *Workload) { w.Size, w.Body, w.Outstanding, w.Messages = 64<<10, Random, 64, 100_000 }),
		vary("waiting-1", func(w *Workload) { w.Outstanding = 1 }),
		vary("waiting-16", func(w *Workload) { w.Publishers, w.Outstanding = 16, 1 }),
		vary("waiting-64", func(w *Workload) { w.Publishers, w.Outstanding, w.Queues, w.Consumers = 64, 1, 8, 8 }),
		vary("transactions", func(w *Workload) { w.Publishers, w.Outstanding, w.Transactions = 16, 1, true }),
		vary("fan-out", func(w *Workload) { w.Queues, w.Consumers, w.FanOut = 10, 10, true }),
		vary("many-queues", func(w *Workload) { w.Publishers, w.Queues, w.Consumers = 10, 500, 10 }),
		vary("paced", func(w *Workload) { w.Rate = 5000 }),
	}
}

// Validate names the first setting that is out of range.
func (w Workload) Validate() error {
	if w.Body != JSON && w.Body != Random {
		return fmt.Errorf("body is %q; use %s or %s", w.Body, JSON, Random)
	}
	for _, s := range []struct {
		name               string
		value, least, most int
	}{
		{"size of a " + string(w.Body) + " body", w.Size, payload.MinSize(w.Body == JSON), maxSize},
		{"publishers", w.Publishers, 1, maxConnections},
		{"outstanding", w.Outstanding, 1, maxOutstanding},
		{"rate", w.Rate, 0, maxRate},
		{"depth", w.Depth, 0, MaxMessages},
		{"queues", w.Queues, 1, maxQueues},
		{"consumers (at most one per queue)", w.Consumers, 1, min(w.Queues, maxConnections)},
		{"prefetch", w.Prefetch, 0, math.MaxUint16},
		{"messages", w.Messages, 1, MaxMessages},
	} {
		if s.value < s.least || s.value > s.most {
			return fmt.Errorf("%s is %d; use %d to %d", s.name, s.value, s.least, s.most)
		}
	}
	if w.Duration <= 0 || w.Duration > maxDuration {
		return fmt.Errorf("duration is %v; use more than 0 and at most %v", w.Duration, maxDuration)
	}
	return nil
}

// ordinal numbers the messages of all publishers round-robin. It determines a message's body, its queue
// and, in a paced load, when it is due.
func (w *Workload) ordinal(publisher, sequence int) int {
	return sequence*w.Publishers + publisher
}

// quota is a publisher's share of the messages.
func (w *Workload) quota(publisher int) int {
	return (w.Messages - publisher + w.Publishers - 1) / w.Publishers
}

// consumedQueues is how many of the queues, from the first, have a consumer.
func (w *Workload) consumedQueues() int {
	if w.variant.FirstQueueOnly {
		return 1
	}
	return w.Queues
}

// share is how many of a publisher's first messages belong in a queue.
func (w *Workload) share(publisher, sent, queue int) int {
	stride := w.stride()
	for first := range min(stride, sent) {
		if w.routes(publisher, first, queue) {
			return (sent - first + stride - 1) / stride
		}
	}
	return 0
}

// routes reports whether a message belongs in a queue.
func (w *Workload) routes(publisher, sequence, queue int) bool {
	return w.FanOut || w.ordinal(publisher, sequence)%w.Queues == queue
}

// stride is how far apart the sequence numbers are that one publisher sends to one queue.
func (w *Workload) stride() int {
	if w.FanOut {
		return 1
	}
	gcd, rest := w.Publishers, w.Queues
	for rest != 0 {
		gcd, rest = rest, gcd%rest
	}
	return w.Queues / gcd
}

// PacedDeliveries returns the deliveries a second that a paced workload asks for, or 0 if it is not paced.
func PacedDeliveries(w Workload) float64 { return float64(w.Rate * w.copies()) }

// copies is how many deliveries each message makes.
func (w *Workload) copies() int {
	if w.FanOut {
		return w.Queues
	}
	return 1
}
