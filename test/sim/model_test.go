package sim

import (
	"maps"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// The model knows where each message is, up to a record. It shares no code with the broker or the index, and knows a queue
// by how clients declare it.
type model struct {
	totals map[string]int
	record record.Number
	time   record.Time

	connections map[record.Number]*connection
	channels    map[record.Number]*channel
	queues      map[record.Number]*queue
	named       map[string]*queue
	exchanges   map[record.Number]*exchange
	bindings    map[record.Number]*record.Bind
	pauses      map[record.Number]*queue
	jobs        map[record.Number]*job
	messages    map[record.Number]*publish
	// erasures has each erasure's records, and erased the records of the erasures that have ended since the last audit.
	erasures map[record.Number][]record.Number
	erased   []record.Number
	// rewired is the latest record that changed where messages go.
	routingChanged record.Number
	// moving has been taken out of its queue by a replay, whose copy must come next.
	moving *publish
	unfinished
	flips
	removals
}

type queue struct {
	*kind
	number  record.Number
	deleted bool
	// paused is the record that has paused it, or 0.
	paused record.Number
	// entries are in the order of delivery.
	entries []*entry
	// ids has each message id that it has ever taken.
	ids map[string]bool
	// unsent has the entries that have left by an auto-ack, and reached no client.
	unsent map[record.Position]*entry
}

type status string

const (
	ready             status = "ready"
	unacked           status = "unacked"
	waiting           status = "waiting"
	parkedEntry       status = "parked"
	pendingDeadLetter status = "pending dead letter"
)

type entry struct {
	message *publish
	number  record.Number
	place   record.Position
	level   uint8
	// due is when its latest wait to retry ends.
	deadline, due record.Time
	status        status
	// overlay is its latest dead letter record, and was is its state before it was parked as damaged.
	overlay record.Number
	was     status
	// deliveries counts its deliveries, and received says that a client has seen one.
	deliveries int
	received   bool
	// holder is the channel of its latest delivery.
	holder record.Number
}

type exchange struct {
	name    string
	delayed map[record.Number]record.Time
	parked  map[record.Number]*entry
	// passed has each deduplication header that it has ever passed on.
	passed map[string]bool
}

type job struct {
	*record.ReplayStart
	pending []record.Number
}

func newModel(totals map[string]int) model {
	return model{
		totals: totals, connections: map[record.Number]*connection{}, channels: map[record.Number]*channel{},
		queues: map[record.Number]*queue{}, named: map[string]*queue{}, exchanges: map[record.Number]*exchange{},
		bindings: map[record.Number]*record.Bind{}, jobs: map[record.Number]*job{}, messages: map[record.Number]*publish{},
		flips:      flips{flipped: map[record.Number][]byte{}},
		unfinished: unfinished{closing: map[record.Number]bool{}, deleting: map[record.Number]bool{}},
		removals:   removals{undos: map[string][]*removedEntry{}},
		pauses:     map[record.Number]*queue{},
		erasures:   map[record.Number][]record.Number{},
	}
}

func (l *model) require(ok bool, invariant int, format string, args ...any) {
	if !ok {
		violate(invariant, "record %d: "+format, append([]any{l.record}, args...)...)
	}
}

func (j *checker) read(stored wal.Record) error {
	j.require(stored.Number == uint64(j.record)+1 && record.Time(stored.Time) >= j.time, 2, "it is followed by record %d, or an earlier time", stored.Number)
	j.record, j.time = record.Number(stored.Number), record.Time(stored.Time)
	j.totals["records"]++
	r := must(record.Decode(stored.Body))
	j.readSlices(r)
	j.readDamage(r)
	j.readTopology(r)
	j.readMovement(r)
	j.readAction(r)
	j.readRetention(r)
	j.readTime(r)
	j.readUndo(r)
	switch r := r.(type) {
	case *record.Publish:
		j.publish(r)
	case *record.DeadLetter:
		q, e := j.find(&record.Item{Queue: r.Queue, Position: r.Position, Message: r.Message}, pendingDeadLetter)
		q.remove(e)
		j.totals["dead letters"]++
		j.checkRoute(e.message, &r.Route, j.expected(q.deadLetterExchange(), q.deadLetterKey))
		refused := j.enter(r.Message, &r.Route, 0)
		for _, t := range r.Route.Targets {
			for _, letter := range j.queues[t.Queue].entries {
				if letter.place.EnqueuedBy() == j.record || t.Stream && letter.place == t.Offset {
					letter.overlay = j.record
				}
			}
		}
		j.require(q.deadLetterKey == "" || q.deleted || !refused && len(r.Route.Targets) > 0, 1, "%s lets the dead letter %v get lost", q.name, e.message)
	case *record.Release:
		x, p := j.exchanges[r.Exchange], j.messages[r.Message]
		due, ok := x.delayed[r.Message]
		j.require(ok && due <= j.time, 1, "%v is released twice, or early", p)
		delete(x.delayed, r.Message)
		j.totals["delayed messages released"]++
		j.checkRoute(p, &r.Route, j.expected(x.name, ""))
		j.enter(r.Message, &r.Route, p.ttl)
	case *record.ReplayStart:
		j.jobs[j.record] = &job{ReplayStart: r}
	case *record.ReplaySelect:
		for _, it := range r.Items {
			j.jobs[r.Job].pending = append(j.jobs[r.Job].pending, it.Message)
		}
	case *record.ReplayAdvance:
		j.jobs[r.Job].pending = j.jobs[r.Job].pending[len(r.Items):]
	case *record.ReplayEnd:
		delete(j.jobs, r.Of)
	}
	return nil
}

func (j *checker) readTopology(r record.Record) {
	asked := func(by record.Actor, what string) bool { return by.Channel != 0 && j.channels[by.Channel].asked[what] }
	switch r := r.(type) {
	case *record.ConnectionOpen:
		j.connections[j.record] = j.clients[r.Name]
		return
	case *record.ChannelOpen:
		j.channels[j.record] = j.connections[r.Connection].channels[r.Channel-1]
		return
	case *record.Purge:
		q := j.queues[r.Queue]
		j.require(asked(r.By, "purge "+q.name), 1, "nobody asked to purge %s", q.name)
		j.noteRemoval(&removal{total: restoredPurged, queue: q.name}, q.entries)
		j.clear(q, "purge", func(*entry) bool { return true })
		return
	case *record.DropTransient:
		q := j.queues[r.Queue]
		j.clear(q, "restart", func(e *entry) bool {
			return e.status != damagedEntry && !e.message.persistent() && !q.quorum && !q.stream
		})
		return
	case *record.QueueDeclare:
		q := &queue{kind: kindOf(r.Name), number: j.record, ids: map[string]bool{}, unsent: map[record.Position]*entry{}}
		j.require(j.named[r.Name] == nil, 1, "%s is declared anew while it exists", r.Name)
		j.queues[j.record], j.named[r.Name] = q, q
	case *record.QueueDelete:
		q := j.queues[r.Of]
		j.require(map[record.Reason]bool{
			record.Requested: asked(r.By, "delete "+q.name), record.NotDurable: q.transient, record.OwnerGone: q.exclusive,
			record.AutoDeleted: q.autoDelete, record.Unused: q.expires > 0,
		}[r.Reason], 1, "%s has no cause to be deleted as %v", q.name, r.Reason)
		j.require(q.paused == 0, 4, "%s is deleted, and its pause stays", q.name)
		q.deleted = true
		delete(j.named, q.name)
		j.clear(q, "queue_deleted", func(*entry) bool { return true })
	case *record.ExchangeDeclare:
		j.exchanges[j.record] = &exchange{name: r.Name, delayed: map[record.Number]record.Time{}, passed: map[string]bool{}, parked: map[record.Number]*entry{}}
	case *record.ExchangeDelete:
		j.require(asked(r.By, "delete "+j.exchanges[r.Of].name), 1, "nobody asked to delete exchange %s", j.exchanges[r.Of].name)
		delete(j.exchanges, r.Of)
	case *record.Bind:
		j.bindings[j.record] = r
	case *record.Unbind:
		delete(j.bindings, r.Of)
	default:
		return
	}
	j.routingChanged = j.record
}

func (l *model) clear(q *queue, why string, goes func(*entry) bool) {
	before := len(q.entries)
	q.entries = slices.DeleteFunc(q.entries, func(e *entry) bool {
		return (e.status == ready || e.status == waiting || e.status == parkedEntry || e.status == damagedEntry) && goes(e)
	})
	l.totals["left by "+why] += before - len(q.entries)
}

func (j *checker) publish(r *record.Publish) {
	p := j.published(r.CorrelationID)
	j.messages[j.record] = p
	expected := j.expected(p.method.Exchange, p.method.RoutingKey)
	if r.Job != 0 {
		job, original := j.jobs[r.Job], p
		if job.Edited() {
			original = p.editOf
		}
		j.require(len(job.pending) > 0 && job.pending[0] == r.CopyOf && j.messages[r.CopyOf] == original, 4, "a replay copies %v twice, or out of turn", p)
		moves := job.Target == record.BackToSource || job.From != ""
		j.require(moves == (j.moving == original), 4, "a replay moves %v, and it stays where it was", p)
		if moves && job.Edited() {
			j.totals[editedMoves]++
		} else if moves && p.imported {
			j.totals[importedMoves]++
		}
		restored := j.restore(r)
		job.pending, j.moving = job.pending[1:], nil
		if j.totals["replayed copies"]++; restored != nil {
			j.enterRestored(restored, &r.Route)
			return
		}
		if job.Target != record.ToOriginalExchange {
			expected = j.expected("", replayTarget)
		}
	} else {
		j.require(p.id > p.channel.lastLogged, 3, "%v is published twice, or out of order", p)
		p.channel.lastLogged, p.logged, p.rolledBack = p.id, true, r.RolledBack
		if r.RolledBack {
			j.require(p.transaction != nil && len(r.Route.Targets) == 0, 4, "%v is rolled back outside a transaction, or still routed", p)
			return
		}
		j.require(p.transaction == nil || p.transaction.commitSent, 4, "%v takes effect with no commit", p)
	}
	for _, stop := range r.Route.Exchanges {
		switch x := j.exchanges[stop.Exchange]; stop.Outcome {
		case record.Delayed:
			j.require(p.delay > 0, 1, "%v is delayed for no cause", p)
			x.delayed[j.record], expected = j.time.AddMillis(p.delay), nil
		case record.Duplicate:
			j.require(x.passed[p.duplicate], 1, "%v is dropped as a duplicate of nothing", p)
			j.totals["duplicates dropped"]++
			expected = nil
		default:
			x.passed[p.duplicate] = p.duplicate != ""
		}
	}
	// A transaction's message is routed when it is sent, which may be long before its record.
	if r.Job != 0 || p.transaction == nil || j.routingChanged <= p.after {
		j.checkRoute(p, &r.Route, expected)
	}
	if refused := j.enter(j.record, &r.Route, p.ttl); r.Job == 0 {
		p.refused = refused
	}
}

// expected returns the queues that a message should reach.
func (l *model) expected(exchange, key string) []record.Number {
	reached := map[record.Number]bool{}
	if q := l.named[key]; exchange == "" && q != nil && !q.deleted {
		reached[q.number] = true
	}
	for _, b := range l.bindings {
		if l.deleting[b.Source] || l.deleting[b.Destination] || l.exchanges[b.Source].name != exchange || routesByKey(exchange) && strings.TrimSuffix(b.RoutingKey, ".#") != key {
			continue
		}
		onward := []record.Number{b.Destination}
		if x := l.exchanges[b.Destination]; x != nil {
			onward = l.expected(x.name, key)
		}
		for _, n := range onward {
			reached[n] = true
		}
	}
	if exchange == "topic" && len(reached) == 0 {
		return l.expected("direct", key)
	}
	return slices.Sorted(maps.Keys(reached))
}

func (l *model) checkRoute(p *publish, route *record.Route, expected []record.Number) {
	var reached []record.Number
	for _, t := range route.Targets {
		reached = append(reached, t.Queue)
	}
	slices.Sort(reached)
	l.require(slices.Equal(reached, expected), 4, "%v reaches the queues %v, and should reach %v", p, reached, expected)
	if len(reached) > 1 {
		l.totals["fan-outs"]++
	}
}

// enter puts a message into its queues, and reports whether one refused it.
func (l *model) enter(message record.Number, route *record.Route, ttl int64) (refused bool) {
	p := l.messages[message]
	for _, t := range route.Targets {
		q := l.queues[t.Queue]
		e := &entry{message: p, number: message, level: q.level(p.properties.Priority), status: ready}
		e.place = record.PositionOf(e.level, l.record)
		for _, ms := range []int64{ttl, q.ttl} {
			if at := l.time.AddMillis(ms); ms > 0 && (e.deadline == 0 || at < e.deadline) {
				e.deadline = at
			}
		}
		switch t.Outcome {
		case record.Accepted:
			if q.stream {
				e.place, e.deadline = t.Offset, 0
			}
			if q.window {
				q.ids[p.properties.MessageID] = true
			}
			at := len(q.entries)
			for at > 0 && q.entries[at-1].level < e.level {
				at--
			}
			q.entries = slices.Insert(q.entries, at, e)
		case record.Duplicate:
			twin := q.unique && p.duplicate != "" && slices.ContainsFunc(q.entries, func(e *entry) bool { return e.message.duplicate == p.duplicate })
			l.require(twin || q.ids[p.properties.MessageID], 1, "%s drops %v as a duplicate of nothing", q.name, p)
			l.totals["duplicates dropped"]++
		default:
			l.require(q.refuses && q.count(ready) >= q.length, 4, "%s refuses %v, and is not full", q.name, p)
			l.totals["copies refused"]++
			if refused = true; q.deadLetters {
				e.status, e.level, e.place = pendingDeadLetter, 0, record.PositionOf(0, l.record)
				q.entries = append(q.entries, e)
			}
		}
	}
	return refused
}

func (q *queue) count(s status) (n int) {
	for _, e := range q.entries {
		if e.status == s {
			n++
		}
	}
	return n
}

func (q *queue) remove(e *entry) {
	i := slices.Index(q.entries, e)
	q.entries = slices.Delete(q.entries, i, i+1)
}
