package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

// discardSamples is how many of its messages a DiscardReport names.
const discardSamples = 10

// A DiscardReport is the plan of a discard and, once it is Executed, its result.
type DiscardReport struct {
	VHost string `json:"vhost"`
	// The messages are in a Queue, or else an Exchange delays them.
	Queue    string `json:"queue,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	// AsOf is the last record that a selected message may have arrived by.
	AsOf uint64 `json:"as_of"`

	// Selected is the sum of the next four.
	Selected uint64 `json:"selected"`
	Ready    uint64 `json:"ready"`
	Waiting  uint64 `json:"waiting"`
	Parked   uint64 `json:"parked"`
	Delayed  uint64 `json:"delayed"`
	// Unacked counts the messages that match, and are left with their consumers.
	Unacked uint64 `json:"unacked"`
	// Unread are left too, since the filter could not be evaluated for them.
	Unread replay.Unread `json:"unread,omitzero"`
	// First has the first of the selected messages.
	First []DiscardSample `json:"first"`

	Executed  bool   `json:"executed"`
	Discarded uint64 `json:"discarded"`
	// Moved counts the selected messages that had been delivered, or had left, by their turn.
	Moved uint64 `json:"moved"`
	// All discard events are between FirstRecord and LastRecord, inclusive.
	FirstRecord uint64 `json:"first_record,omitempty"`
	LastRecord  uint64 `json:"last_record,omitempty"`
	// Undo has the filter and the parameters of the replay that sends copies of the discarded messages back.
	Undo map[string]string `json:"undo,omitempty"`
}

// A DiscardSample is one of the messages that a discard selects.
type DiscardSample struct {
	Message   uint64 `json:"message"`
	MessageID string `json:"message_id,omitempty"`
	State     string `json:"state"`
}

// DiscardsAll reports whether a discard's filter names only where the messages are.
func DiscardsAll(f replay.Filter) bool {
	if f.Queue == "" {
		f.Exchange = ""
	}
	f.Queue = ""
	return republish.SelectsAll(f)
}

// checkDiscard must see the filter before it is restricted to what the user may see. It accepts any other operation.
func (op *Operation) checkDiscard() error {
	switch all := DiscardsAll(op.Filter); {
	case op.Verb != PlanDiscard && op.Verb != Discard:
		return nil
	case op.Filter.Queue == "" && op.Filter.Exchange == "":
		return errors.New("a discard needs a filter with a queue, or with the exchange that delays the messages")
	case op.All && !all:
		return errors.New("all selects every message, and a filter only some; leave out one or the other")
	case op.Verb == Discard && all && !op.All:
		return errors.New("with no filter this would discard every message there; add a filter, or set all if you mean it")
	}
	return cmp.Or(broker.CheckReason(op.Reason), op.Filter.Validate())
}

func (a *authorizedSource) runDiscard(ctx context.Context, o operationRun, b *backend) error {
	f := &o.Filter
	return a.withPermissions(ctx, record.MayDiscard|powersFor(f), f.VHost, func(ctx context.Context, p *permissions) error {
		if p.unrestricted() {
			f.VHost = cmp.Or(f.VHost, "/")
		}
		if err := a.restrictHeld(p, f); err != nil {
			return err
		}
		return o.run(ctx, b)
	})
}

// A discarder selects the messages of one discard and, unless it only plans, removes them as it goes. So its memory does not grow
// with their number, and a failure leaves some of them discarded and the rest untouched.
type discarder struct {
	DiscardReport
	// engine is nil for a plan.
	engine *engine.Engine
	steps  broker.Discarding
	// stopped means that no broker runs, so the next start will make the Unacked messages Ready.
	stopped bool
}

// discard sends the report, and then fails if it has left messages that match. n is nil on a stopped directory.
func (o operationRun) discard(ctx context.Context, n *engine.Engine) error {
	f := o.Filter
	f.VHost = cmp.Or(f.VHost, "/")
	d := &discarder{stopped: n == nil, steps: broker.Discarding{Reason: o.Reason, By: o.actor()}}
	d.VHost, d.Queue, d.AsOf, d.First = f.VHost, f.Queue, o.AsOf, []DiscardSample{}
	if f.Queue == "" {
		d.Exchange = f.Exchange
	}
	if d.Executed = o.Verb == Discard; d.Executed {
		d.engine = n
	}
	f.CheckNames = true
	f.CountUnread(&d.Unread)
	f.IncludeUnacked()
	err := o.source.query(ctx, func(h *replay.History) error {
		return replay.WithState(ctx, h, replay.When{}, func(state *index.State) error { return d.run(ctx, h, state, f) })
	})
	d.Discarded, d.Moved = d.steps.Discarded, d.steps.Moved
	d.FirstRecord, d.LastRecord = uint64(d.steps.First), uint64(d.steps.Last)
	if d.Discarded > 0 {
		d.Undo = d.undo()
	} else if err != nil {
		return err
	}
	if err != nil {
		err = fmt.Errorf("the discard has stopped partway; run it again for the rest: %w", err)
	}
	return cmp.Or(o.report(Report{Discard: &d.DiscardReport}), err, d.unfinished())
}

func (d *discarder) run(ctx context.Context, h *replay.History, state *index.State, f replay.Filter) error {
	if err := d.checkHolder(state); err != nil {
		return err
	}
	d.AsOf = min(cmp.Or(d.AsOf, uint64(state.Record())), uint64(state.Record()))
	err := replay.ListHeld(ctx, h, state, f, func(m *replay.Held) error {
		if uint64(m.Position.EnqueuedBy()) > d.AsOf || !d.count(m) || d.engine == nil {
			return nil
		}
		d.steps.From, d.steps.Pending = m.Owner, append(d.steps.Pending, m.Entry)
		if len(d.steps.Pending) < record.MaxItems {
			return nil
		}
		return d.flush(ctx)
	})
	if err != nil {
		return err
	}
	return d.flush(ctx)
}

// checkHolder fails if no message can ever be discarded from the queue or the exchange.
func (d *discarder) checkHolder(state *index.State) error {
	for _, def := range state.Definitions() {
		switch r := def.Record.(type) {
		case *record.QueueDeclare:
			if d.Queue != "" && r.Name == d.Queue && r.VHost == d.VHost && state.Queue(def.Number).Deleted == 0 && broker.IsStream(r) {
				return fmt.Errorf("queue %q is a stream, from which only its age and size limits remove messages", d.Queue)
			}
		case *record.ExchangeDeclare:
			if d.Queue == "" && r.Name == d.Exchange && r.VHost == d.VHost && !broker.Delays(r) {
				return fmt.Errorf("exchange %q is not a delayed-message exchange, so it holds no messages; name the queue that has them", d.Exchange)
			}
		}
	}
	return nil
}

// count adds a matching message to the report, and reports whether it can be discarded.
func (d *discarder) count(m *replay.Held) bool {
	state := m.State
	if state == replay.HeldUnacked && d.stopped {
		state = replay.HeldReady
	}
	switch state {
	case replay.HeldUnacked:
		d.Unacked++
		return false
	case replay.HeldReady:
		d.Ready++
	case replay.HeldWaiting:
		d.Waiting++
	case replay.HeldDelayed:
		d.Delayed++
	default:
		d.Parked++
	}
	if d.Selected++; len(d.First) < discardSamples {
		d.First = append(d.First, DiscardSample{uint64(m.Message), m.MessageID(), state})
	}
	return true
}

// flush returns once the pending entries' removal is committed.
func (d *discarder) flush(ctx context.Context) error {
	defer throttle.Pause(ctx)()
	buffer := d.steps.Pending[:0]
	for len(d.steps.Pending) > 0 {
		// The report counts only what is known to be committed.
		next := d.steps
		if err := d.engine.Do(ctx, func(b *broker.Broker) error { return b.Discard(&next) }); err != nil {
			return err
		}
		d.steps = next
	}
	d.steps.Pending = buffer
	return nil
}

func (r *DiscardReport) undo() map[string]string {
	p := map[string]string{
		"vhost": r.VHost, "type": string(replay.Discard), "since": fmt.Sprint(r.FirstRecord), "until": fmt.Sprint(r.LastRecord),
	}
	if r.Queue != "" {
		p["queue"], p["to"] = r.Queue, r.Queue
	} else {
		p["exchange"], p["to_original_exchange"] = r.Exchange, "true"
	}
	return p
}

// unfinished returns an error if an executed discard has left messages that match its filter, or may.
func (r *DiscardReport) unfinished() error {
	var left []string
	if r.Unacked > 0 {
		left = append(left, english.Plural(int(r.Unacked), "matching message is unacked, and stays with its consumer", "matching messages are unacked, and stay with their consumers"))
	}
	if r.Moved > 0 {
		left = append(left, english.Plural(int(r.Moved), "message was delivered or had left before its turn", "messages were delivered or had left before their turn"))
	}
	if len(left) > 0 && r.Queue != "" {
		left = append(left, "to catch messages that come back, pause the queue and discard again")
	}
	if r.Unread.Count > 0 {
		left = append(left, "left alone, though they may match: "+r.Unread.String())
	}
	if !r.Executed || len(left) == 0 {
		return nil
	}
	return errors.New(strings.Join(left, "; "))
}
