package replay

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/record"
)

// Unacked is the Outcome of a [Delivery] that has not ended.
const Unacked Type = "unacked"

// Delivery is one message's time with one consumer.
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
	// Requeue, DeadLetter, Drop or Abandon, with the Reason, or else Unacked.
	Outcome Type          `json:"outcome"`
	Reason  string        `json:"reason,omitempty"`
	Held    time.Duration `json:"held_ns"`
}

// Deliveries visits the deliveries whose deliver event matches f, as each ends.
// Last come those that are Unacked at f.Until or at the end, held up to that
// point: until now, if the broker runs. f may not have Types.
func (h *History) Deliveries(ctx context.Context, f Filter, visit func(Delivery) error) error {
	if len(f.Types) > 0 {
		return errors.New("deliveries cannot be filtered by type of event; leave that out")
	}
	p := &pairing{open: map[deliveryKey]*Delivery{}, report: visit}
	p.listing = h.newListing(f, p.begin)
	p.reader = p.pair
	if err := p.run(ctx, p.scan); err != nil {
		return err
	}
	// On a broker that runs, time goes on after the last record.
	if now, until := time.Now(), f.Until; h.broker != nil && until.Record == 0 && now.After(p.time) {
		if p.time = now; !until.IsZero() && until.Time.Before(now) {
			p.time = until.Time
		}
	}
	for _, d := range slices.SortedFunc(maps.Values(p.open), func(a, b *Delivery) int {
		return cmp.Or(cmp.Compare(a.Record, b.Record), cmp.Compare(a.Connection, b.Connection), cmp.Compare(a.Channel, b.Channel), cmp.Compare(a.DeliveryTag, b.DeliveryTag))
	}) {
		d.Outcome, d.Held = Unacked, p.time.Sub(d.Time)
		if err := visit(*d); err != nil {
			return err
		}
	}
	return nil
}

// A pairing matches deliveries with the records that end them. It holds no more than was Unacked.
type pairing struct {
	*listing
	open   map[deliveryKey]*Delivery
	report func(Delivery) error
	// current is the delivery whose event is being judged.
	current deliveryKey
}

type deliveryKey struct {
	channel record.Number
	tag     record.Tag
}

func (p *pairing) begin(e Event) error {
	p.open[p.current] = &Delivery{
		Record: e.Record, Time: e.Time, Message: e.Message, MessageID: e.MessageID, VHost: e.VHost, Queue: e.Queue,
		Client: e.Client, DeliveryTag: e.DeliveryTag, Attempts: e.Attempts,
	}
	return nil
}

func (p *pairing) pair(_ context.Context, r record.Record) {
	switch r := r.(type) {
	case *record.Publish:
		p.learn(p.number, r)
	case *record.Deliver:
		for i, it := range r.Items {
			p.current = deliveryKey{it.Channel, it.Tag}
			p.readItems(r.Items[i:i+1], Deliver, func(e *Event, _ *record.Item) { e.Attempts = it.Attempts })
			if it.AutoAck {
				p.end(r.Items[i:i+1], Ack, "")
			}
		}
	case *record.Ack:
		p.end(r.Items, Ack, "")
	case *record.Nack:
		p.end(r.Items, choose(r.Reject, Reject, Nack), "")
	case *record.Abandon:
		p.end(r.Items, Abandon, "")
	case *record.Requeue:
		p.end(r.Items, Requeue, r.Reason.String())
	case *record.Park:
		p.end(r.Items, Park, r.Reason.String())
	case *record.Discard:
		p.end(r.Items, choose(r.Overlays, Requeue, Drop), r.Reason.String())
	case *record.Remove:
		p.end(r.Items, choose(r.Dying, DeadLetter, Drop), r.Reason.String())
	}
}

func (p *pairing) end(items record.Items, outcome Type, reason string) {
	for i := range items {
		key := deliveryKey{items[i].Channel, items[i].Tag}
		if d := p.open[key]; d != nil && p.err == nil {
			delete(p.open, key)
			d.Outcome, d.Reason, d.Held = outcome, reason, p.time.Sub(d.Time)
			p.err = p.report(*d)
		}
	}
}
