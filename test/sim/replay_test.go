package sim

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// replayTarget is the queue that replays send to, unless by the original exchange.
const replayTarget = "plain"

const copiesPerStep = 2

// The totals of the messages that replays have taken off their queues, and of those that were parked first.
const (
	editedMoves   = "moved with an edit"
	importedMoves = "moved with another broker's x-death"
	parkedMoves   = "moved while " + string(parkedEntry)
	poisonParked  = "parked at the delivery limit"
)

// replay acts as an operator's replay job: it advances a running one, or starts one.
func (w *world) replay() {
	// An operator chooses from the committed log, while none of it is being removed.
	mayChoose := w.task == nil && w.readLog()
	switch jobs := w.replays(); {
	case len(jobs) > 0:
		w.advanceReplay(&jobs[0])
	case mayChoose:
		w.step(w.startReplay)
	}
}

func (w *world) replays() (jobs []broker.Replay) {
	w.node.Peek(func(b *broker.Broker, _ *index.State) { jobs = b.Replays() })
	return jobs
}

func (w *world) advanceReplay(job *broker.Replay) {
	if !w.overlaysReadable(job.Number) {
		return
	}
	var edited *publish
	if job.Edited() {
		if edited = w.readEdit(job.Number); edited == nil {
			return
		}
	}
	w.step(func(b *broker.Broker) {
		defer func() { w.lastCopy = b.LastRecord() }()
		for _, next := range must(b.NextToReplay(job.Number, copiesPerStep)) {
			m := cmp.Or(edited, w.checker.messages[next.Message]).encode()
			m.IsCopy = true
			err := b.ReplayCopy(job.Number, next.Message, m, replayTarget)
			w.report.trace("replay %d copies record %d: %v", job.Number, next.Message, err)
			// A job that waits for room would hold up all others.
			if err != nil && (!errors.Is(err, broker.ErrFull) || w.chance(30)) {
				check(b.EndReplay(job.Number, err.Error(), record.Actor{}))
			}
			if err != nil {
				return
			}
		}
	})
}

// readEdit returns the copy that a job is to send, or nil if it cannot read its edit yet. No crash or retention may lose that.
func (w *world) readEdit(job record.Number) *publish {
	if uint64(job) > w.node.Log().End().Record {
		return nil
	}
	payload, err := w.node.Log().Payload(uint64(job))
	if _, flipped := w.checker.flipped[job]; err != nil {
		if !flipped || !errors.Is(err, wal.ErrDamaged) {
			w.failedWith("reading a replay's edit", err)
		}
		return nil
	}
	return w.checker.published(string(must(message.ReadEdit(payload)).Body))
}

func (w *world) startReplay(b *broker.Broker) {
	start := record.ReplayStart{
		Name: fmt.Sprint("replay-", w.rng.Uint32()), VHost: "/", Queue: replayTarget,
		Target: pick(w.rng, record.ToQueue, record.ToOriginalExchange, record.BackToSource),
	}
	source, parked := w.checker.named[pick(w.rng, w.queues...).name], false
	if start.Target == record.BackToSource {
		source = w.checker.named["letters"]
	}
	if q := w.checker.named["parking"]; q != nil && q.count(parkedEntry) > 0 {
		source, parked, start.Target = q, true, record.BackToSource
	}
	if source == nil || len(source.entries) == 0 {
		return
	}
	if start.Target != record.BackToSource && w.chance(60) {
		start.From = source.name
	}
	entries := source.entries[:min(len(source.entries), 5)]
	var edit []byte
	if w.chance(30) {
		entries = []*entry{pick(w.rng, entries...)}
		edit = (&message.Edit{Body: w.editCopy(entries[0].message).body, HasBody: true}).Encode(message.Salt{})
	}
	var items record.Items
	for _, e := range entries {
		it := record.Item{Message: e.number}
		if start.Target == record.BackToSource || start.From != "" {
			it.Queue, it.Position, it.Due = source.number, e.place, e.due
		}
		items = append(items, it)
	}
	start.Messages = uint64(len(items))
	job, err := b.StartReplay(start, edit)
	w.report.trace("replay %d of %d messages starts: %v", job, len(items), err)
	if err == nil {
		check(b.SelectForReplay(&record.ReplaySelect{Job: job, Items: items, Parked: parked}))
	}
}

// editCopy returns a message like p, whose body is its own id.
func (w *world) editCopy(p *publish) *publish {
	c := &publish{
		id: len(w.checker.publishes) + 1, method: p.method, properties: p.properties, ttl: p.ttl, delay: p.delay, duplicate: p.duplicate,
		imported: p.imported, editOf: p,
	}
	c.properties.CorrelationID = strconv.Itoa(c.id)
	c.body, w.checker.publishes = []byte(c.properties.CorrelationID), append(w.checker.publishes, c)
	return c
}
