package replay

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// Ready is the Outcome of a [FlowStep] whose message has not been delivered yet.
const Ready Type = "ready"

// FlowStep is one wait of a message in a queue or an exchange, and the delivery that followed, if any. A message that is requeued
// or dead-lettered begins another.
type FlowStep struct {
	// Exchange is set instead of Queue if an exchange delayed or dropped the message. A direct reply has neither.
	Queue    string `json:"queue,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	// Since is when the wait began, and Ended when the step did. Waited lasts until it was Delivered, or else Ended.
	Since     time.Time     `json:"since"`
	Delivered time.Time     `json:"delivered,omitzero"`
	Ended     time.Time     `json:"ended,omitzero"`
	Waited    time.Duration `json:"waited_ns"`
	// Client is whom it was delivered to. Held, Handling and Attempts are as in a [Delivery].
	Client
	Attempts uint32        `json:"attempts,omitempty"`
	Held     time.Duration `json:"held_ns,omitempty"`
	Handling time.Duration `json:"handling_ns,omitempty"`
	// Outcome is the type of the event that ended it, with its Reason. Until then it is Ready, Delay, Park or Unacked.
	Outcome Type   `json:"outcome"`
	Reason  string `json:"reason,omitempty"`
}

// A stepReader turns the members' events into their steps.
type stepReader struct {
	*flow
	// waiting has the steps that have no delivery yet, oldest first, and unacked those that have one.
	waiting map[stepPlace][]*FlowStep
	unacked map[stepDelivery]*FlowStep
	// left counts the copies that a consumer has ended the delivery of, and that have yet to be requeued or to leave.
	left map[stepPlace]int
	// expired counts the copies whose step has ended with their expiry. A dead-letter event may follow, and is not another step.
	expired map[stepPlace]int
}

type stepPlace struct {
	message         uint64
	queue, exchange string
}

type stepDelivery struct {
	connection, tag uint64
	channel         uint16
}

// readSteps gives each member its Steps.
func (f *flow) readSteps(ctx context.Context) error {
	r := stepReader{f, map[stepPlace][]*FlowStep{}, map[stepDelivery]*FlowStep{}, map[stepPlace]int{}, map[stepPlace]int{}}
	f.visit = func(e Event) error { r.read(&e); return nil }
	if err := f.readOldPublishes(); err != nil {
		return err
	}
	// The queues to watch for purges are added as the copies reach them, so the log is read only once.
	watched := map[record.Number]bool{}
	q := lookup.Query{To: f.last, Messages: f.messages(), Progress: f.options.searching}
	return f.history.lookups.ScanWidening(ctx, q, func(stored wal.Record, r record.Record, widen func(lookup.Query)) error {
		if _, isPublish := r.(*record.Publish); isPublish && f.members[record.Number(stored.Number)] == nil {
			return nil
		}
		// step asks to stop when there is more to watch.
		if f.changed = false; f.step(ctx, stored, r) != nil && f.err == nil {
			for container := range f.containers {
				if !watched[container] {
					watched[container] = true
					widen(lookup.Query{Definitions: []record.Number{container}})
				}
			}
		}
		return f.err
	})
}

func (r *stepReader) read(e *Event) {
	m := r.members[record.Number(e.Message)]
	here := stepPlace{e.Message, e.Queue, choose(e.Queue == "", e.Exchange, "")}
	delivery := stepDelivery{e.Connection, e.DeliveryTag, e.Channel}
	switch e.Type {
	case Publish, Release, DeadLetter:
		if e.Type == DeadLetter && e.Reason == record.Expired.String() && r.expired[here] > 0 {
			r.expired[here]--
		} else if e.Type != Publish && !r.leave(here, e) {
			m.addInstant(here, e)
		}
		for _, queue := range e.Queues {
			r.wait(m, stepPlace{e.Message, queue, ""}, e.Time, Ready)
		}
	case Delay:
		r.wait(m, here, e.Time, Delay)
	case Deliver:
		r.unacked[delivery] = r.deliver(m, here, e)
	case Ack, Nack, Reject, Abandon:
		if r.settle(delivery, e) && (e.Type == Nack || e.Type == Reject) && e.Offset == nil {
			r.left[here]++
		}
	case Requeue, Park:
		if !r.settle(delivery, e) {
			r.leave(here, e)
		}
		r.wait(m, here, e.Time, choose(e.Type == Park, Park, Ready)).Reason = choose(e.Type == Park, e.Reason, "")
	case Unpark:
		r.leave(here, e)
		r.wait(m, here, e.Time, choose(e.Queue == "", Delay, Ready))
	case Drop, Expire, Purge, Discard:
		if e.Type == Expire {
			r.expired[here]++
		}
		// A copy that a queue refuses has never been in it.
		refused := e.Record == e.Message || e.Reason == reasonDuplicate || e.Reason == reasonCycle
		if !r.settle(delivery, e) && (refused || !r.leave(here, e)) {
			m.addInstant(here, e)
		}
	}
}

func (r *stepReader) wait(m *flowMember, at stepPlace, since time.Time, outcome Type) *FlowStep {
	s := m.addStep(&FlowStep{Queue: at.queue, Exchange: at.exchange, Since: since, Outcome: outcome})
	r.waiting[at] = append(r.waiting[at], s)
	return s
}

// takeWaiting returns nil if no copy waits there.
func (r *stepReader) takeWaiting(at stepPlace) *FlowStep {
	waiting := r.waiting[at]
	if len(waiting) == 0 {
		return nil
	}
	r.waiting[at] = waiting[1:]
	return waiting[0]
}

func (r *stepReader) deliver(m *flowMember, at stepPlace, e *Event) *FlowStep {
	s := r.takeWaiting(at)
	if s == nil {
		// It is a direct reply, or is read from a stream again, or its arrival is no longer in history.
		s = m.addStep(&FlowStep{Queue: at.queue, Since: m.Time})
	}
	s.Delivered, s.Waited, s.Client, s.Attempts, s.Outcome = e.Time, e.Time.Sub(s.Since), e.Client, e.Attempts, Unacked
	if m.received == nil {
		m.received = map[uint64][]record.Number{}
	}
	// An endless retry loop must not take memory without end.
	if known := m.received[e.Connection]; len(known) < maxFlowSteps && (known != nil || len(m.received) < maxFlowSteps) {
		m.received[e.Connection] = append(known, record.Number(e.Record))
	}
	return s
}

// settle ends a delivery, and reports whether it was unacked.
func (r *stepReader) settle(d stepDelivery, e *Event) bool {
	s := r.unacked[d]
	if s != nil {
		delete(r.unacked, d)
		s.end(e)
	}
	return s != nil
}

// leave ends the step of a copy that leaves a place, unless its consumer has ended it. It reports whether a copy was there.
func (r *stepReader) leave(at stepPlace, e *Event) bool {
	if r.left[at] > 0 {
		r.left[at]--
		return true
	}
	if s := r.takeWaiting(at); s != nil {
		s.end(e)
		return true
	}
	// A delivery that ends at the delivery limit has no event but its dead-letter.
	for d, s := range r.unacked {
		if e.Type == DeadLetter && s.Queue == at.queue && slices.Contains(r.members[record.Number(at.message)].Steps, s) {
			return r.settle(d, e)
		}
	}
	return false
}

func (s *FlowStep) end(e *Event) {
	s.Ended, s.Outcome, s.Reason = e.Time, e.Type, cmp.Or(e.Reason, s.Reason)
	if s.Delivered.IsZero() {
		s.Waited = e.Time.Sub(s.Since)
		return
	}
	// The event has no times if its delivery is too far back to find.
	s.Held = e.Time.Sub(s.Delivered)
	s.Handling = choose(e.Held == 0, s.Held, e.Handling)
}

// addInstant adds the step of a copy that leaves a place where it has not waited, as far as history knows.
func (m *flowMember) addInstant(at stepPlace, e *Event) {
	m.addStep(&FlowStep{Queue: at.queue, Exchange: at.exchange, Since: e.Time}).end(e)
}

func (m *flowMember) addStep(s *FlowStep) *FlowStep {
	if len(m.Steps) == maxFlowSteps {
		m.Steps, m.OmittedSteps = m.Steps[:maxFlowSteps-1], m.OmittedSteps+1
	}
	m.Steps = append(m.Steps, s)
	return s
}
