package broker

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
)

// ErrFull means that a replay's next copy would be refused. It may be tried again later.
var ErrFull = errors.New("is full")

// Replay is a replay job that has not ended.
type Replay struct {
	Number record.Number
	record.ReplayStart
	// Left counts its pending messages, and Listed says that it may run.
	Left   uint64
	Listed bool
}

// Replays returns the jobs that have not ended, the oldest first.
func (b *Broker) Replays() []Replay { return ReplaysIn(b.state) }

// ReplaysIn is Replays for a state that no broker runs on.
func ReplaysIn(state *index.State) (all []Replay) {
	for _, j := range state.Jobs() {
		all = append(all, Replay{j.Number, *j.Started, j.Remaining(), j.ListComplete()})
	}
	return all
}

// KeepsTransient reports whether a queue's transient messages survive a restart.
func KeepsTransient(r *record.QueueDeclare) bool { return declaredKind(r) != classic }

// LastRecord returns the last record that the broker's state includes.
func (b *Broker) LastRecord() record.Number { return b.state.Record() }

// StartReplay begins a job. SelectForReplay then adds its messages. edit is an encoded message.Edit or nil, and the log keeps it
// for as long as the job runs.
func (b *Broker) StartReplay(r record.ReplayStart, edit []byte) (record.Number, error) {
	if (edit != nil || r.From != "") && b.awaitsUpgrade() {
		return 0, fmt.Errorf("a replay that edits messages, or takes them off a queue of your choice, %w until every node has been upgraded", ErrInvalid)
	}
	if r.Edit = (record.Hash{}); edit != nil {
		r.Edit = record.HashOf(edit, false)
	}
	if err := checkName("replay name", r.Name); err != nil {
		return 0, err
	}
	if slices.ContainsFunc(b.state.Jobs(), func(j *index.Job) bool { return j.Started.Name == r.Name }) {
		return 0, fmt.Errorf("a running replay named %q %w", r.Name, ErrExists)
	}
	if r.Messages == 0 {
		return 0, fmt.Errorf("a replay of no messages %w", ErrInvalid)
	}
	if r.Target != record.ToBroker {
		_, err := b.findVHost(r.VHost)
		if err == nil && r.Target == record.ToQueue {
			_, err = b.findQueue(r.VHost, r.Queue)
		}
		if err != nil {
			return 0, err
		}
	}
	return b.emitWithPayload(&r, edit), nil
}

func (b *Broker) findJob(n record.Number) (*index.Job, error) {
	if j := b.state.Job(n); j != nil {
		return j, nil
	}
	return nil, fmt.Errorf("replay %d has ended or %w", n, ErrNotFound)
}

// SelectForReplay adds at most record.MaxItems messages to a job's list.
func (b *Broker) SelectForReplay(r *record.ReplaySelect) error {
	job, items := r.Job, r.Items
	j, err := b.findJob(job)
	if err != nil {
		return err
	}
	if j.ListComplete() || len(items) > record.MaxItems || j.Remaining()+uint64(len(items)) > j.Started.Messages {
		return fmt.Errorf("a list longer than replay %d announced %w", job, ErrInvalid)
	}
	b.emit(r)
	return nil
}

// ToReplay is one of a job's pending messages.
type ToReplay struct {
	index.Selected
	// HeldIn names the queue that the job is to take it off, if it is still there as it was selected. Overlay is then its entry's.
	HeldIn  string
	Overlay record.Number
}

// NextToReplay returns the first of a job's pending messages.
func (b *Broker) NextToReplay(job record.Number, limit int) (next []ToReplay, err error) {
	j, err := b.findJob(job)
	if err != nil || !j.ListComplete() {
		return nil, err
	}
	for m := range j.Pending() {
		if len(next) == limit {
			break
		}
		next = append(next, ToReplay{Selected: m})
	}
	for i := range next {
		if e, ok := b.state.FindSelected(&next[i].Selected); ok {
			next[i].HeldIn, next[i].Overlay = b.state.Queue(next[i].Queue).Declared.Name, e.Overlay
		}
	}
	return next, nil
}

// ReplayCopy publishes m as the copy of a job's next message, which must be
// original. diedIn names the queue for a dead letter or a parked message to move back to.
//
// The copy, the job's progress and the original's removal from its queue are one command, so each happens exactly
// once. An error changes nothing.
func (b *Broker) ReplayCopy(job, original record.Number, m *message.Message, diedIn string) error {
	j, pending, err := b.nextOfJob(job, original)
	if err != nil {
		return err
	}
	moves := j.Started.Target == record.BackToSource || j.Started.From != ""
	held, isHeld := b.state.FindSelected(&pending)
	if moves && !isHeld {
		return b.PassInReplay(job, []record.Number{original}, record.NotReady)
	}
	p, err := b.replayPath(job, j.Started, m, diedIn, pending.Due)
	if err != nil {
		return err
	}
	// A copy waits for room: a past message must not push out a live one.
	p.noDrop = true
	// A direct reply is not sent again: it answered a request that is over.
	if p.addresses = p.addresses[:0]; p.unroutable() {
		return b.PassInReplay(job, []record.Number{original}, record.NoRoute)
	}
	// A dead letter has no expiration.
	if pending.Restores.Overlay != 0 {
		m.TTL = message.NoTTL
	}
	r := b.describePublish(0, m)
	if r.Job, r.CopyOf, r.Restores = job, original, pending.Restores; b.planRoute(&r.Route, p, m, r.Size) {
		i := slices.IndexFunc(r.Route.Targets, func(t record.Target) bool { return t.Outcome == record.Refused })
		return fmt.Errorf("queue %q %w", p.queues[i].name, ErrFull)
	}
	if moves {
		// Making room may have delivered it.
		if _, isHeld := b.state.FindSelected(&pending); !isHeld {
			return b.ReplayCopy(job, original, m, diedIn)
		}
		b.emit(&record.Remove{Reason: record.Replayed, Items: record.Items{held.Item(pending.Queue)}})
	}
	b.emitWithPayload(r, m.Payload)
	b.afterRoute(p)
	b.endIfDone(j)
	b.log.EndCommand()
	return nil
}

func (b *Broker) nextOfJob(job, message record.Number) (*index.Job, index.Selected, error) {
	j, err := b.findJob(job)
	if err != nil {
		return nil, index.Selected{}, err
	}
	for pending := range j.Pending() {
		if pending.Message == message && j.ListComplete() {
			return j, pending, nil
		}
		break
	}
	return nil, index.Selected{}, fmt.Errorf("message %d as the next of replay %d %w", message, job, ErrInvalid)
}

func (b *Broker) replayPath(began record.Number, job *record.ReplayStart, m *message.Message, diedIn string, due record.Time) (*path, error) {
	v := b.vhosts[job.VHost]
	// A later virtual host of the same name may be another tenant's.
	if v == nil || v.number > began {
		return nil, fmt.Errorf("the vhost %q that the replay began in %w", job.VHost, ErrNotFound)
	}
	if job.Exchange != "" {
		x := v.exchanges[job.Exchange]
		if x == nil || !x.delays {
			return nil, fmt.Errorf("a delayed-message exchange %q in vhost %q %w", job.Exchange, v.name, ErrNotFound)
		}
		return &path{stops: []stop{{record.ExchangeOutcome{Exchange: x.number, Outcome: record.Delayed, Due: due}, x}}}, nil
	}
	name := job.Queue
	switch job.Target {
	case record.ToOriginalExchange:
		if x := v.exchanges[m.Exchange]; x != nil {
			return b.findPath(x, m), nil
		}
		return nil, fmt.Errorf("exchange %q in vhost %q %w", m.Exchange, v.name, ErrNotFound)
	case record.BackToSource:
		name = diedIn
	}
	q, err := b.findQueue(v.name, name)
	return &path{queues: []*queue{q}}, err
}

// PassInReplay removes a job's next messages from its list without publishing a copy here. skipped says why, or is 0 if
// the other broker has confirmed them.
func (b *Broker) PassInReplay(job record.Number, messages []record.Number, skipped record.Reason) error {
	next, err := b.NextToReplay(job, min(len(messages), record.MaxItems))
	if err != nil {
		return err
	}
	if len(next) == 0 || !slices.EqualFunc(next, messages, func(e ToReplay, n record.Number) bool { return e.Message == n }) {
		return fmt.Errorf("this list as the next messages of replay %d %w", job, ErrInvalid)
	}
	r := &record.ReplayAdvance{Job: job, Skipped: skipped}
	for _, n := range messages {
		r.Items = append(r.Items, record.Item{Message: n})
	}
	b.emit(r)
	b.endIfDone(b.state.Job(job))
	return nil
}

func (b *Broker) endIfDone(j *index.Job) {
	if j.Remaining() == 0 {
		b.emit(&record.ReplayEnd{End: record.End{Of: j.Number, Reason: record.Finished}})
	}
}

// EndReplay ends a job early: as cancelled if failure is empty.
func (b *Broker) EndReplay(job record.Number, failure string, by record.Actor) error {
	j, err := b.findJob(job)
	if err != nil {
		return err
	}
	r := &record.ReplayEnd{End: record.End{Of: job, Reason: record.Requested, By: by}, Left: j.Started.Messages, Text: failure}
	if failure != "" {
		r.Reason = record.Failed
	}
	if j.ListComplete() {
		r.Left = j.Remaining()
	}
	b.emit(r)
	return nil
}

// endUnlistedReplays ends the jobs whose lists the last run did not complete.
func (b *Broker) endUnlistedReplays() {
	for _, j := range b.state.Jobs() {
		if !j.ListComplete() {
			_ = b.EndReplay(j.Number, "the broker stopped before its messages were listed; none was sent", record.Actor{})
		}
	}
}
