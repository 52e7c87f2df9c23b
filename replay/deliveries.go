package replay

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
)

// Unacked is the Outcome of a [Delivery] that has not ended.
const Unacked Type = "unacked"

// Delivery is one delivery of a message to a consumer, from when it was sent until it ended.
type Delivery struct {
	// Record and Time are those of the deliver event.
	Record    uint64    `json:"record"`
	Time      time.Time `json:"time"`
	Message   uint64    `json:"message"`
	MessageID string    `json:"message_id,omitempty"`
	VHost     string    `json:"vhost"`
	Queue     string    `json:"queue,omitempty"`
	Client
	DeliveryTag uint64 `json:"delivery_tag"`
	// Attempts counts the deliveries of this copy before it.
	Attempts uint32 `json:"attempts,omitempty"`
	// Outcome is Ack, Nack or Reject if the consumer answered. If not, it is
	// Requeue, Park, DeadLetter, Drop or Abandon, with the Reason, or else Unacked.
	Outcome Type          `json:"outcome"`
	Reason  string        `json:"reason,omitempty"`
	Held    time.Duration `json:"held_ns"`
	// Buffered is how much of Held it waited behind the channel's earlier deliveries, and Handling is the rest.
	// They are inferred from the order and times of the client's answers.
	Handling time.Duration `json:"handling_ns"`
	Buffered time.Duration `json:"buffered_ns"`

	// These are the rest of the deliver event's fields.
	Type          Type    `json:"type"`
	CorrelationID string  `json:"correlation_id,omitempty"`
	Redelivered   *bool   `json:"redelivered"`
	Offset        *uint64 `json:"offset,omitempty"`
}

// Deliveries visits the deliveries whose deliver event matches f, as each ends.
// Last come the deliveries that are still Unacked at f.Until or at the end of the log, timed up to that point, or until now if the
// broker is running. f may not have Types.
func (h *History) Deliveries(ctx context.Context, f Filter, visit func(Delivery) error) (err error) {
	if len(f.Types) > 0 {
		return errors.New("deliveries cannot be filtered by event type; remove that filter")
	}
	p := &pairing{open: map[deliveryKey]*Delivery{}, report: visit, memory: throttle.NewTally(ctx)}
	if p.listing, err = h.newListing(ctx, f, p.begin); err != nil {
		return err
	}
	p.reader = p.pair
	// A delivery must begin before the next record is read, so its event cannot wait in a batch.
	if err := p.runToEnd(ctx, p.scanRecords); err != nil {
		return err
	}
	// On a running broker, time goes on after the last record.
	if f.Until.Record == 0 {
		p.time = max(p.time, min(p.clock.Now, p.until))
	}
	if len(p.open) > 0 {
		p.stopwatch.moveTo(p.time.UTC())
		p.endUnacked()
	}
	return p.err
}

// deliveryBytes is roughly the memory of a Delivery, a Rank or a Consumer in a map.
const deliveryBytes = 400

// A pairing matches deliveries with the records that end them. It stores only those that are still Unacked.
type pairing struct {
	*listing
	open   map[deliveryKey]*Delivery
	memory throttle.Tally
	report func(Delivery) error
	// current is the delivery whose event is being matched against the filter.
	current deliveryKey
}

func (p *pairing) begin(e Event) error {
	p.open[p.current] = &Delivery{
		Record: e.Record, Time: e.Time, Message: e.Message, MessageID: e.MessageID, VHost: e.VHost, Queue: e.Queue,
		Client: e.Client, DeliveryTag: e.DeliveryTag, Attempts: e.Attempts,
		Type: e.Type, CorrelationID: e.CorrelationID, Redelivered: e.Redelivered, Offset: e.Offset,
	}
	return p.memory.Set(len(p.open) * deliveryBytes)
}

func (p *pairing) pair(ctx context.Context, r record.Record) {
	if p.stopwatch == nil {
		p.stopwatch = newStopwatch(p.number, &p.timings)
		p.stopwatch.read(p.number, p.time.UTC(), r)
	}
	if p.err = p.stopwatch.readUpTo(ctx, p.log, p.number); p.err != nil {
		return
	}
	switch r := r.(type) {
	case *record.Publish:
		p.cacheOrigin(p.number, r)
	case *record.Deliver:
		for i, it := range r.Items {
			p.current = deliveryKey{it.Channel, it.Tag}
			p.readItems(r, r.Items[i:i+1], Deliver)
			if it.AutoAck {
				p.end(p.current, Ack, "")
			}
		}
	}
	items, outcome, reason := endOf(r)
	for i := range items {
		p.end(deliveryKey{items[i].Channel, items[i].Tag}, outcome, reason)
	}
}

// endUnacked also stops timing the deliveries that do not match the filter, since matching ones may wait behind them.
func (p *pairing) endUnacked() {
	inOrder := func(a, b deliveryKey) int {
		return cmp.Or(cmp.Compare(a.channel, b.channel), cmp.Compare(a.tag, b.tag))
	}
	for _, key := range slices.SortedFunc(maps.Keys(p.stopwatch.timings), inOrder) {
		p.stopwatch.stop(key, p.number, false)
	}
	for _, key := range slices.SortedFunc(maps.Keys(p.open), func(a, b deliveryKey) int {
		return cmp.Or(cmp.Compare(p.open[a].Record, p.open[b].Record), inOrder(a, b))
	}) {
		p.end(key, Unacked, "")
	}
}

func (p *pairing) end(key deliveryKey, outcome Type, reason string) {
	d := p.open[key]
	if d == nil || p.err != nil {
		return
	}
	delete(p.open, key)
	// An automatic ack takes no time.
	if t := p.stopwatch.timings[key]; t != nil {
		d.Held, d.Handling, d.Buffered = t.held, t.handling, t.held-t.handling
	}
	d.Outcome, d.Reason = outcome, reason
	p.err = p.report(*d)
}
