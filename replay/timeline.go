package replay

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/series"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// The size of a Timeline.
const (
	timelineSpan       = 15 * time.Minute
	timelineSteps      = 120
	timelineQueues     = 6
	timelineMilestones = 40
)

// Timeline is the end of a run in equal steps: its last 15 minutes, or its last
// 500,000 records if those took less.
type Timeline struct {
	Start time.Time     `json:"start"`
	Step  time.Duration `json:"step_ns"`
	// These count the events in each step.
	Published []uint64 `json:"published"`
	Delivered []uint64 `json:"delivered"`
	Acked     []uint64 `json:"acked"`
	Requeued  []uint64 `json:"requeued"`
	// Ready and Unacked are the sums over all queues at the end of each step.
	Ready   []uint64 `json:"ready"`
	Unacked []uint64 `json:"unacked"`
	// Depths are of the six queues that got deepest.
	Depths []Depth `json:"depths"`
	// Milestones are the last 40 events that opened, closed, created or deleted connections, consumers, queues and bindings.
	Milestones []Event `json:"milestones"`
}

// Depth is one queue's Ready and Unacked messages at the end of each step.
type Depth struct {
	VHost    string   `json:"vhost"`
	Queue    string   `json:"queue"`
	Messages []uint64 `json:"messages"`
}

// buildTimeline fills in t, and returns the state at the crash.
func (l *listing) buildTimeline(ctx context.Context, c crash, t *Timeline) (*index.State, error) {
	before, start, err := l.timelineRange(c, t)
	if err != nil {
		return nil, err
	}
	r := series.Range{First: before + 1, Last: c.last, Start: start}
	for step := range timelineSteps {
		r.Ends = append(r.Ends, start+record.Time(int64(step+1)*t.Step.Microseconds()))
	}
	s := sampler{Timeline: t, held: map[record.Number]Depth{}, depths: map[record.Number]*Depth{}}
	if err := series.Read(ctx, l.log, l.past.at, r, s.sample); err != nil {
		return nil, err
	}
	state, err := l.past.at(ctx, c.last)
	if err != nil {
		return nil, err
	}
	milestones, err := l.milestonesIn(ctx, &r)
	t.Depths, t.Milestones = s.deepest(), []Event{}
	for _, n := range milestones {
		e := l.eventOf(n)
		e.Time = wallIn(state)(l.time)
		t.Milestones = append(t.Milestones, e)
	}
	return state, err
}

func (l *listing) milestonesIn(ctx context.Context, within *series.Range) (latest []record.Number, err error) {
	err = l.log.Scan(ctx, uint64(within.First), func(stored wal.Record) error {
		if record.Number(stored.Number) > within.Last {
			return errStopScan
		}
		r, err := l.decoder.DecodeRouteOnly(stored.Number, stored.Body)
		if isMilestone(r) {
			latest = append(latest[max(0, len(latest)+1-timelineMilestones):], record.Number(stored.Number))
		}
		return err
	})
	return latest, ignoreStopScan(err)
}

// timelineRange sets t's Start and Step. It returns the record before the timeline's first, and the log time of its start. The
// whole timeline uses the wall clock as it was set at the crash.
func (l *listing) timelineRange(c crash, t *Timeline) (record.Number, record.Time, error) {
	last, err := l.log.Record(uint64(c.last))
	if err != nil {
		return 0, 0, err
	}
	kept := l.log.Kept()
	early, err := l.log.RecordAt(max(last.Time-timelineSpan.Microseconds(), kept.Time))
	if err != nil {
		return 0, 0, err
	}
	before := min(c.last, max(record.Number(max(early, kept.Base)), max(c.start, 1)-1, c.last-min(c.last, maxAdvance)))
	first, err := l.log.Record(uint64(min(before+1, c.last)))
	t.Start = l.clock.WallAsOf(record.Time(first.Time), record.Time(last.Time))
	t.Step = time.Duration((last.Time-first.Time)/timelineSteps+1) * time.Microsecond
	return before, record.Time(first.Time), err
}

// A sampler turns the steps of a series into a Timeline.
type sampler struct {
	*Timeline
	sum Point
	// held has the queues that now have messages, each with just that count.
	held   map[record.Number]Depth
	depths map[record.Number]*Depth
}

func (s *sampler) sample(step int, _ record.Number, changed []*series.Subject) error {
	s.sum.Traffic = Traffic{}
	for _, q := range changed {
		s.sum.add(q, false)
		if messages := q.Depth[series.Ready] + q.Depth[series.Unacked]; messages > 0 {
			s.held[q.Number] = Depth{q.VHost, q.Queue, []uint64{messages}}
		} else {
			delete(s.held, q.Number)
		}
	}
	if step == series.Before {
		return nil
	}
	s.Published, s.Delivered = append(s.Published, s.sum.Published), append(s.Delivered, s.sum.Delivered)
	s.Acked, s.Requeued = append(s.Acked, s.sum.Acked), append(s.Requeued, s.sum.Requeued)
	s.Ready, s.Unacked = append(s.Ready, s.sum.Ready), append(s.Unacked, s.sum.Unacked)
	for n, now := range s.held {
		if s.depths[n] == nil {
			s.depths[n] = &Depth{now.VHost, now.Queue, make([]uint64, timelineSteps)}
		}
		s.depths[n].Messages[step] = now.Messages[0]
	}
	return nil
}

func (s *sampler) deepest() []Depth {
	depths := []Depth{}
	for _, n := range slices.Sorted(maps.Keys(s.depths)) {
		depths = append(depths, *s.depths[n])
	}
	slices.SortStableFunc(depths, func(a, b Depth) int { return cmp.Compare(slices.Max(b.Messages), slices.Max(a.Messages)) })
	return depths[:min(len(depths), timelineQueues)]
}

func isMilestone(r record.Record) bool {
	switch r.(type) {
	case *record.Start, *record.Recovery, *record.ConnectionOpen, *record.ConnectionClose, *record.Consume, *record.Cancel,
		*record.QueueDeclare, *record.QueueDelete, *record.Purge, *record.ExchangeDelete, *record.Bind, *record.Unbind,
		*record.QueuePause, *record.QueueResume, *record.ReplayStart, *record.ReplayEnd:
		return true
	}
	return false
}
