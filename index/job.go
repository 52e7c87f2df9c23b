package index

import (
	"fmt"
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// Job is the state of a running replay, which republishes a list of past messages.
type Job struct {
	Number  record.Number
	Started *record.ReplayStart
	// pending has the messages yet to be sent, by their position in the list, from 1.
	pending *set
}

// Job returns the replay that record n started, or nil once it has ended.
func (s *State) Job(n record.Number) *Job { return s.jobs[n] }

// Jobs returns the replays that have not ended, the oldest first.
func (s *State) Jobs() []*Job { return inOrder(s.jobs) }

// Pending returns the messages yet to be sent, in order. The sequence is valid
// until the next record is applied.
func (j *Job) Pending() iter.Seq[Selected] {
	return func(yield func(Selected) bool) {
		for e := range j.pending.entries(key{}) {
			m := Selected{Message: e.Message, Queue: e.Queue, Position: e.Position, Due: e.Due, Parked: e.Reason == parkedMark}
			if e.Queue == 0 {
				m.Restores = record.Restoration{Entered: e.Position.EnqueuedBy(), Overlay: e.Overlay, Delayed: e.Delayed}
			}
			if !yield(m) {
				return
			}
		}
	}
}

// Selected is a message on a job's list. The other fields are set if the job takes it off a queue, and say where it was when it was
// selected.
type Selected struct {
	Message, Queue record.Number
	Position       record.Position
	Due            record.Time
	Parked         bool
	// Restores is set in an undo. Due is then the end of the copy's delay, if an exchange is to hold it.
	Restores record.Restoration
}

// parkedMark is the Reason of a pending row whose message was parked.
const parkedMark = record.DeliveryLimit

// FindSelected returns the entry that a job is to take off its queue. One that was parked must still be parked, and any other must be
// Ready or wait for the same retry, because that has decided where its copy goes.
func (s *State) FindSelected(m *Selected) (Entry, bool) {
	q, position := s.queues[m.Queue], key{a: uint64(m.Position)}
	if q == nil {
		return Entry{}, false
	}
	if m.Parked {
		return q.parked.lookUp(position)
	}
	for _, sets := range [...]*queueSets{&q.persistent, &q.transient} {
		if e, ok := sets.ready.lookUp(position); ok {
			return e, !e.Stream
		}
		if e, ok := sets.waiting.lookUp(key{uint64(m.Due), position.a}); ok {
			return e, true
		}
	}
	return Entry{}, false
}

// Remaining returns how many messages are pending.
func (j *Job) Remaining() uint64 { return j.pending.count }

// ListComplete reports whether all of the job's messages have been selected, and some are still pending.
// The last message of the list is both added and removed last.
func (j *Job) ListComplete() bool { return j.pending.has(key{a: j.Started.Messages}) }

func (s *State) selectForJob(r *record.ReplaySelect) error {
	j := s.jobs[r.Job]
	if j == nil || j.ListComplete() || j.pending.count+uint64(len(r.Items)) > j.Started.Messages {
		return fmt.Errorf("replay %d has no room for these messages", r.Job)
	}
	if len(r.Restores) > 0 && len(r.Restores) != len(r.Items) {
		return fmt.Errorf("it restores %d entries with %d messages", len(r.Restores), len(r.Items))
	}
	for i, it := range r.Items {
		e := Entry{Message: it.Message, Queue: it.Queue, Position: it.Position, Due: it.Due}
		if len(r.Restores) > 0 {
			// The row refers to the overlay, so retention and erasure leave it alone.
			was := r.Restores[i]
			e.Position, e.Overlay, e.Delayed = record.PositionOf(0, was.Entered), was.Overlay, was.Delayed
		}
		if r.Parked {
			e.Reason = parkedMark
		}
		row := e.row(key{a: j.pending.count + 1})
		j.pending.insert(&row)
	}
	return nil
}

// advanceJob removes the first message from a job's list. The Publish record of the copy does this itself, so no crash can
// separate the two.
func (s *State) advanceJob(job, message record.Number) error {
	if j := s.jobs[job]; j != nil && j.ListComplete() {
		if e, _ := j.pending.takeFirst(); e.Message == message {
			return nil
		}
	}
	return fmt.Errorf("message %d is not the next of replay %d", message, job)
}
