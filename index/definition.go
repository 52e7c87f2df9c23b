package index

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"reflect"

	"github.com/spoormq/spoor/internal/record"
)

// Definition is a record that is still in force: a record.Definition that has
// not ended, the QueueDelete of a queue that still has messages to settle, or
// the Lost record of an open gap.
type Definition struct {
	Number record.Number
	Time   record.Time
	Record record.Record
}

type definition struct {
	Definition
	// uses counts the definitions that need this one.
	uses int
}

// Definitions returns the definitions in force, oldest first, so each comes
// after those that it needs.
func (s *State) Definitions() []Definition { return oldestFirst(s.definitions) }

// DefinitionsOf returns those of one type, oldest first. The others cost it nothing.
func DefinitionsOf[R record.Record](s *State) []Definition {
	return oldestFirst(s.byType[reflect.TypeFor[R]()])
}

func oldestFirst(definitions map[record.Number]*definition) []Definition {
	all := make([]Definition, 0, len(definitions))
	for _, d := range inOrder(definitions) {
		all = append(all, d.Definition)
	}
	return all
}

// Watch has f called for each definition in force, and from then on whenever one begins or ends.
// One that is replaced ends first. It takes the place of any earlier f.
func (s *State) Watch(f func(d Definition, inForce bool)) {
	s.watcher = f
	for _, d := range s.Definitions() {
		f(d, true)
	}
}

// Unwatch ends the calls that Watch asked for.
func (s *State) Unwatch() { s.watcher = nil }

// Definition returns record n if it is in force, else nil.
func (s *State) Definition(n record.Number) record.Record {
	if d := s.definitions[n]; d != nil {
		return d.Record
	}
	return nil
}

func (s *State) begin(n record.Number, t record.Time, r record.Record) error {
	if r, ok := r.(record.Definition); ok {
		for _, need := range r.Needs() {
			if d := s.definitions[need]; d != nil {
				d.uses++
			} else if need != 0 {
				return fmt.Errorf("it needs record %d, which is not in force", need)
			}
		}
	}
	d := &definition{Definition: Definition{n, t, r}}
	s.definitions[n], s.changed[n] = d, d
	kind := reflect.TypeOf(r)
	if s.byType[kind] == nil {
		s.byType[kind] = map[record.Number]*definition{}
	}
	s.byType[kind][n] = d
	s.toggleSum(d)
	if s.watcher != nil {
		defer s.watcher(d.Definition, true)
	}

	switch r := r.(type) {
	case *record.QueueDeclare:
		s.queues[n] = newQueue(s.store, n, r)
	case *record.ExchangeDeclare:
		s.exchanges[n] = newExchange(s.store, n)
	case *record.ChannelOpen:
		s.unacked[n] = &deliveries{set: s.store.set(n, roleUnacked)}
	case *record.ReplayStart:
		s.jobs[n] = &Job{Number: n, Started: r, pending: s.store.set(n, rolePending)}
	case *record.Lost:
		s.gap = n
	case *record.Clock:
		s.clock, s.clockPeriods = n, r.Periods
	case *record.Format:
		s.format = n
		return checkFormat(r)
	case *record.QueueDelete:
		q := s.queues[r.Of]
		if q == nil || q.Deleted != 0 {
			return fmt.Errorf("there is no queue %d to delete", r.Of)
		}
		q.Deleted = n
	}
	return nil
}

func (s *State) end(n record.Number) error {
	d := s.definitions[n]
	if d == nil {
		return fmt.Errorf("it ends record %d, which is not in force", n)
	}
	if d.uses > 0 {
		return fmt.Errorf("it ends record %d, which %d others need", n, d.uses)
	}
	switch d.Record.(type) {
	case *record.Lost:
		s.gap = 0
	case *record.QueueDeclare:
		s.queues[n].discard()
		delete(s.queues, n)
	case *record.ExchangeDeclare:
		s.exchanges[n].discard()
		delete(s.exchanges, n)
	case *record.ReplayStart:
		s.jobs[n].pending.discard()
		delete(s.jobs, n)
	case *record.ChannelOpen:
		if held := s.unacked[n].count; held > 0 {
			return fmt.Errorf("it closes channel %d, which holds %d messages", n, held)
		}
		s.unacked[n].discard()
		delete(s.unacked, n)
	}
	if r, ok := d.Record.(record.Definition); ok {
		for _, need := range r.Needs() {
			if need != 0 {
				s.definitions[need].uses--
			}
		}
	}
	delete(s.definitions, n)
	delete(s.byType[reflect.TypeOf(d.Record)], n)
	delete(s.changed, n)
	if n <= s.frozen {
		s.changed[n] = nil
	}
	s.toggleSum(d)
	if s.watcher != nil {
		s.watcher(d.Definition, false)
	}
	return nil
}

// toggleSum adds d to the digest, or takes it out again.
func (s *State) toggleSum(d *definition) {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(d.encode(), uint64(d.Number)))
	subtle.XORBytes(s.definitionSum[:], s.definitionSum[:], sum[:])
}

func (d *definition) encode() []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(d.Time)), record.Encode(d.Record)...)
}

func (s *State) loadDefinition(n record.Number, value []byte) error {
	if len(value) < 8 {
		return errMalformed
	}
	r, err := record.Decode(value[8:])
	if err != nil {
		return err
	}
	if err := s.begin(n, record.Time(binary.BigEndian.Uint64(value)), r); err != nil {
		return err
	}
	delete(s.changed, n)
	return nil
}
