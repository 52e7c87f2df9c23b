package replay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/parallel"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

const (
	// progressStep is the number of records between two reports of progress.
	progressStep = 1 << 15
	// yieldStep is the number of records, or of events, after which a query checks its time slice. A block may take much longer.
	yieldStep = 32
	// commitGrace is how long after its timestamp a record may still be committed.
	commitGrace = 2 * time.Second
)

// errStopScan ends a scan early. It is not a failure.
var errStopScan = errors.New("stop the scan")

// Events visits the events that match f, in the order in which they happened,
// up to the last one committed when it is called. An error from visit ends it,
// and is returned.
//
// Memory grows with the peak number of Unacked messages, not with the log. To list the messages that a purge or a deletion
// removed, it may build an index under [os.TempDir]. With an id and no Since in f, it reads only the parts of the log that
// [History.Trace] would.
func (h *History) Events(ctx context.Context, f Filter, visit func(Event) error) error {
	l, err := h.newListing(ctx, f, visit)
	if err != nil {
		return err
	}
	return l.runToEnd(ctx, l.lookUpOrScan)
}

func (l *listing) lookUpOrScan(ctx context.Context) error {
	switch f := &l.filter; {
	// A tracer does not keep track of the headers of the copies that a purge removes.
	case !f.Since.IsZero() || f.Earlier || l.failures != nil:
	case f.MessageID != "" || f.CorrelationID != "":
		return l.history.newTracer(l).list(ctx)
	case len(f.Messages) > 0 && f.Messages[0] > l.log.Kept().Base:
		t := l.history.newTracer(l)
		for _, n := range f.Messages {
			t.only[record.Number(n)] = true
		}
		if t.last = min(t.last, l.lastRecord()); l.err != nil || uint64(t.last) < f.Messages[0] {
			return l.err
		}
		return t.emitEvents(ctx)
	}
	return l.scan(ctx)
}

// Follow is Events, and then visits new events as they are committed, until ctx ends or f.Until has passed. If no more can come
// because the broker has stopped, the error matches [wal.ErrClosed].
func (h *History) Follow(ctx context.Context, f Filter, visit func(Event) error) error {
	l, err := h.newListing(ctx, f, visit)
	if err != nil {
		return err
	}
	return l.run(ctx, l.follow)
}

// A listing is one query's pass through the log. Setting its err ends it.
type listing struct {
	*nameResolver
	history *History
	past    pastState
	options Options
	filter  Filter
	where   *condition
	// failures is nil unless the filter can tell one copy of a message from another. copy is then the current event's.
	failures *failureReader
	copy     eventCopy
	// pending, unless it is nil, has the events that wait for where.
	pending *parallel.Queue[whereBatch]
	// only, unless it is nil, restricts the events to these messages.
	only  map[record.Number]bool
	visit func(Event) error
	// reader is given each record.
	reader  func(context.Context, record.Record)
	decoder record.Decoder

	// next is the first record that has not been read.
	next uint64
	// number and time belong to the record that is being read.
	number record.Number
	time   record.Time
	// since and until are the filter's times as log times, or else unbounded. clock is up to date as of the record clockKnownTo.
	since, until record.Time
	clockKnownTo record.Number
	// item is reused for each message of a record.
	item Event
	// ends is that event's item, if the event may end a delivery. stopwatch is nil until the first delivery is timed.
	ends      *record.Item
	stopwatch *stopwatch
	// timings accounts for the memory of the current stopwatch. untimed means that it ran out, and timing has stopped.
	timings throttle.Tally
	untimed bool
	// scannedFrom is where the first scan began, and task is the label of its progress reports.
	scannedFrom record.Number
	task        string
	// emitted counts the events that have passed the filter, apart from its expression.
	emitted int
	// found means that the result is not empty.
	found bool
	// ctx is the query's context, for reads that an event needs.
	ctx context.Context
}

func (h *History) newListing(ctx context.Context, f Filter, visit func(Event) error) (*listing, error) {
	f.prepare()
	l := &listing{nameResolver: newNameResolver(h.log, f.Queue), past: pastState{history: h}, options: h.options, filter: f, visit: visit}
	l.history, l.reader, l.task = h, l.read, "reading the log"
	l.ctx, l.timings = ctx, throttle.NewTally(ctx)
	l.clockKnownTo = record.Number(h.log.End().Record)
	clock, err := h.clock(ctx)
	l.setClock(clock)
	return l, err
}

// runToEnd is run for a query that stops at the end of the log.
func (l *listing) runToEnd(ctx context.Context, read func(context.Context) error) error {
	if err := l.run(ctx, read); err != nil {
		return err
	}
	return l.checkNames(ctx)
}

func (l *listing) run(ctx context.Context, read func(context.Context) error) (err error) {
	if err := l.filter.Validate(); err != nil {
		return err
	}
	if l.filter.Cause == CauseNone {
		return errors.New("the cause none selects only among the messages that a queue holds, since every message begins with none")
	}
	if l.ctx = ctx; l.filter.Where != "" {
		l.where, _ = compile(ctx, l.filter.Where, l.history) // it is valid
		defer l.where.finish(l.options, l.filter.unread)
	}
	if l.filter.selectsFailures() || l.where != nil && l.where.perCopy {
		l.failures = newFailureReader(l.nameResolver)
	}
	defer func() { err = errors.Join(err, l.past.close()) }()
	if l.next, err = l.firstRecord(); err != nil {
		return err
	}
	if l.next = max(l.next, l.filter.after.record); len(l.filter.Messages) > 0 {
		l.next = max(l.next, l.filter.Messages[0])
	}
	defer func() { l.options.noteLoss(l.lost) }()
	if l.filter.Earlier {
		if err := l.scanEarlier(ctx); err != nil {
			return ignoreStopScan(err)
		}
	}
	return ignoreStopScan(read(ctx))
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

func ignoreStopScan(err error) error {
	if errors.Is(err, errStopScan) {
		return nil
	}
	return err
}

// scan reads what has been committed and not read yet.
func (l *listing) scan(ctx context.Context) error {
	// A running broker gives each query one processor.
	if l.where != nil && l.history.broker == nil {
		return l.scanInParallel(ctx)
	}
	return l.scanRecords(ctx)
}

func (l *listing) scanRecords(ctx context.Context) error {
	until := l.filter.Until
	first, last := l.next, l.log.End().Record
	if l.scannedFrom = cmp.Or(l.scannedFrom, record.Number(first)); first > last {
		return nil
	}
	return l.log.Scan(ctx, first, func(stored wal.Record) error {
		if until.Record != 0 && stored.Number > until.Record {
			return errStopScan
		}
		l.moveTo(stored)
		if l.time > l.until {
			l.time = l.until
			return errStopScan
		}
		if done := l.next - first; done%progressStep == 0 {
			// A batch that fills slowly must not hold back its matches.
			if l.pending != nil {
				l.err = cmp.Or(l.err, l.pending.Start())
			}
			l.options.report(l.task, done, max(done, last-first+1))
		}
		r, err := l.decoder.DecodeRecord(stored.Number, stored.Body)
		if err != nil {
			return err
		}
		if l.refreshClock(ctx, r); l.time < l.since {
			return l.err
		}
		if _, ok := r.(*record.Lost); ok {
			l.lost = cmp.Or(l.lost, l.number)
		}
		if w := l.stopwatch; w != nil && w.next == l.number {
			w.read(l.number, l.time.UTC(), r)
		}
		if l.reader(ctx, r); l.err == nil && l.number%yieldStep == 0 {
			return throttle.Yield(ctx)
		}
		return l.err
	})
}

func (l *listing) moveTo(stored wal.Record) {
	l.number, l.time, l.next = record.Number(stored.Number), record.Time(stored.Time), stored.Number+1
}

// seek makes record n the current record, and returns it. After a failure it sets err and returns nil.
func (l *listing) seek(n record.Number) record.Record {
	r, at, err := lookup.Read(l.log, new(record.Decoder), n)
	l.number, l.time, l.next, l.err = n, at, uint64(n)+1, cmp.Or(l.err, err)
	return r
}

// await returns once there is more to read.
func (l *listing) await(ctx context.Context) error {
	until, wait := l.filter.Until, ctx
	switch {
	case until.Record != 0 && l.next > until.Record:
		return errStopScan
	case until.Record == 0 && !until.Time.IsZero():
		var cancel context.CancelFunc
		wait, cancel = context.WithDeadline(ctx, until.Time.Add(commitGrace))
		defer cancel()
	}
	err := l.past.waitForRecord(wait, l.next)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errStopScan
	}
	return err
}

// includes reports whether the query includes the events of message n.
func (l *listing) includes(n record.Number) bool { return l.only == nil || l.only[n] }

// emit passes an event of the current record to visit, if it matches the filter. m is the event's message, or nil.
func (l *listing) emit(e *Event, m *origin) {
	if l.err != nil || !l.filter.wants(e.Type) || m == nil && (l.only != nil || l.where != nil || l.failures != nil) {
		return
	}
	e.Record, e.Time = uint64(l.number), l.clock.Wall(l.time)
	if m != nil {
		e.Message, e.MessageID, e.CorrelationID = uint64(m.number), m.messageID, m.correlationID
		if e.VHost == "" {
			e.VHost = l.vhostOf(m)
		}
	}
	if l.err != nil || !l.filter.matches(e, m) {
		return
	}
	var c copyState
	if l.failures != nil {
		if c = l.currentCopy(m); !l.matchesFailure(e, m, &c) || l.err != nil {
			return
		}
	}
	if l.pending != nil {
		l.err = l.enqueue(e, m, l.where.target(m.number, e.VHost, c))
		return
	}
	matches := true
	if l.where != nil {
		matches, l.err = l.where.matches(m, l.where.target(m.number, e.VHost, c))
	}
	// One evaluation can take long too.
	if l.emitted++; l.err == nil && (l.where != nil || l.emitted%yieldStep == 0) {
		l.err = throttle.Yield(l.ctx)
	}
	if matches && l.err == nil {
		if l.err = l.timeDelivery(e); l.err == nil {
			l.err = l.pass(e)
		}
	}
}

// pass gives a matching event to visit.
func (l *listing) pass(e *Event) error {
	if l.precedesCursor(e) {
		return nil
	}
	if l.where != nil {
		l.where.reportCount(l.options)
	}
	l.found = l.found || l.filter.isVisible(e)
	return l.visit(*e)
}

// precedesCursor reports whether a matching event was on an earlier page, and counts it if so.
func (l *listing) precedesCursor(e *Event) bool {
	after := &l.filter.after
	if e.Record != after.record || after.events == 0 {
		return e.Record < after.record
	}
	if l.filter.isVisible(e) {
		after.events--
	}
	return true
}
