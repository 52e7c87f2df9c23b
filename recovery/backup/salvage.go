package backup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// salvagedVHost takes the queues whose declarations are lost. Nobody has access to it at first.
const salvagedVHost = "salvaged"

// Salvaged lists what a salvage loses.
type Salvaged struct {
	// Damaged is false if there was nothing to do.
	Damaged  bool     `json:"damaged"`
	Executed bool     `json:"executed"`
	Files    []string `json:"files,omitempty"`
	// Records has the ranges that cannot be read, and Payloads the readable records that have lost their payloads.
	Records  []LostRecords          `json:"lost_records,omitempty"`
	Payloads []recovery.LostPayload `json:"lost_payloads,omitempty"`
	Reconciled
}

// LostRecords is a range of records, written between two times if those are known.
type LostRecords struct {
	First  uint64    `json:"first"`
	Last   uint64    `json:"last"`
	After  time.Time `json:"after,omitzero"`
	Before time.Time `json:"before,omitzero"`
}

// Salvage makes a stopped broker's directory usable by giving up what cannot be read. Every record keeps its number. Unless
// execute is set, it only reports.
func Salvage(ctx context.Context, dataDir string, execute bool, o Options) (*Salvaged, error) {
	s := &salvageRun{
		queues: map[record.Number]bool{}, delayed: map[record.Number]int{}, bindings: map[record.Number][2]record.Number{},
		messageIDs: map[uint64]string{}, unknown: map[record.Number]bool{},
	}
	return &s.Salvaged, withRebuilder(ctx, dataDir, logdir.Copy{}, &o, s.observe, func(m *rebuilder) error {
		s.rebuilder = m
		if err := s.build(ctx); err != nil {
			return err
		}
		if _, err := verifyStaged(ctx, m.stage, &o, false); err != nil || !execute {
			return err
		}
		if err := o.Disk.Remove(filepath.Join(dataDir, datadir.BackedUpName)); err != nil {
			return err
		}
		s.Executed = true
		return m.install(false)
	})
}

type salvageRun struct {
	Salvaged
	rebuilder *rebuilder

	// What readable records reveal about others: which are queues (true for a stream), how many messages each exchange still
	// delays, and the source and destination of each binding.
	queues     map[record.Number]bool
	delayed    map[record.Number]int
	bindings   map[record.Number][2]record.Number
	messageIDs map[uint64]string
	// unknown has the lost records for which no substitute was found.
	unknown map[record.Number]bool
}

func (s *salvageRun) observe(stored wal.Record, r record.Record, payloadLost bool) {
	var route record.Route
	switch r := r.(type) {
	case *record.Publish:
		if route = r.Route; payloadLost {
			s.messageIDs[stored.Number] = r.MessageID
		}
	case *record.DeadLetter:
		route = r.Route
	case *record.Release:
		route = r.Route
		s.delayed[r.Exchange]--
	case *record.Bind:
		s.bindings[record.Number(stored.Number)] = r.Needs()
	case *record.Unbind:
		delete(s.bindings, r.Of)
	}
	for _, t := range route.Targets {
		s.queues[t.Queue] = s.queues[t.Queue] || t.Stream
	}
	for _, w := range route.Exchanges {
		if w.Outcome == record.Delayed {
			s.delayed[w.Exchange]++
		}
	}
}

func (s *salvageRun) build(ctx context.Context) error {
	m, base := s.rebuilder, s.rebuilder.Kept.Base
	if err := m.chooseSnapshots(); err != nil {
		return err
	}
	if s.Damaged, s.Files = true, m.Damaged; base > 0 && m.Kept.Base > base {
		s.notef("the snapshot that history began with is lost; it now begins after record %d", m.Kept.Base)
	}
	loss, err := m.rebuild(ctx, s.substitute)
	if err != nil {
		return err
	}
	records, err := s.reportLoss(loss)
	if m.closeStates(); err != nil || loss.None() {
		return err
	}
	last := record.Number(m.End().Record)
	reconciled, err := reconcile(ctx, m.stage, nil, record.Damaged, m.options, func(gap record.Number) record.Record {
		return &record.Salvage{Gap: gap, Records: records, Payloads: uint64(len(loss.Payloads)), By: m.options.actor(), Last: last}
	})
	s.Notes = append(s.Notes, reconciled.Notes...)
	seen := map[recovery.Queued]bool{}
	s.Discarded = slices.DeleteFunc(append(s.Discarded, reconciled.Discarded...), func(q recovery.Queued) (repeated bool) {
		repeated, seen[q] = seen[q], true
		return repeated
	})
	return err
}

// substitute returns a lost definition from the index or a snapshot. Failing that, it invents a lost queue's declaration, so
// that the queue's messages are kept.
func (s *salvageRun) substitute(number uint64) (body []byte, payload bool, _ error) {
	n := record.Number(number)
	for _, state := range s.rebuilder.states {
		if r, ok := state.Definition(n).(record.Definition); ok {
			return record.Encode(r), record.HasPayload(r), nil
		}
	}
	stream, isQueue := s.queues[n]
	if !isQueue {
		s.unknown[n] = true
		return record.Encode(&record.Lost{Until: record.Number(s.rebuilder.End().Record)}), false, nil
	}
	q := &record.QueueDeclare{VHost: salvagedVHost, Name: fmt.Sprintf("queue-%d", n), Durable: true}
	if stream {
		q.Arguments = record.Arguments(field.AppendTable(nil, field.Table{{Name: "x-queue-type", Value: "stream"}}))
	}
	s.notef("the declaration of a queue is lost; unless it was deleted, it is now %q in vhost %q", q.Name, q.VHost)
	return record.Encode(q), false, nil
}

// reportLoss adds a loss to the report, and returns the number of lost records.
func (s *salvageRun) reportLoss(loss *salvage.Loss) (records uint64, _ error) {
	// The latest readable state has the most complete clock history.
	var periods record.ClockPeriods
	if states := s.rebuilder.states; len(states) > 0 {
		periods = slices.MaxFunc(states, func(a, b *index.State) int { return cmp.Compare(a.Record(), b.Record()) }).ClockPeriods()
	}
	moment := func(micros int64) time.Time { return periods.Wall(record.Time(max(micros, 0))) }
	for _, gap := range loss.Gaps {
		s.Records = append(s.Records, LostRecords{First: gap.First, Last: gap.Last, After: moment(gap.After), Before: moment(gap.Before)})
		records += gap.Last - gap.First + 1
	}
	for _, n := range loss.Payloads {
		s.Payloads = append(s.Payloads, recovery.LostPayload{Record: n, MessageID: s.messageIDs[n]})
	}
	if loss.Tail {
		s.notef("whatever followed record %d is lost, and nothing says how much that was", s.rebuilder.End().Record)
	}
	if loss.Tail || len(loss.Gaps) > 0 {
		s.notef("whatever the lost records changed about users and permissions is undone: %s", checkUsers)
	}
	for _, n := range slices.Sorted(maps.Keys(s.bindings)) {
		if ends := s.bindings[n]; s.unknown[ends[0]] || s.unknown[ends[1]] {
			s.notef("the binding of record %d has been removed: its exchange or queue is lost", n)
		}
	}
	for _, n := range slices.Sorted(maps.Keys(s.delayed)) {
		if s.unknown[n] && s.delayed[n] > 0 {
			s.notef("the exchange of record %d is lost; %d messages that it delayed are now only in history", n, s.delayed[n])
		}
	}
	c := s.rebuilder.checkpoint
	if c == nil {
		return records, nil
	}
	// Only the old index knows where the lost records had put their messages.
	return records, index.Guard(func() {
		for owner, e := range entries(c) {
			if s.unknown[e.Message] || !e.Stream && s.unknown[e.Position.EnqueuedBy()] {
				s.Discarded = append(s.Discarded, recovery.QueuedIn(c, owner, e.Message))
			}
		}
	})
}
