package replay

import (
	"context"
	"slices"

	"github.com/spoormq/spoor/internal/resource/parallel"
)

// A batch is started once it has batchEvents events, or batchBytes of bodies to read. A body above batchBytes, as it is stored or once it
// is unpacked, is left to the query's own goroutine, so that only one is parsed and kept at a time.
const (
	batchEvents = 1024
	batchBytes  = 1 << 20
)

// A whereBatch is a run of events that match all of a filter but perhaps its expression, which another goroutine evaluates.
type whereBatch struct {
	events []pendingEvent
	bytes  int
	// evaluator is nil until the batch is first used.
	evaluator *evaluator
}

type pendingEvent struct {
	event   Event
	message *origin
	target  target
	// evaluate is set unless an earlier event has the same result, and verdict is then the result.
	evaluate bool
	verdict  verdict
}

// scanInParallel is scanRecords, with the filter's expression evaluated on all processors. The events, the notes and any error are the
// same, since verdicts are accepted in order.
func (l *listing) scanInParallel(ctx context.Context) error {
	l.pending = parallel.NewQueue((*whereBatch).evaluate, l.visitMatches)
	defer func() { l.pending = nil }()
	err := l.scanRecords(ctx)
	if earlier := l.pending.Drain(); earlier != nil {
		return earlier
	}
	return err
}

// enqueue puts off an event until its message has been evaluated. It is timed now, while the stopwatch is at its record.
func (l *listing) enqueue(e *Event, m *origin, t target) error {
	if t.isAsPublished() && m.evaluated && !m.matches {
		return nil
	}
	if err := l.timeDelivery(e); err != nil {
		return err
	}
	b := l.pending.Open()
	if b.evaluator == nil {
		b.evaluator = l.where.forWorker()
	}
	// An event is large, so it is copied only once.
	b.events = slices.Grow(b.events, 1)[:len(b.events)+1]
	p := &b.events[len(b.events)-1]
	p.event, p.message, p.target, p.evaluate = *e, m, t, false
	if (!t.isAsPublished() || !m.evaluated && !m.enqueued) && m.size <= batchBytes {
		p.evaluate, m.enqueued = true, m.enqueued || t.isAsPublished()
		b.bytes += int(m.size)
	}
	if len(b.events) < batchEvents && b.bytes < batchBytes {
		return nil
	}
	return l.pending.Start()
}

func (b *whereBatch) evaluate() {
	for i := range b.events {
		if p := &b.events[i]; p.evaluate {
			b.evaluator.budget.empty()
			p.verdict = b.evaluator.evaluate(p.target)
		}
	}
}

func (l *listing) visitMatches(b *whereBatch) (err error) {
	for i := 0; i < len(b.events) && err == nil; i++ {
		p := &b.events[i]
		var matches bool
		if !p.evaluate {
			matches, err = l.where.matches(p.message, p.target)
		} else if matches, err = l.where.conclude(p.target, &p.verdict); p.target.isAsPublished() {
			p.message.evaluated, p.message.matches = true, matches
		}
		if matches {
			err = l.pass(&p.event)
		}
	}
	b.events, b.bytes = b.events[:0], 0
	return err
}
