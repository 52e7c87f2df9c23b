package sim

import (
	"fmt"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// An operator acts among the clients. Each action has an operator's name of its own, by which the checker finds its records. A
// crash must keep all of them or none, and all once the operator has been told that the action is done.

// The totals of what operators have done.
const (
	discardedEntries = "left by discard"
	pauses           = "queues paused"
	usersDeleted     = "users deleted"
	policiesSet      = "policies set"
	connectionsEnded = "connections closed by an operator"
	lostActions      = "actions lost whole in a crash"
)

type action struct {
	name, what string
	// parts is how many records it takes or, for a discard, how many entries. kept is how many the checker has found in the log.
	parts, kept int
	// told means that the broker has reported it as done.
	told bool
	// chosen has the entries that a discard has dealt with, in the queue or exchange from.
	chosen []index.Entry
	from   record.Number
}

func (a *action) String() string { return a.name + " (" + a.what + ")" }

// operate begins an operator's action, which ends once it is committed.
func (w *world) operate() {
	if w.task != nil || w.lockstep || !w.serving() {
		return
	}
	queue := pick(w.rng, w.queues...).name
	switch n := w.rng.IntN(20); {
	case n < 9 || w.plant == splitDiscard:
		w.discard()
	case n < 11:
		w.perform("a pause", 1, func(b *broker.Broker, by record.Actor) (bool, error) { return b.PauseQueue("/", queue, "", by) })
	case n < 14:
		w.perform("a resume", 1, func(b *broker.Broker, by record.Actor) (bool, error) {
			return b.ResumeQueue("/", w.checker.somePaused(queue), by)
		})
	case n < 16:
		w.changeUser()
	case n < 18:
		w.changePolicy()
	case len(w.connections) > 0:
		w.closeConnection(pick(w.rng, w.connections...))
	}
}

// perform runs change as the broker runs a request of the HTTP API. change reports whether it has changed anything.
func (w *world) perform(what string, parts int, change func(*broker.Broker, record.Actor) (bool, error)) {
	w.performAction(w.checker.newAction(what, parts), change)
}

func (w *world) performAction(a *action, change func(*broker.Broker, record.Actor) (bool, error)) {
	n, ctx := w.node, w.working
	w.begin(a.what, func() error {
		err := n.Do(ctx, func(b *broker.Broker) error {
			changed, refusal := change(b, record.Actor{Operator: a.name})
			if w.report.trace("%v: changed=%v, %v", a, changed, refusal); !changed || refusal != nil {
				a.parts = 0
			}
			return nil
		})
		a.told = err == nil
		return err
	})
}

// discard chooses entries, or takes the next step with those that it chose earlier, and that may have moved since.
func (w *world) discard() {
	if len(w.discarding.Pending) == 0 {
		if w.chooseToDiscard(); w.chance(40) {
			return
		}
	}
	w.discardChosen()
}

// beginLastAction leaves a discard or an undo's copies on their way to an idle disk, for a crash to interrupt.
func (w *world) beginLastAction() {
	if w.drain(); w.task != nil || !w.serving() {
		return
	}
	if w.chance(40) {
		w.undo()
		return
	}
	w.chooseToDiscard()
	w.discardChosen()
}

func (w *world) discardChosen() {
	d, a := &w.discarding, w.checker.newAction("a discard", 0)
	a.from = d.From
	step := func(b *broker.Broker, by record.Actor) (bool, error) {
		before := *d
		d.By = by
		err := b.Discard(d)
		a.parts += int(d.Discarded - before.Discarded)
		if a.chosen = append(a.chosen, before.Pending[:len(before.Pending)-len(d.Pending)]...); err != nil {
			d.Pending = nil
		}
		return true, err
	}
	if all := d.Pending; w.plant == splitDiscard && len(all) > 1 {
		// The operator asks for one step, and the broker is made to take two blocks for it.
		d.Pending = all[:1]
		w.step(func(b *broker.Broker) { _, _ = step(b, record.Actor{Operator: a.name}) })
		w.drain()
		d.Pending = all[1:]
	}
	w.performAction(a, step)
}

// chooseToDiscard chooses among committed entries, as a query does, so that the choice means the same after a crash. It includes
// Unacked ones, which the broker must leave.
func (w *world) chooseToDiscard() {
	committed := record.Number(w.node.Log().End().Record)
	var candidates []broker.Discarding
	add := func(from record.Number, parts ...func(func(index.Entry) bool)) {
		d := broker.Discarding{From: from}
		for _, part := range parts {
			for e := range part {
				if !e.Stream && e.Position.EnqueuedBy() <= committed && len(d.Pending) < 8 && w.chance(60) {
					d.Pending = append(d.Pending, e)
				}
			}
		}
		if len(d.Pending) > 0 {
			candidates = append(candidates, d)
		}
	}
	w.node.Peek(func(_ *broker.Broker, state *index.State) {
		check(index.Guard(func() {
			for _, q := range state.Queues() {
				add(q.Number, q.Parked(0), q.Damaged(0), q.Waiting(), state.UnackedFrom(q), q.Ready(0))
			}
			for _, d := range index.DefinitionsOf[*record.ExchangeDeclare](state) {
				add(d.Number, state.Exchange(d.Number).Damaged(0), state.Exchange(d.Number).Delayed())
			}
		}))
	})
	if len(candidates) > 0 {
		w.discarding = pick(w.rng, candidates...)
	}
}

// changeUser adds a user with a grant and a limit, or deletes all three.
func (w *world) changeUser() {
	const name = "ann"
	w.perform("a change of a user", 3, func(b *broker.Broker, by record.Actor) (bool, error) {
		if b.Credential(name) != 0 {
			return true, b.DeleteUser(name, by)
		}
		grant := record.FullGrant(name, "/")
		grant.By = by
		check(b.AddUser(name, nil, []byte("none"), by))
		check(b.GrantAll(grant))
		return true, b.SetParameter(record.Parameter{Component: broker.UserLimits, Name: name, Value: `{"max-channels":9}`, By: by})
	})
}

// changePolicy sets or clears a policy that applies to most queues, with a limit that none reaches.
func (w *world) changePolicy() {
	key, clears := broker.ParameterKey{Component: broker.Policy, VHost: "/", Name: "roomy"}, w.chance(30)
	value := fmt.Sprintf(`{"pattern":".","apply-to":"queues","priority":0,"definition":{"max-length-bytes":%d}}`, 1<<30+len(w.checker.actions))
	w.perform("a change of a policy", 1, func(b *broker.Broker, by record.Actor) (bool, error) {
		if clears {
			return true, b.ClearParameter(key, by)
		}
		return true, b.SetParameter(record.Parameter{Component: key.Component, VHost: key.VHost, Name: key.Name, Value: value, By: by})
	})
}

func (w *world) closeConnection(c *connection) {
	w.perform("the closing of a connection", 1, func(b *broker.Broker, by record.Actor) (bool, error) {
		for _, info := range broker.Sorted(b.Scan(nil).Connections("/")) {
			if info.Name == c.name {
				return true, b.Disconnect(info.Number, "an operator has closed it", by)
			}
		}
		return false, nil
	})
}

// releaseAll resumes each queue, and returns its parked messages.
func (w *world) releaseAll() {
	a := w.checker.newAction("a release of all queues", 0)
	w.step(func(b *broker.Broker) {
		for _, k := range w.queues {
			if resumed, _ := b.ResumeQueue("/", k.name, record.Actor{Operator: a.name}); resumed {
				a.parts++
			}
			_ = b.Unpark(&broker.Unparking{VHost: "/", Queue: k.name})
		}
	})
}

// operators is what the checker knows of operators' actions.
type operators struct {
	actions map[string]*action
	// unaudited has the actions since the last audit.
	unaudited []*action
}

func (o *operators) newAction(what string, parts int) *action {
	a := &action{name: fmt.Sprint("operator", len(o.actions)+1), what: what, parts: parts}
	o.actions[a.name], o.unaudited = a, append(o.unaudited, a)
	return a
}

// somePaused returns the name of a paused queue, or else other.
func (l *model) somePaused(other string) string {
	for _, k := range kinds {
		if q := l.named[k.name]; q != nil && q.paused != 0 {
			return k.name
		}
	}
	return other
}

// readAction applies the records of operators, and counts them for their actions.
func (j *checker) readAction(r record.Record) {
	var by record.Actor
	if end := record.EndOf(r); end != nil {
		by = end.By
	}
	switch r := r.(type) {
	case *record.Discard:
		if r.Reason == record.Requested {
			j.readDiscard(r)
		}
		return
	case *record.QueuePause:
		j.require(j.actions[r.By.Operator] != nil, 1, "nobody asked to pause a queue")
		by, j.queues[r.Queue].paused, j.pauses[j.record] = r.By, j.record, j.queues[r.Queue]
		j.totals[pauses]++
	case *record.QueueResume:
		q := j.pauses[r.Of]
		j.require(j.actions[by.Operator] != nil || r.Reason == record.QueueDeleted, 1, "nobody asked to resume %s", q.name)
		q.paused = 0
	case *record.UserSet:
		by = r.By
	case *record.Grant:
		by = r.By
	case *record.Parameter:
		if by = r.By; r.Component == broker.Policy {
			j.totals[policiesSet]++
		}
	case *record.UserDelete:
		j.totals[usersDeleted]++
	case *record.ConnectionClose:
		if by.Operator != "" {
			j.totals[connectionsEnded]++
		}
	case *record.Revoke, *record.ParameterClear:
	default:
		return
	}
	if a := j.actions[by.Operator]; a != nil {
		a.kept++
	}
}

// readDiscard requires that a discard takes only chosen entries, none from a consumer, and all of them that are Ready or parked.
func (j *checker) readDiscard(r *record.Discard) {
	a := j.actions[r.By.Operator]
	j.require(a != nil, 1, "nobody asked for this discard")
	var taken []*entry
	for _, it := range r.Items {
		a.kept++
		j.totals[discardedEntries]++
		chosen := slices.ContainsFunc(a.chosen, func(e index.Entry) bool { return e.Position == it.Position && e.Message == it.Message })
		j.require(chosen && it.Queue == a.from, 1, "%v takes %v, which it has not chosen", a, j.messages[it.Message])
		e := j.entryToPark(&it)
		j.require(e.status != unacked && e.status != pendingDeadLetter, 1, "%v takes %v, which is %s", a, e.message, e.status)
		j.totals["discarded while "+string(e.status)]++
		taken = append(taken, e)
		if q := j.queues[it.Queue]; q != nil {
			q.remove(e)
		} else {
			delete(j.exchanges[it.Queue].parked, it.Message)
		}
	}
	if q := j.queues[a.from]; q != nil {
		j.noteRemoval(&removal{total: restoredDiscarded, queue: q.name}, taken)
	} else {
		j.noteRemoval(&removal{total: restoredDiscarded, exchange: j.exchanges[a.from].name}, taken)
	}
	if q := j.queues[a.from]; q != nil && a.kept == a.parts {
		for _, e := range q.entries {
			chosen := slices.ContainsFunc(a.chosen, func(c index.Entry) bool { return c.Position == e.place })
			j.require(!chosen || e.status != ready && e.status != parkedEntry, 4, "%v leaves %v %s in %s", a, e.message, e.status, q.name)
		}
	}
}

// checkActions requires the log to have all of an action or none, and all if its operator has been told.
func (j *checker) checkActions() {
	for _, a := range j.unaudited {
		switch {
		case a.kept == a.parts:
		case a.kept > 0:
			violate(4, "a crash has split %v: it kept %d of its %d parts", a, a.kept, a.parts)
		case a.told:
			violate(1, "%v was reported as done, but is not in the log", a)
		default:
			j.totals[lostActions]++
		}
	}
	j.unaudited = nil
}
