package series

import (
	"context"
	"errors"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// The elements of [Counts].
const (
	// Published counts a queue's copies of the messages that were published to it, and a virtual host's messages, routed or not.
	Published = iota
	// Enqueued counts all that enter a queue: dead letters and delayed messages too.
	Enqueued
	Delivered
	Redelivered
	// Acked includes automatic acks.
	Acked
	Requeued
	DeadLettered
	// Dropped counts those that leave a queue in any way but an ack or dead-lettering.
	Dropped
	numCounts
)

// The elements of [Depth], which are as in [index.Counts].
const (
	Ready = iota
	Unacked
	Waiting
	Parked
	pendingDeadLetters
	numDepths
)

// Counts are the events of one step.
type Counts [numCounts]uint64

// Depth is how many messages a queue has in each state.
type Depth [numDepths]uint64

// A Subject is a queue or a virtual host. A virtual host has no depth, and counts only its publishes and its direct replies.
type Subject struct {
	// Number is the record that declared or added it. Subject 0 stands for the virtual hosts that the log no longer names.
	Number record.Number
	// Queue is empty for a virtual host.
	VHost, Queue string
	Counts       Counts
	// Depth is that at the end of the step, and Previous that at its start.
	Depth, Previous Depth

	// Gone means that it has ended in this step. A deleted queue remains until it is empty.
	Gone bool

	// isNew and isChanged refer to the time since the last reset.
	deleted, isNew, isChanged bool
}

// A tally follows the log with counters, where the index has a row for each message. A few rare records do not say which state
// their messages were in. The tally is then unsure of its depths, until resolve takes them from the real state.
type tally struct {
	log     *wal.Reader
	stateAt StateFunc
	decoder record.Decoder

	last     record.Number
	time     record.Time
	subjects map[record.Number]*Subject
	vhosts   map[string]*Subject
	// changed has the subjects that changed since the last reset.
	changed []*Subject
	// inGap is as [index.State.Gap]. In a gap no record can be trusted to move what it says.
	inGap, unsure bool
	// moves measures the work done.
	moves int

	// These save look-ups. channels has the virtual hosts of some channels.
	recentQueue, recentVHost *Subject
	channels                 map[record.Number]string
}

const maxCachedChannels = 4096

func newTally(log *wal.Reader, stateAt StateFunc) *tally {
	return &tally{
		log: log, stateAt: stateAt,
		subjects: map[record.Number]*Subject{0: {}}, vhosts: map[string]*Subject{}, channels: map[record.Number]string{},
	}
}

func (t *tally) touch(s *Subject) *Subject {
	if !s.isChanged {
		s.isChanged, t.changed = true, append(t.changed, s)
	}
	return s
}

// reset begins a new step or slice.
func (t *tally) reset() {
	for _, s := range t.changed {
		s.Counts, s.Previous, s.isNew, s.isChanged = Counts{}, s.Depth, false, false
	}
	clear(t.changed)
	t.changed = t.changed[:0]
}

func (t *tally) create(n record.Number, vhost, queue string) *Subject {
	s := &Subject{Number: n, VHost: vhost, Queue: queue, isNew: true}
	if t.subjects[n] = s; queue == "" {
		t.vhosts[vhost], t.recentVHost = s, nil
	}
	return t.touch(s)
}

func (t *tally) remove(s *Subject) {
	if delete(t.subjects, s.Number); t.vhosts[s.VHost] == s {
		delete(t.vhosts, s.VHost)
	}
	t.touch(s).Gone, s.Depth, t.recentQueue, t.recentVHost = true, Depth{}, nil, nil
}

func (t *tally) removeIfDrained(q *Subject) {
	if q.deleted && !t.unsure && q.Depth == (Depth{}) {
		t.remove(q)
	}
}

// queue returns a queue that is about to change, or nil if n is none.
func (t *tally) queue(n record.Number) *Subject {
	t.moves++
	q := t.recentQueue
	if q == nil || q.Number != n {
		if q = t.subjects[n]; q == nil || q.Queue == "" {
			return nil
		}
		t.recentQueue = q
	}
	// Whether a deleted queue is still here would depend on when the tally was last resolved.
	if q.deleted && t.inGap {
		return nil
	}
	return t.touch(q)
}

// vhost returns a virtual host that is about to change.
func (t *tally) vhost(name string) *Subject {
	if t.recentVHost == nil || t.recentVHost.VHost != name {
		if t.recentVHost = t.vhosts[name]; t.recentVHost == nil {
			t.recentVHost = t.subjects[0]
		}
	}
	return t.touch(t.recentVHost)
}

// vhostOf is vhost for the records that name no queue. It takes a channel or a replay.
func (t *tally) vhostOf(client record.Number) (*Subject, error) {
	name, known := t.channels[client]
	for n := client; !known && n != 0; {
		r, _, err := lookup.Read(t.log, new(record.Decoder), n)
		if err != nil && !errors.Is(err, wal.ErrNotKept) {
			return nil, err
		}
		from := n
		switch n = 0; r := r.(type) {
		case *record.ChannelOpen:
			n = min(r.Connection, from-1)
		case *record.ConnectionOpen:
			name = r.VHost
		case *record.ReplayStart:
			name = r.VHost
		}
	}
	if !known {
		if len(t.channels) == maxCachedChannels {
			clear(t.channels)
		}
		t.channels[client] = name
	}
	return t.vhost(name), nil
}

// resolve makes the depths exact.
func (t *tally) resolve(ctx context.Context) error {
	if !t.unsure {
		return nil
	}
	return t.load(ctx, t.last)
}

// load takes the subjects and their depths from the state after record n.
func (t *tally) load(ctx context.Context, n record.Number) error {
	state, err := t.stateAt(ctx, n)
	if err != nil {
		return err
	}
	t.last, t.time, t.inGap, t.unsure = n, state.Time(), state.Gap() != 0, false
	for number, s := range t.subjects {
		if number != 0 && state.Definition(number) == nil {
			t.remove(s)
		}
	}
	for _, d := range index.DefinitionsOf[*record.VHostAdd](state) {
		if t.subjects[d.Number] == nil {
			t.create(d.Number, d.Record.(*record.VHostAdd).Name, "")
		}
	}
	for _, q := range state.Queues() {
		s, c := t.subjects[q.Number], q.Counts()
		if s == nil {
			s = t.create(q.Number, q.Declared.VHost, q.Declared.Name)
		}
		depth := Depth{Ready: c.Ready, Unacked: c.Unacked, Waiting: c.Waiting, Parked: c.Parked, pendingDeadLetters: c.PendingDeadLetters}
		if deleted := q.Deleted != 0; depth != s.Depth || deleted != s.deleted {
			t.touch(s).Depth, s.deleted = depth, deleted
		}
	}
	return nil
}
