package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/internal/broker/routing"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

const (
	// progressStep is the number of records between two reports of progress.
	progressStep = 1 << 15
	// commitGrace is how long after its time a record may be expected in the log.
	commitGrace = 2 * time.Second
)

// errEnough ends a scan that has gone far enough.
var errEnough = errors.New("enough")

// Events visits the events that match f, in the order in which they happened,
// up to the last one committed when it is called. An error from visit ends it,
// and is returned.
//
// Memory grows with what was Unacked at once, and not with the log. To name the messages that a purge or a
// deletion removed, it may build an index under [os.TempDir]. With an id and
// no Since in f, it reads only the parts of the log that [History.Trace] would.
func (h *History) Events(ctx context.Context, f Filter, visit func(Event) error) error {
	l, err := h.newListing(ctx, f, visit)
	if err != nil {
		return err
	}
	if f.Since.IsZero() && !f.Earlier && (f.MessageID != "" || f.CorrelationID != "") {
		return l.answer(ctx, h.newTracer(l).list)
	}
	return l.answer(ctx, l.scan)
}

// Follow is Events, and then visits new events as they are committed, until
// ctx ends or f.Until has passed. When no more can come, as no broker runs on
// the log, the error matches [wal.ErrClosed].
func (h *History) Follow(ctx context.Context, f Filter, visit func(Event) error) error {
	l, err := h.newListing(ctx, f, visit)
	if err != nil {
		return err
	}
	return l.run(ctx, l.follow)
}

// A listing is one run through the log. Its err ends it.
type listing struct {
	*names
	history *History
	past    past
	options Options
	filter  Filter
	where   *condition
	// only, unless it is nil, has the only messages to tell of.
	only  map[record.Number]bool
	visit func(Event) error
	// reader is given each record.
	reader  func(context.Context, record.Record)
	decoder record.Decoder

	// next is the first record that has not been read.
	next uint64
	// number and time are those of the record that is being read.
	number record.Number
	time   record.Time
	// since and until are the filter's times, or else the ends of time. The clock is known up to the record clockKnownTo.
	since, until record.Time
	clockKnownTo record.Number
	// item is reused for each message of a record.
	item Event
	// ends is the item of that event, if it may end a delivery. stopwatch is nil until such a one is timed.
	ends      *record.Item
	stopwatch *stopwatch
	// timings is the memory of each stopwatch in turn, and untimed says that one has run out of it.
	timings throttle.Tally
	untimed bool
	// scannedFrom is where the first scan began, and task what its progress is called.
	scannedFrom record.Number
	task        string
	// found says that the answer is not empty.
	found bool
	// ctx is that of the question, for what an event has to read.
	ctx context.Context
}

func (h *History) newListing(ctx context.Context, f Filter, visit func(Event) error) (*listing, error) {
	f.keyPattern = routing.NewPattern(f.RoutingKey)
	l := &listing{names: newNames(h.log, f.Queue), past: past{history: h}, options: h.options, filter: f, visit: visit}
	l.history, l.reader, l.task = h, l.read, "reading the log"
	l.timings = throttle.NewTally(ctx)
	l.clockKnownTo = record.Number(h.log.End().Record)
	clock, err := h.clock(ctx)
	l.setClock(clock)
	return l, err
}

// answer is run for a question that ends with the log.
func (l *listing) answer(ctx context.Context, read func(context.Context) error) error {
	if err := l.run(ctx, read); err != nil {
		return err
	}
	return l.checkNames(ctx)
}

func (l *listing) run(ctx context.Context, read func(context.Context) error) (err error) {
	if err := l.filter.Validate(); err != nil {
		return err
	}
	if l.ctx = ctx; l.filter.Where != "" {
		l.where, _ = compile(ctx, l.filter.Where) // it is valid
		defer l.where.finish(l.options, l.filter.unread)
	}
	defer func() { err = errors.Join(err, l.past.close()) }()
	if l.next, err = l.firstRecord(); err != nil {
		return err
	}
	defer func() { l.options.noteLoss(l.lost) }()
	if l.filter.Earlier {
		if err := l.scanEarlier(ctx); err != nil {
			return unlessEnough(err)
		}
	}
	return unlessEnough(read(ctx))
}

func (l *listing) follow(ctx context.Context) (err error) {
	if err = l.scan(ctx); err == nil {
		err = l.noteUnknownNames(ctx)
	}
	for err == nil {
		if l.where != nil {
			l.where.noteGrowth(l.options)
		}
		if err = l.await(ctx); err == nil {
			err = l.scan(ctx)
		}
	}
	return err
}

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// scan reads what has been committed and not read yet.
func (l *listing) scan(ctx context.Context) error {
	until := l.filter.Until
	first, last := l.next, l.log.End().Record
	if l.scannedFrom = cmp.Or(l.scannedFrom, record.Number(first)); first > last {
		return nil
	}
	return l.log.Scan(ctx, first, func(stored wal.Record) error {
		if until.Record != 0 && stored.Number > until.Record {
			return errEnough
		}
		l.moveTo(stored)
		if l.time > l.until {
			l.time = l.until
			return errEnough
		}
		if done := l.next - first; done%progressStep == 0 {
			l.options.report(l.task, done, max(done, last-first+1))
		}
		r, err := l.decode(stored)
		if err != nil {
			return err
		}
		if l.followClock(ctx, r); l.time < l.since {
			return l.err
		}
		if _, ok := r.(*record.Lost); ok {
			l.lost = cmp.Or(l.lost, l.number)
		}
		if w := l.stopwatch; w != nil && w.next == l.number {
			w.read(l.number, l.time.UTC(), r)
		}
		if l.reader(ctx, r); l.err == nil && l.where != nil {
			// An expression can make one block take long.
			return throttle.Yield(ctx)
		}
		return l.err
	})
}

func (l *listing) moveTo(stored wal.Record) {
	l.number, l.time, l.next = record.Number(stored.Number), record.Time(stored.Time), stored.Number+1
}

func (l *listing) decode(stored wal.Record) (record.Record, error) {
	r, err := l.decoder.Decode(stored.Body)
	if err != nil {
		return nil, fmt.Errorf("record %d: %w", stored.Number, err)
	}
	return r, nil
}

// await returns once there is more to read.
func (l *listing) await(ctx context.Context) error {
	until, wait := l.filter.Until, ctx
	switch {
	case until.Record != 0 && l.next > until.Record:
		return errEnough
	case until.Record == 0 && !until.Time.IsZero():
		var cancel context.CancelFunc
		wait, cancel = context.WithDeadline(ctx, until.Time.Add(commitGrace))
		defer cancel()
	}
	err := l.past.waitForRecord(wait, l.next)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errEnough
	}
	return err
}

// concerns reports whether the events of message n are worth making.
func (l *listing) concerns(n record.Number) bool { return l.only == nil || l.only[n] }

// emit hands over an event of the current record, if it matches. m is the
// event's message, if it has one.
func (l *listing) emit(e *Event, m *origin) {
	if l.err != nil || !l.filter.wants(e.Type) || m == nil && (l.only != nil || l.where != nil) {
		return
	}
	e.Record, e.Time = uint64(l.number), l.clock.Wall(l.time)
	if m != nil {
		e.Message, e.MessageID, e.CorrelationID = uint64(m.number), m.messageID, m.correlationID
		if e.VHost == "" {
			e.VHost = l.vhostOf(m)
		}
	}
	matches := l.err == nil && l.filter.matches(e, m)
	if matches && l.where != nil {
		if matches, l.err = l.where.holds(l.log, m); matches {
			l.where.reportCount(l.options)
		}
	}
	if matches && l.ends != nil {
		l.err = l.timeDelivery(e, l.ends)
	}
	if matches && l.err == nil {
		l.found = l.found || l.filter.shows(e)
		l.err = l.visit(*e)
	}
}
