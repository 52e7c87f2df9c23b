package backup

import (
	"iter"
	"maps"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// An identity is what no two active definitions may share.
type identity struct {
	kind, vhost, name string
	binding           record.Bind
}

// identify returns the zero identity for a definition that has none.
func (s *reconciler) identify(d index.Definition) identity {
	switch r := d.Record.(type) {
	case *record.VHostAdd:
		return identity{kind: "vhost", name: r.Name}
	case *record.UserSet:
		return identity{kind: "user", name: r.Name}
	case *record.Grant:
		return identity{kind: "grant to", vhost: r.VHost, name: r.User}
	case *record.ExchangeDeclare:
		return identity{kind: "exchange", vhost: r.VHost, name: r.Name}
	case *record.QueueDeclare:
		if s.state.Queue(d.Number).Deleted == 0 {
			return identity{kind: "queue", vhost: r.VHost, name: r.Name}
		}
	case *record.Bind:
		binding := *r
		binding.By = record.Actor{}
		return identity{kind: "binding", name: r.RoutingKey, binding: binding}
	}
	return identity{}
}

// fixDefinitions compensates for lost records, so that the definitions are as a broker would have left them.
func (s *reconciler) fixDefinitions() {
	latest := map[identity]index.Definition{}
	for _, d := range slices.Backward(s.state.Definitions()) {
		if s.state.Definition(d.Number) == nil {
			continue
		}
		id := s.identify(d)
		if _, taken := latest[id]; taken {
			s.end(d, id, "a later one has the same name")
		} else if id.kind == "user" && s.payloadGone(d.Number) {
			s.end(d, id, "the password is lost; add the user again")
		} else if id.kind != "" {
			latest[id] = d
		}
	}
	vhosts := map[string]bool{}
	for _, d := range s.state.Definitions() {
		id := s.identify(d)
		if _, known := latest[identity{kind: "user", name: id.name}]; id.kind == "grant to" && !known {
			s.end(d, id, "the user is lost")
		} else if q, ok := d.Record.(*record.QueueDeclare); ok && id.kind != "" && s.ownerIsLost(q) {
			s.end(d, id, "it was exclusive, and its connection is gone")
		} else if id.kind == "vhost" {
			vhosts[id.name] = true
		} else if id.vhost != "" {
			vhosts[id.vhost] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(vhosts)) {
		if _, ok := latest[identity{kind: "vhost", name: name}]; !ok {
			s.notef("vhost %q has been added", name)
			s.emit(&record.VHostAdd{Name: name, By: s.by})
		}
		for _, x := range broker.StandardExchanges(name) {
			if _, ok := latest[identity{kind: "exchange", vhost: name, name: x.Name}]; !ok {
				s.emit(x)
			}
		}
	}
}

func (s *reconciler) ownerIsLost(q *record.QueueDeclare) bool {
	_, open := s.state.Definition(q.Owner).(*record.ConnectionOpen)
	return q.Owner != 0 && !open
}

func (s *reconciler) end(d index.Definition, id identity, why string) {
	s.notef("the %s %q of record %d has been removed: %s", id.kind, id.name, d.Number, why)
	end := record.End{Of: d.Number, Reason: record.Damaged, By: s.by}
	switch d.Record.(type) {
	case *record.VHostAdd:
		s.emit(&record.VHostDelete{End: end})
	case *record.UserSet:
		s.emit(&record.UserDelete{End: end})
	case *record.Grant:
		s.emit(&record.Revoke{End: end})
	case *record.Bind:
		s.emit(&record.Unbind{End: end})
	case *record.ExchangeDeclare:
		s.emit(&record.ExchangeDelete{End: end, Messages: s.state.Exchange(d.Number).MessageCount()})
	case *record.QueueDeclare:
		// Empty the queue first. Otherwise it would remain, deleted, beside the later queue of the same name.
		q := s.state.Queue(d.Number)
		var items record.Items
		for _, part := range []iter.Seq[index.Entry]{s.state.UnackedFrom(q), q.PendingDeadLetters(&index.Entry{})} {
			for e := range part {
				items = append(items, e.Item(q.Number))
			}
		}
		s.discard(items)
		s.emit(&record.QueueDelete{End: end, Messages: q.Counts().Purgeable()})
	}
}
