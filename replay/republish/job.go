package republish

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// The states of a job.
const (
	Running   = "running"
	Finished  = "finished"
	Cancelled = "cancelled"
	Failed    = "failed"
)

// progressInterval is the interval between the progress reports of [Runner.Await].
const progressInterval = 250 * time.Millisecond

// Job is the status of a replay.
type Job struct {
	// Job is the number of the record that started it.
	Job       uint64    `json:"job"`
	Name      string    `json:"name"`
	State     string    `json:"state"`
	VHost     string    `json:"vhost"`
	Target    string    `json:"target"`
	Selection string    `json:"selection"`
	Edited    bool      `json:"edited,omitempty"`
	Rate      uint64    `json:"rate,omitempty"`
	Operator  string    `json:"operator,omitempty"`
	Started   time.Time `json:"started,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`

	// Each selected message is sent, skipped for a reason, or left.
	Selected uint64            `json:"selected"`
	Sent     uint64            `json:"sent"`
	Skipped  map[string]uint64 `json:"skipped,omitempty"`
	Left     uint64            `json:"left"`
	// Text says why the job failed, or what a running job waits for.
	Text string `json:"text,omitempty"`
	// Outcomes is set by [Runner.AddOutcomes], unless the copies went to another broker or history no longer has all of their events.
	Outcomes *Outcomes `json:"outcomes,omitempty"`
}

// Jobs returns the running replays and those that are still in history, the oldest first.
func (r *Runner) Jobs(ctx context.Context) ([]Job, error) {
	l := newJobTracker(0)
	if err := r.update(ctx, l); err != nil {
		return nil, err
	}
	return l.all(), nil
}

// JobsIn is [Runner.Jobs] for the last state of a stopped broker.
func JobsIn(ctx context.Context, state *index.State, lookups *lookup.Index) ([]Job, error) {
	l := newJobTracker(0)
	l.periods = state.ClockPeriods()
	if err := l.update(ctx, lookups, broker.ReplaysIn(state), state.Record()); err != nil {
		return nil, err
	}
	return l.all(), nil
}

// Await returns a job once it has ended, in whatever way. Until then it reports the job's status to progress, which may be nil.
func (r *Runner) Await(ctx context.Context, job uint64, progress func(Job)) (Job, error) {
	n, l := record.Number(job), newJobTracker(record.Number(job))
	for {
		// A job has no worker while it is being listed.
		w := r.worker(n)
		if err := r.update(ctx, l); err != nil {
			return Job{}, err
		}
		if l.jobs[n] == nil {
			return Job{}, fmt.Errorf("replay %d %w; spoor replay list shows the replays", job, broker.ErrNotFound)
		}
		j := l.job(n)
		if j.State != Running && w == nil {
			return j, nil
		}
		if j.State == Running && progress != nil {
			progress(j)
		}
		var done <-chan struct{}
		if w != nil {
			done = w.done
		}
		select {
		case <-done:
		case <-time.After(progressInterval):
		case <-ctx.Done():
			return j, ctx.Err()
		}
	}
}

// jobTracker is the status of jobs, as far as the log has been read.
type jobTracker struct {
	jobs    map[record.Number]*Job
	next    record.Number
	periods record.ClockPeriods
	// searched has the jobs whose search expressions have yet to be read into their Selection.
	searched map[record.Number]record.ReplayStart
}

func newJobTracker(from record.Number) *jobTracker {
	return &jobTracker{jobs: map[record.Number]*Job{}, next: from, searched: map[record.Number]record.ReplayStart{}}
}

// update reads the log and the running jobs as of one record, so that the counts add up.
func (r *Runner) update(ctx context.Context, l *jobTracker) error {
	var running []broker.Replay
	var now record.Number
	err := r.engine.Do(ctx, func(b *broker.Broker) error {
		running, now = b.Replays(), b.LastRecord()
		return nil
	})
	if err != nil {
		return err
	}
	for _, j := range running {
		if w := r.worker(j.Number); w != nil {
			l.open(j.Number, &j.ReplayStart).Text = w.waitingFor()
		}
	}
	r.engine.PeekState(func(state *index.State) { l.periods = state.ClockPeriods() })
	return l.update(ctx, r.lookups, running, now)
}

func (l *jobTracker) update(ctx context.Context, lookups *lookup.Index, running []broker.Replay, now record.Number) error {
	for _, j := range running {
		if job := l.open(j.Number, &j.ReplayStart); j.Listed {
			job.Left = j.Left
		}
	}
	err := lookups.Scan(ctx, lookup.Query{From: l.next, To: now, Replays: true}, l.read)
	l.next = now + 1
	for n, start := range l.searched {
		if err == nil {
			l.jobs[n].Selection, err = lookups.Selection(&start)
		}
	}
	clear(l.searched)
	return err
}

func (l *jobTracker) open(n record.Number, r *record.ReplayStart) *Job {
	if l.jobs[n] == nil {
		if r.Search != 0 {
			l.searched[n] = *r
		}
		l.jobs[n] = &Job{
			Job: uint64(n), Name: r.Name, State: Running, VHost: r.VHost, Target: describeTarget(r), Selection: r.Selection, Rate: r.Rate,
			Edited: r.Edited(), Operator: r.By.Operator, Selected: r.Messages, Left: r.Messages, Skipped: map[string]uint64{},
		}
	}
	return l.jobs[n]
}

func (l *jobTracker) read(stored wal.Record, r record.Record) error {
	switch r := r.(type) {
	case *record.ReplayStart:
		l.open(record.Number(stored.Number), r).Started = l.periods.Wall(record.Time(stored.Time))
	case *record.ReplayAdvance:
		if j := l.jobs[r.Job]; j != nil {
			j.Skipped[r.Skipped.String()] += uint64(len(r.Items))
		}
	case *record.ReplayEnd:
		if j := l.jobs[r.Of]; j != nil {
			j.State = cmp.Or(map[record.Reason]string{record.Finished: Finished, record.Requested: Cancelled}[r.Reason], Failed)
			j.Left, j.Text, j.Ended = r.Left, r.Text, l.periods.Wall(record.Time(stored.Time))
		}
	}
	return nil
}

func (l *jobTracker) all() []Job {
	all := []Job{}
	for _, n := range slices.Sorted(maps.Keys(l.jobs)) {
		all = append(all, l.job(n))
	}
	return all
}

func (l *jobTracker) job(n record.Number) Job {
	j := *l.jobs[n]
	j.Skipped, j.Sent = maps.Clone(j.Skipped), j.Selected-j.Left
	for _, skipped := range j.Skipped {
		j.Sent -= skipped
	}
	return j
}
