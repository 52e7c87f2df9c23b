package replay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

// To time a delivery that began before the records read so far, a query rewinds by firstRewind records, and then four times as far
// each time, up to maxRewind.
const (
	firstRewind = 1 << 10
	maxRewind   = 200_000
)

// A stopwatch times deliveries, and splits each time into a wait in the client's buffer and handling.
//
// The broker sees only deliveries and settlements, so the split is inferred. A client is assumed to work through a channel's
// deliveries in order: it begins one once it has received it and has settled the one before. Settling out of order shows that it
// had begun all earlier deliveries too. basic.get has no buffer.
//
// It stores only the deliveries that are Unacked.
type stopwatch struct {
	// It has read the records from first up to next, which is not included.
	first, next record.Number
	timings     map[deliveryKey]*timing
	buffers     map[record.Number]*clientBuffer
	// ended are the deliveries that ended at the time now. They are kept until time moves on, since the records that follow a nack
	// name its deliveries again.
	ended []deliveryKey
	now   time.Time
	// lowest has each channel's lowest tag that ended at now.
	lowest map[record.Number]record.Tag
	// endedInBuffer means that a delivery ended at now while it was still in a client's buffer. stepRead means that all records of
	// that time have been read.
	endedInBuffer, stepRead bool
	// When memory runs out, err is set and the stopwatch stops reading.
	memory *throttle.Tally
	err    error
}

// timingBytes is roughly a stopwatch's memory for one delivery.
const timingBytes = 160

type deliveryKey struct {
	channel record.Number
	tag     record.Tag
}

type timing struct {
	tag record.Tag
	// begun is when handling began, and zero while that is not known.
	delivered, begun time.Time
	// endedBy is the record that ended it, which sets the rest.
	endedBy        record.Number
	held, handling time.Duration
}

// A clientBuffer has one channel's deliveries that are not known to have been begun, in order.
type clientBuffer struct {
	waiting []*timing
	// free is when the client was last done with a delivery.
	free time.Time
}

func newStopwatch(first record.Number, memory *throttle.Tally) *stopwatch {
	return &stopwatch{
		first: first, next: first, memory: memory,
		timings: map[deliveryKey]*timing{}, buffers: map[record.Number]*clientBuffer{}, lowest: map[record.Number]record.Tag{},
	}
}

// endOf returns the deliveries that a record may end, and how.
func endOf(r record.Record) (items record.Items, outcome Type, reason string) {
	switch r := r.(type) {
	case *record.Ack:
		return r.Items, Ack, ""
	case *record.Nack:
		return r.Items, choose(r.Reject, Reject, Nack), ""
	case *record.Abandon:
		return r.Items, Abandon, ""
	case *record.Requeue:
		return r.Items, Requeue, r.Reason.String()
	case *record.Park:
		return r.Items, Park, r.Reason.String()
	case *record.Discard:
		return r.Items, choose(r.Overlays, Requeue, Drop), r.Reason.String()
	case *record.Remove:
		return r.Items, choose(r.DeadLetter, DeadLetter, Drop), r.Reason.String()
	}
	return nil, "", ""
}

// read takes the next record.
func (w *stopwatch) read(n record.Number, now time.Time, r record.Record) {
	if w.err != nil {
		return
	}
	w.next = n + 1
	w.moveTo(now)
	if r, ok := r.(*record.Deliver); ok {
		for i := range r.Items {
			w.start(&r.Items[i])
		}
	}
	items, outcome, _ := endOf(r)
	for i := range items {
		w.stop(deliveryKey{items[i].Channel, items[i].Tag}, n, outcome == Ack || outcome == Nack || outcome == Reject)
	}
	w.err = w.memory.Set(len(w.timings) * timingBytes)
}

func (w *stopwatch) moveTo(now time.Time) {
	if now.Equal(w.now) {
		return
	}
	for _, key := range w.ended {
		delete(w.timings, key)
	}
	for channel := range w.lowest {
		if b := w.buffers[channel]; b != nil && w.endedInBuffer {
			if b.waiting = slices.DeleteFunc(b.waiting, func(t *timing) bool { return t.endedBy != 0 }); len(b.waiting) == 0 {
				delete(w.buffers, channel)
			}
		}
	}
	clear(w.lowest)
	w.now, w.ended, w.endedInBuffer, w.stepRead = now, w.ended[:0], false, false
}

func (w *stopwatch) start(it *record.Item) {
	if it.AutoAck {
		return
	}
	t := &timing{tag: it.Tag, delivered: w.now}
	if w.timings[deliveryKey{it.Channel, it.Tag}] = t; it.Consumer == 0 {
		t.begun = w.now
		return
	}
	if w.buffers[it.Channel] == nil {
		w.buffers[it.Channel] = &clientBuffer{}
	}
	w.buffers[it.Channel].waiting = append(w.buffers[it.Channel].waiting, t)
}

// stop ends a delivery, which may have begun before first. Of the deliveries that end in one step without being settled, only the
// one with the lowest tag can have been begun. The result is the same wherever reading began.
func (w *stopwatch) stop(key deliveryKey, by record.Number, settled bool) {
	if lowest, ok := w.lowest[key.channel]; !ok || key.tag < lowest {
		if later := w.timings[deliveryKey{key.channel, lowest}]; later != nil && later.begun.IsZero() {
			later.handling = 0
		}
		w.lowest[key.channel] = key.tag
	}
	t, b := w.timings[key], w.buffers[key.channel]
	if t != nil && t.endedBy != 0 {
		return
	}
	if b != nil && settled {
		for len(b.waiting) > 0 && b.waiting[0].tag <= key.tag {
			b.waiting[0].begun, b.waiting = b.earliestStart(b.waiting[0]), b.waiting[1:]
		}
		if b.free = w.now; len(b.waiting) == 0 {
			delete(w.buffers, key.channel)
		}
	}
	if t == nil {
		return
	}
	t.endedBy, t.held, w.ended = by, w.now.Sub(t.delivered), append(w.ended, key)
	if !t.begun.IsZero() {
		t.handling = w.now.Sub(t.begun)
	} else if w.endedInBuffer = true; key.tag == w.lowest[key.channel] {
		t.handling = w.now.Sub(b.earliestStart(t))
	}
}

// earliestStart returns when the client could begin a delivery.
func (b *clientBuffer) earliestStart(t *timing) time.Time {
	return choose(b.free.After(t.delivered), b.free, t.delivered)
}

// readUpTo reads the log up to and including last. If a handling time is still uncertain, it reads the rest of that step too.
func (w *stopwatch) readUpTo(ctx context.Context, log *wal.Reader, last record.Number) error {
	if w.err != nil || w.next > last && (!w.endedInBuffer || w.stepRead) {
		return w.err
	}
	var decoder record.Decoder
	err := log.Scan(ctx, uint64(w.next), func(stored wal.Record) error {
		now := record.Time(stored.Time).UTC()
		if stored.Number > uint64(last) && (!w.endedInBuffer || !now.Equal(w.now)) {
			return errStopScan
		}
		r, err := decoder.DecodeRouteOnly(stored.Number, stored.Body)
		if err == nil {
			w.read(record.Number(stored.Number), now, r)
		}
		return cmp.Or(err, w.err)
	})
	w.stepRead = w.endedInBuffer
	return ignoreStopScan(err)
}

// timeDelivery sets the times of e, if the current record ends the delivery that it names.
// The stopwatch starts with the first such event, so other queries pay nothing for it.
func (l *listing) timeDelivery(e *Event) error {
	it := l.ends
	if it == nil || l.untimed {
		return nil
	}
	// A trace jumps from one record to another. Restarting is cheaper than reading across a gap that is longer than all that was
	// read before it.
	if w := l.stopwatch; w == nil || l.number > w.next+min(max(firstRewind, w.next-w.first), maxRewind) {
		l.stopwatch = newStopwatch(l.number, &l.timings)
	}
	from := cmp.Or(l.scannedFrom, l.number)
	earliest := max(it.Message, record.Number(l.log.Kept().Base)+1, from-min(from, maxRewind))
	for {
		w := l.stopwatch
		if err := w.readUpTo(l.ctx, l.log, l.number); errors.Is(err, throttle.ErrMemory) {
			// It is better to list the events without their times than to fail.
			l.options.note("from record %d on, this leaves out how long deliveries were unacked, since too many were unacked at once: %v", l.number, err)
			l.stopwatch, l.untimed = nil, true
			return l.timings.Set(0)
		} else if err != nil {
			return err
		}
		t := w.timings[deliveryKey{it.Channel, it.Tag}]
		if t != nil && t.endedBy == l.number {
			e.Held, e.Handling, e.Buffered = t.held, t.handling, t.held-t.handling
		}
		if t != nil || w.first <= earliest {
			return nil
		}
		rewind := min(max(firstRewind, 4*(l.number-w.first)), l.number-earliest)
		l.stopwatch = newStopwatch(l.number-rewind, &l.timings)
	}
}
