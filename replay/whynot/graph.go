package whynot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	matching "github.com/spoormq/spoor/internal/broker/routing"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

const (
	// maxPastBindings bounds the different bindings to the queue and to exchanges that history may have.
	maxPastBindings = 100_000
	// unknownDistance is that of a mismatch whose extent cannot be told.
	unknownDistance = 100
)

// A graph has the ways to one queue as of one routing: those that existed, had been removed, or came later. It goes by names, so
// a queue or an exchange that is declared again is the same.
type graph struct {
	log                 *wal.Reader
	vhost, queue, start string
	at                  uint64
	message             *message.Message
	headersGone         bool

	// hasQueue means that the queue existed. queueDeleted is its last deletion before, and queueDeclared its next declaration.
	hasQueue                    bool
	queueDeleted, queueDeclared *Change
	// past has each binding's last removal before the routing, and its first addition after it.
	past map[pastBinding]*edge
	// edges lead to the queue from the exchanges in leadsToQueue, and are in order of their distance from it.
	edges        []*edge
	leadsToQueue map[string]bool
}

type pastBinding struct {
	state                     State
	source, queue, exchange   string
	routingKey, argumentsJSON string
}

type edge struct {
	Binding
	// bind is nil for an alternate exchange, and for the default exchange's way to the queue.
	bind      *record.Bind
	mismatch  matching.Mismatch
	byHeaders bool
	// probes means that it was added after the routing, and that whether it matches depends on the message's headers. Whoever may
	// add bindings could test guesses of their values with it.
	probes bool
}

func newEdge(source, queue, exchange string, bind *record.Bind) *edge {
	e := &edge{bind: bind, Binding: Binding{Source: source, Destination: queue, DestinationType: "queue", State: Present}}
	if queue == "" {
		e.Destination, e.DestinationType = exchange, "exchange"
	}
	if bind != nil {
		e.RoutingKey = bind.RoutingKey
		if table, _ := field.ParseTable([]byte(bind.Arguments)); len(table) > 0 {
			e.Arguments, _ = json.Marshal(table.ToJSON(field.ShortestNumbers))
		}
	}
	return e
}

func (e *edge) toQueue() bool { return e.DestinationType == "queue" }

func (e *edge) String() string {
	switch {
	case e.Alternate:
		return fmt.Sprintf("alternate exchange %q of %q", e.Destination, e.Source)
	case e.bind == nil:
		return "default exchange's route by the queue's name"
	case e.Arguments != nil:
		return fmt.Sprintf("binding from %q to %s %q with the key %q and the arguments %s", e.Source, e.DestinationType, e.Destination, e.RoutingKey, e.Arguments)
	}
	return fmt.Sprintf("binding from %q to %s %q with the key %q", e.Source, e.DestinationType, e.Destination, e.RoutingKey)
}

// readChange takes history's changes of the topology, in order.
func (g *graph) readChange(d replay.Redefinition) error {
	before := d.Record < g.at
	switch {
	case d.VHost != g.vhost:
	case d.Type == replay.VHostAdd && before:
		// An earlier virtual host of this name may have been another tenant's.
		g.past, g.queueDeleted = nil, nil
	case d.Type == replay.VHostDelete && !before:
		return lookup.ErrStop
	case d.Queue != "" && d.Queue != g.queue:
	case d.Type == replay.QueueDelete && before:
		g.queueDeleted = new(changeOf(&d.Event))
	case d.Type == replay.QueueDeclare && !before && g.queueDeclared == nil:
		g.queueDeclared = new(changeOf(&d.Event))
	case d.Type == replay.Unbind && before:
		return g.addPast(Removed, d.Old, &d.Event)
	case d.Type == replay.Bind && !before:
		return g.addPast(AddedLater, d.New, &d.Event)
	}
	return nil
}

func (g *graph) addPast(state State, r record.Record, by *replay.Event) error {
	bind, ok := r.(*record.Bind)
	if !ok {
		return nil
	}
	e := newEdge(by.Exchange, by.Queue, by.Destination, bind)
	e.State, e.Change = state, new(changeOf(by))
	if g.past == nil {
		g.past = map[pastBinding]*edge{}
	}
	if id := e.identity(state); g.past[id] == nil || state == Removed {
		g.past[id] = e
	}
	if len(g.past) > maxPastBindings {
		return fmt.Errorf("history has more than %d different bindings to this queue and to exchanges; list them with spoor log --type bind,unbind", maxPastBindings)
	}
	return nil
}

func (e *edge) identity(state State) pastBinding {
	id := pastBinding{state: state, source: e.Source, exchange: e.Destination, routingKey: e.RoutingKey, argumentsJSON: string(e.Arguments)}
	if e.toQueue() {
		id.queue, id.exchange = e.Destination, ""
	}
	return id
}

// compare finds the edges, and tests the message against each.
func (g *graph) compare(ctx context.Context, state *index.State, router broker.Router) error {
	all := g.present(state, router)
	for _, e := range all {
		delete(g.past, e.identity(Removed))
		delete(g.past, e.identity(AddedLater))
	}
	// The latest removal is the likeliest to matter, and the earliest addition.
	distance := func(e *edge) uint64 { return max(e.Change.Record, g.at) - min(e.Change.Record, g.at) }
	all = append(all, slices.SortedFunc(maps.Values(g.past), func(a, b *edge) int {
		return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(a.State, b.State))
	})...)
	g.keepLeadingToQueue(all)
	for _, e := range g.edges {
		if err := cmp.Or(g.test(e, state, router), throttle.Yield(ctx)); err != nil {
			return err
		}
		e.Matches = e.mismatch.Distance == 0
	}
	return nil
}

// present returns the ways to the queue and to all exchanges in a state.
func (g *graph) present(state *index.State, router broker.Router) (all []*edge) {
	for _, q := range state.Queues() {
		r, _ := state.Definition(q.Number).(*record.QueueDeclare)
		g.hasQueue = g.hasQueue || r != nil && q.Deleted == 0 && r.VHost == g.vhost && r.Name == g.queue
	}
	for _, d := range index.DefinitionsOf[*record.Bind](state) {
		bind := d.Record.(*record.Bind)
		from, ok := state.Definition(bind.Source).(*record.ExchangeDeclare)
		if !ok || from.VHost != g.vhost {
			continue
		}
		switch to := state.Definition(bind.Destination).(type) {
		case *record.ExchangeDeclare:
			all = append(all, newEdge(from.Name, "", to.Name, bind))
		case *record.QueueDeclare:
			if to.Name == g.queue {
				all = append(all, newEdge(from.Name, to.Name, "", bind))
			}
		}
	}
	usesDefault := g.start == ""
	for _, a := range router.Alternates(g.vhost, g.message) {
		e := newEdge(a.From, "", a.To, nil)
		if e.Alternate = true; a.Instead != "" {
			e.mismatch = matching.Mismatch{Distance: unknownDistance, Text: fmt.Sprintf("that gets only what no binding matches, and the binding to %q did", a.Instead)}
		}
		all, usesDefault = append(all, e), usesDefault || a.To == ""
	}
	if usesDefault && g.hasQueue {
		e := newEdge("", g.queue, "", nil)
		e.RoutingKey, all = g.queue, append(all, e)
	}
	return all
}

func (g *graph) keepLeadingToQueue(all []*edge) {
	into := map[string][]*edge{}
	for _, e := range all {
		if e.toQueue() {
			g.edges = append(g.edges, e)
		} else {
			into[e.Destination] = append(into[e.Destination], e)
		}
	}
	g.leadsToQueue = map[string]bool{}
	for i := 0; i < len(g.edges); i++ {
		if source := g.edges[i].Source; !g.leadsToQueue[source] {
			g.leadsToQueue[source], g.edges = true, append(g.edges, into[source]...)
		}
	}
}

func (g *graph) test(e *edge, state *index.State, router broker.Router) error {
	if e.Alternate {
		return nil
	}
	from, bind := &record.ExchangeDeclare{Type: "direct"}, &record.Bind{RoutingKey: e.RoutingKey}
	if e.bind != nil {
		declared := state.Definition(e.bind.Source)
		if declared == nil {
			var err error
			if declared, _, err = lookup.Read(g.log, new(record.Decoder), e.bind.Source); err != nil && !errors.Is(err, wal.ErrNotKept) {
				return err
			}
		}
		var ok bool
		if from, ok = declared.(*record.ExchangeDeclare); !ok {
			e.mismatch = matching.Mismatch{Distance: unknownDistance, Text: "history no longer has the type of its exchange"}
			return nil
		}
		bind = e.bind
	}
	if e.mismatch, e.byHeaders = router.Compare(from, bind, e.Destination, g.message); e.byHeaders && g.headersGone {
		e.mismatch = matching.Mismatch{Distance: unknownDistance, Text: "it goes by the message's headers, which have been erased or are no longer kept"}
	}
	if e.State == AddedLater && !g.headersGone {
		byKey, _ := router.Compare(from, bind, e.Destination, &message.Message{Envelope: g.message.Envelope})
		e.probes = e.byHeaders || byKey.Distance > 0 && e.mismatch.Distance == 0
	}
	return nil
}

// obstacles finds the path to the queue with the least in its way, and returns what is. With Present, those are bindings that do
// not match. With another state, they are bindings in that state that do, and the rest of the path must be open.
func (g *graph) obstacles(state State) (found []*edge) {
	type way struct {
		cost int
		next *edge
	}
	// Each round extends the best ways by an edge. The edges are in order of their distance from the queue, so few are needed.
	best := map[string]way{}
	for improved := true; improved; {
		improved = false
		for _, e := range g.edges {
			rest, open := best[e.Destination]
			if e.toQueue() {
				rest, open = way{}, true
			}
			cost, passable := e.cost(state)
			if known, ok := best[e.Source]; open && passable && (!ok || cost+rest.cost < known.cost) {
				best[e.Source], improved = way{cost + rest.cost, e}, true
			}
		}
	}
	for e := best[g.start].next; e != nil; e = best[e.Destination].next {
		if cost, _ := e.cost(state); cost > 0 {
			found = append(found, e)
		}
		if e.toQueue() {
			break
		}
	}
	return found
}

func (e *edge) cost(state State) (cost int, passable bool) {
	if e.State == Present {
		return e.mismatch.Distance, e.Matches || state == Present
	}
	return 1, e.State == state && e.Matches
}

// list returns the bindings that existed, and the others that would have matched.
func (g *graph) list(passed []string) (bindings []Binding, omitted int) {
	reached := map[string]bool{}
	for _, name := range passed {
		reached[name] = true
	}
	edges := slices.DeleteFunc(slices.Clone(g.edges), func(e *edge) bool { return e.State != Present && !e.Matches })
	rank := func(e *edge) int {
		return slices.Index([]bool{e.Matches && reached[e.Source], e.Nearest, reached[e.Source], true}, true)
	}
	slices.SortStableFunc(edges, func(a, b *edge) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.mismatch.Distance, b.mismatch.Distance))
	})
	bindings = []Binding{}
	for _, e := range edges[:min(len(edges), maxBindings)] {
		e.SourceReached = reached[e.Source]
		bindings = append(bindings, e.Binding)
	}
	return bindings, len(edges) - len(bindings)
}
