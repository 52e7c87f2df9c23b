package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// An operator undoes purges and discards, and runs an undo again if a crash or a cancellation has left some of it undone. Each
// entry must come back once, where it was removed from, and a dead letter with its overlay.

// The totals of the entries that undos have put back.
const (
	restoredPurged    = "restored after a purge"
	restoredDiscarded = "restored after a discard"
	restoredLetters   = "restored as dead letters"
	restoredDelayed   = "restored to an exchange"
	restoredAfterStop = "restored by an undo that outlived its broker"
)

// A removal is what a purge, or a step of a discard, has taken from a queue or an exchange.
type removal struct {
	// total counts its entries as they come back.
	total           string
	queue, exchange string
	entries         []*removedEntry
}

type removedEntry struct {
	entry
	from *removal
	// restoredBy is the record of its copy, or 0.
	restoredBy record.Number
}

func (e *removedEntry) restoration() record.Restoration {
	if e.from.exchange != "" {
		return record.Restoration{Entered: e.number}
	}
	return record.Restoration{Entered: e.place.EnqueuedBy(), Overlay: e.overlay}
}

// removals is what the checker knows of undos.
type removals struct {
	// undoable has the removals since retention last removed anything.
	undoable []*removal
	// undos has the entries that operators have asked for, by the name of the job.
	undos map[string][]*removedEntry
	// started is the latest start of a broker, or of a leader.
	started record.Number
}

func (l *model) noteRemoval(r *removal, entries []*entry) {
	for _, e := range entries {
		if e.status != unacked && e.status != pendingDeadLetter {
			r.entries = append(r.entries, &removedEntry{entry: *e, from: r})
		}
	}
	slices.SortFunc(r.entries, func(a, b *removedEntry) int { return cmp.Compare(a.restoration().Entered, b.restoration().Entered) })
	l.undoable = append(l.undoable, r)
}

// restorable returns the entries that are still missing, and whose payloads no erasure or flip has touched.
func (l *model) restorable(r *removal) []*removedEntry {
	return slices.DeleteFunc(slices.Clone(r.entries), func(e *removedEntry) bool {
		return e.restoredBy != 0 || e.message.mayBeErased() || l.mayBeDamaged(&e.entry)
	})
}

// undo starts an undo, or advances the replay that is running.
func (w *world) undo() {
	if w.task != nil || w.lockstep || !w.serving() || !w.readLog() {
		return
	}
	// What is still missing is known only once all copies are committed.
	if len(w.replays()) == 0 && w.checker.record >= min(w.lastCopy, w.lastRecord()) {
		w.startUndo()
	}
	if jobs := w.replays(); len(jobs) > 0 && w.serving() && w.chance(70) {
		w.advanceReplay(&jobs[0])
	}
}

func (w *world) startUndo() {
	var choices, withLetters [][]*removedEntry
	for _, r := range w.checker.undoable {
		if entries := w.checker.restorable(r); len(entries) > 0 {
			if choices = append(choices, entries); slices.ContainsFunc(entries, func(e *removedEntry) bool { return e.overlay != 0 }) {
				withLetters = append(withLetters, entries)
			}
		}
	}
	if len(withLetters) > 0 {
		choices = withLetters
	} else if len(choices) == 0 {
		return
	}
	entries := pick(w.rng, choices...)
	entries = entries[:min(len(entries), 8)]
	from := entries[0].from
	start := record.ReplayStart{
		Name: fmt.Sprint("undo-", len(w.checker.undos)+1), VHost: "/", Target: record.ToQueue, Queue: from.queue, Exchange: from.exchange,
		Messages: uint64(len(entries)),
	}
	list := &record.ReplaySelect{}
	for _, e := range entries {
		it := record.Item{Message: e.number}
		if from.exchange != "" {
			start.Target, it.Due = record.ToOriginalExchange, e.deadline
		}
		list.Items, list.Restores = append(list.Items, it), append(list.Restores, e.restoration())
	}
	w.checker.undos[start.Name] = entries
	w.step(func(b *broker.Broker) {
		job, err := b.StartReplay(start, nil)
		w.report.trace("replay %d, an undo of %d messages, starts: %v", job, len(entries), err)
		if list.Job = job; err == nil {
			check(b.SelectForReplay(list))
		}
	})
}

// overlaysReadable reads the overlays that a job's next copies get, which retention and erasure must keep for it. It cancels the
// job if one is damaged.
func (w *world) overlaysReadable(job record.Number) bool {
	var next []broker.ToReplay
	w.node.Peek(func(b *broker.Broker, _ *index.State) { next = must(b.NextToReplay(job, copiesPerStep)) })
	for _, m := range next {
		if m.Restores.Overlay == 0 {
			continue
		}
		if _, err := w.node.Log().Payload(uint64(m.Restores.Overlay)); err != nil {
			// A salvage erases a damaged payload.
			if _, flipped := w.checker.flipped[m.Restores.Overlay]; !flipped || !errors.Is(err, wal.ErrDamaged) && !errors.Is(err, wal.ErrErased) {
				w.failedWith("reading an undo's overlay", err)
			}
			w.step(func(b *broker.Broker) { check(b.EndReplay(job, "", record.Actor{})) })
			return false
		}
	}
	return true
}

// readUndo follows what limits an undo, and requires that one ends as finished only with all of its entries back.
func (l *model) readUndo(r record.Record) {
	switch r := r.(type) {
	case *record.Start:
		l.started = l.record
	case *record.Shorten:
		l.undoable = nil
	case *record.ReplayEnd:
		for _, e := range l.undos[l.jobs[r.Of].Name] {
			l.require(r.Reason != record.Finished || e.restoredBy != 0, 1, "an undo has finished without %v", e.message)
		}
	}
}

// restore returns the entry that a copy puts back, or nil if its job is no undo. The copy is still on the job's list.
func (l *model) restore(r *record.Publish) *removedEntry {
	job := l.jobs[r.Job]
	entries := l.undos[job.Name]
	if entries == nil {
		l.require(r.Restores == record.Restoration{}, 4, "a replay that is no undo restores %+v", r.Restores)
		return nil
	}
	e := entries[len(entries)-len(job.pending)]
	l.require(e.restoredBy == 0, 4, "%v comes back twice: record %d has restored it", e.message, e.restoredBy)
	l.require(r.Restores == e.restoration(), 4, "%v comes back as %+v, and was %+v", e.message, r.Restores, e.restoration())
	if e.from.exchange != "" {
		stops := r.Route.Exchanges
		l.require(len(stops) == 1 && l.exchanges[stops[0].Exchange].name == e.from.exchange && stops[0].Outcome == record.Delayed && stops[0].Due == e.deadline,
			4, "%v does not wait in %s as before", e.message, e.from.exchange)
		l.totals[restoredDelayed]++
	} else {
		l.require(len(r.Route.Targets) == 1 && r.Route.Targets[0].Outcome == record.Accepted, 1, "%s does not take %v back", e.from.queue, e.message)
	}
	e.restoredBy = l.record
	if l.totals[e.from.total]++; e.overlay != 0 {
		l.totals[restoredLetters]++
	}
	if r.Job < l.started {
		l.totals[restoredAfterStop]++
	}
	return e
}

// enterRestored puts an undo's copy where its original was. A dead letter does not expire again.
func (l *model) enterRestored(e *removedEntry, route *record.Route) {
	if e.from.exchange != "" {
		l.checkRoute(e.message, route, nil)
		l.exchanges[route.Exchanges[0].Exchange].delayed[l.record] = e.deadline
		return
	}
	l.checkRoute(e.message, route, l.expected("", e.from.queue))
	ttl := e.message.ttl
	if e.overlay != 0 {
		ttl = 0
	}
	l.enter(l.record, route, ttl)
	for _, back := range l.named[e.from.queue].entries {
		if back.number == l.record {
			back.overlay = e.overlay
		}
	}
}
