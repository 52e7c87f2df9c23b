package replay

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spoormq/spoor/index"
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

// buildTimeline applies the records before a crash, sampling them into t, and returns the state at the crash.
func (l *listing) buildTimeline(ctx context.Context, c crash, t *Timeline) (*index.State, error) {
	before, start, err := l.timelineRange(c, t)
	if err != nil {
		return nil, err
	}
	state, err := l.past.at(ctx, before)
	if err != nil {
		return nil, err
	}
	s := sampler{Timeline: t, state: state, depths: map[record.Number]*Depth{}}
	for _, series := range []*[]uint64{&t.Published, &t.Delivered, &t.Acked, &t.Requeued, &t.Ready, &t.Unacked} {
		*series = make([]uint64, timelineSteps)
	}
	var milestones []record.Number
	err = l.log.Scan(ctx, uint64(before)+1, func(stored wal.Record) error {
		if l.moveTo(stored); l.number > c.last {
			return errStopScan
		}
		r, err := l.decoder.DecodeRecord(stored.Number, stored.Body)
		if err != nil {
			return err
		}
		s.finishSteps(min(int(l.time.UTC().Sub(start.UTC())/t.Step), timelineSteps-1))
		if CountEvents(r, s.count); isMilestone(r) {
			milestones = append(milestones[max(0, len(milestones)+1-timelineMilestones):], l.number)
		}
		return l.past.state.Apply(l.number, record.Time(stored.Time), r)
	})
	s.finishSteps(timelineSteps)
	t.Depths, t.Milestones = s.deepest(), []Event{}
	for _, n := range milestones {
		e := l.eventOf(n)
		e.Time = wallIn(state)(l.time)
		t.Milestones = append(t.Milestones, e)
	}
	return state, ignoreStopScan(err)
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

type sampler struct {
	*Timeline
	state  *index.State
	step   int
	depths map[record.Number]*Depth
}

func (s *sampler) finishSteps(until int) {
	if s.step >= until {
		return
	}
	for queues := s.state.Queues(); s.step < until; s.step++ {
		for _, q := range queues {
			c := q.Counts()
			s.Ready[s.step] += c.Ready
			s.Unacked[s.step] += c.Unacked
			if c.Ready+c.Unacked == 0 {
				continue
			}
			if s.depths[q.Number] == nil {
				s.depths[q.Number] = &Depth{q.Declared.VHost, q.Declared.Name, make([]uint64, timelineSteps)}
			}
			s.depths[q.Number].Messages[s.step] = c.Ready + c.Unacked
		}
	}
}

func (s *sampler) count(t Type, n int) {
	switch t {
	case Publish:
		s.Published[s.step] += uint64(n)
	case Deliver:
		s.Delivered[s.step] += uint64(n)
	case Ack:
		s.Acked[s.step] += uint64(n)
	case Requeue:
		s.Requeued[s.step] += uint64(n)
	}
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
