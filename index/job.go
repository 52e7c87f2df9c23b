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
func (j *Job) Pending() iter.Seq[Entry] { return j.pending.entries(key{}) }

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
	for _, it := range r.Items {
		e := Entry{Message: it.Message, Queue: it.Queue, Position: it.Position}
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
