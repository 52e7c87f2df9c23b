package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/index/series"
	"github.com/spoormq/spoor/internal/record"
)

const (
	// maxPoints is the longest series. One that names no step gets at most about usualPoints.
	maxPoints   = 10_000
	usualPoints = 300
	day         = 24 * time.Hour
)

var usualSteps = []time.Duration{
	time.Second, 5 * time.Second, 15 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour, day,
}

// SeriesQuery chooses the queues and the range of a [History.Series].
type SeriesQuery struct {
	// VHost, Queue, Since, Until and CheckNames are as in a [Filter].
	VHost, Queue string
	Since, Until When
	CheckNames   bool
	// Step is whole seconds. Zero chooses one that suits the range.
	Step time.Duration
	// Zone is where steps end at round times: UTC if it is empty, or else an offset or a name such as Europe/Berlin.
	Zone string

	visible func(Event) bool
}

// Limit leaves out the queues and virtual hosts for whose first event visible is false, as if they had never existed.
func (q *SeriesQuery) Limit(visible func(Event) bool) { q.visible = visible }

func (q *SeriesQuery) filter() Filter {
	return Filter{VHost: q.VHost, Queue: q.Queue, Since: q.Since, Until: q.Until, CheckNames: q.CheckNames, visible: q.visible}
}

// Validate returns an error if q is invalid, as far as that can be known without the log.
func (q *SeriesQuery) Validate() error {
	if q.Step < 0 || q.Step%time.Second != 0 {
		return fmt.Errorf("the step is %v; choose a whole number of seconds, such as 10s or 1h", q.Step)
	}
	_, err := zoneNamed(q.Zone)
	return cmp.Or(err, new(q.filter()).Validate())
}

func (q *SeriesQuery) includes(s *series.Subject) bool {
	return allows(q.VHost, s.VHost) && allows(q.Queue, s.Queue) && (q.visible == nil || q.visible(Event{Record: uint64(s.Number), VHost: s.VHost}))
}

// Point is one step of a series.
type Point struct {
	// Time is when the step begins. The range may cut the Duration of the first and the last one short of Step.
	Time     time.Time     `json:"time"`
	Duration time.Duration `json:"duration_ns"`
	Step     time.Duration `json:"step_ns"`
	// Record is the last record by the end of the step. The next four are the sums of the queues in the [State] there.
	Record  uint64 `json:"record"`
	Ready   uint64 `json:"ready"`
	Unacked uint64 `json:"unacked"`
	Waiting uint64 `json:"waiting"`
	Parked  uint64 `json:"parked"`
	Traffic
}

// Traffic counts what happened to messages.
type Traffic struct {
	// Published counts a message once, however many queues took it. Enqueued counts each copy that entered a queue, also by
	// dead-lettering or after an exchange's delay.
	Published uint64 `json:"published"`
	Enqueued  uint64 `json:"enqueued"`
	// Delivered includes Redelivered, and Acked includes automatic acks.
	Delivered    uint64 `json:"delivered"`
	Redelivered  uint64 `json:"redelivered"`
	Acked        uint64 `json:"acked"`
	Requeued     uint64 `json:"requeued"`
	DeadLettered uint64 `json:"dead_lettered"`
	// Dropped counts those that left a queue in any other way, such as by a purge, or by expiry with no dead-letter exchange.
	Dropped uint64 `json:"dropped"`
}

// add counts a subject's step. Publishes are counted either by queue or by virtual host.
func (p *Point) add(s *series.Subject, byQueue bool) {
	p.Ready += s.Depth[series.Ready] - s.Previous[series.Ready]
	p.Unacked += s.Depth[series.Unacked] - s.Previous[series.Unacked]
	p.Waiting += s.Depth[series.Waiting] - s.Previous[series.Waiting]
	p.Parked += s.Depth[series.Parked] - s.Previous[series.Parked]
	if byQueue || s.Queue == "" {
		p.Published += s.Counts[series.Published]
	}
	p.Enqueued += s.Counts[series.Enqueued]
	p.Delivered += s.Counts[series.Delivered]
	p.Redelivered += s.Counts[series.Redelivered]
	p.Acked += s.Counts[series.Acked]
	p.Requeued += s.Counts[series.Requeued]
	p.DeadLettered += s.Counts[series.DeadLettered]
	p.Dropped += s.Counts[series.Dropped]
}

// Series visits the depth and the traffic of the chosen queues in each step, as far as the range lies within history. Without
// Until it ends now, or at the last record if the broker has stopped. An error from visit ends it, and is returned.
func (h *History) Series(ctx context.Context, q SeriesQuery, visit func(Point) error) (err error) {
	if err := q.Validate(); err != nil {
		return err
	}
	l, err := h.newListing(ctx, q.filter(), nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.past.close()) }()
	r, points, err := l.seriesRange(&q)
	if err != nil || len(points) == 0 {
		return cmp.Or(err, l.checkNames(ctx))
	}
	var sum Point
	err = series.Read(ctx, h.log, l.past.at, r, func(step int, last record.Number, changed []*series.Subject) error {
		sum.Traffic = Traffic{}
		for _, s := range changed {
			if q.includes(s) {
				l.found = l.found || step != series.Before || !s.Gone
				sum.add(s, q.Queue != "")
			}
		}
		if step != series.Before {
			sum.Time, sum.Duration, sum.Step, sum.Record = points[step].Time, points[step].Duration, points[step].Step, uint64(last)
			points[step] = sum
		}
		return nil
	})
	// The check may need the state's memory.
	if err = errors.Join(err, l.past.close()); err == nil {
		err = l.checkNames(ctx)
	}
	for i := 0; err == nil && i < len(points); i++ {
		err = visit(points[i])
	}
	return err
}

// seriesRange divides a query's range into steps, and returns points that have only their times.
func (l *listing) seriesRange(q *SeriesQuery) (r series.Range, points []Point, err error) {
	kept := l.log.Kept()
	if !q.Until.IsZero() && l.removed(kept, q.Until) {
		_, err = l.firstRecord()
		return r, nil, err
	}
	if kept.Base > 0 && (q.Since.IsZero() || l.removed(kept, q.Since)) {
		l.options.note("%s", retentionNote(kept, l.clock))
	}
	r.First, r.Last = record.Number(max(kept.Base+1, q.Since.Record)), record.Number(l.log.End().Record)
	if q.Until.Record != 0 {
		r.Last = min(r.Last, record.Number(q.Until.Record))
	}
	start, end, err := l.seriesTimes(&r)
	if err != nil || start >= end {
		if q.Since.Time.After(time.Now()) {
			l.options.note("%s", futureNote(q.Since))
		}
		return r, nil, err
	}
	// The steps are as long as they say even where the wall clock was set, so they all use its setting at the end.
	from, until := l.clock.WallAsOf(start, end), l.clock.WallAsOf(end, end)
	step := q.Step
	if step == 0 {
		step = usualStep(until.Sub(choose(q.Since.Time.IsZero(), from, q.Since.Time)))
	} else if until.Sub(from)/step >= maxPoints {
		return r, nil, fmt.Errorf("that range has more than %d steps of %v; choose a longer step or a shorter range", maxPoints, step)
	}
	zone, _ := zoneNamed(q.Zone) // it is valid
	r.Start = start
	for t := from; t.Before(until); {
		next := stepEnd(t, step, zone)
		if next.After(until) {
			next = until
		}
		points, r.Ends = append(points, Point{Time: t, Duration: next.Sub(t), Step: step}), append(r.Ends, start+record.At(next)-record.At(from))
		t = next
	}
	return r, points, nil
}

// seriesTimes returns the log time at which a range of records begins, and that just after its end, within the filter's times.
func (l *listing) seriesTimes(r *series.Range) (start, end record.Time, err error) {
	timeOf := func(n record.Number) record.Time {
		// Retention has removed every record of a broker that was idle for long enough.
		if kept := l.log.Kept(); uint64(n) <= kept.Base {
			return record.Time(kept.Time)
		}
		stored, failure := l.log.Record(uint64(n))
		err = cmp.Or(err, failure)
		return record.Time(stored.Time)
	}
	if r.Last == 0 || record.Number(l.filter.Since.Record) > r.Last {
		return 0, 0, nil
	}
	start, end = max(l.since, timeOf(min(r.First, r.Last))), timeOf(r.Last)
	if until := l.filter.Until; until.IsZero() {
		end = max(end, l.clock.Now)
	} else if until.Record == 0 {
		end = min(l.until, max(end, cmp.Or(l.clock.Now, l.clock.LogTime(time.Now()))))
	}
	return start, end + 1, err
}

func usualStep(span time.Duration) time.Duration {
	for _, step := range usualSteps {
		if span/step <= usualPoints {
			return step
		}
	}
	return (span/usualPoints/day + 1) * day
}

// StartIndexing keeps the look-ups, and the summaries that speed up [History.Series], up to date in the background. Call stop
// before closing the engine. It is not a promised API.
func StartIndexing(engine Engine, lookups *lookup.Index, logger *slog.Logger) (stop func()) {
	source := &summarySource{engine, pastState{history: FromEngine(engine, lookups, Options{})}}
	share, stopSeries := series.StartIndexing(engine.Log(), source, logger)
	stopLookups := lookups.StartIndexing(logger, share)
	return func() {
		stopLookups()
		stopSeries()
	}
}

type summarySource struct {
	Engine
	past pastState
}

func (s *summarySource) StateAt(ctx context.Context, n record.Number) (*index.State, error) {
	return s.past.at(ctx, n)
}

func (s *summarySource) ReleaseState() error { return s.past.close() }
