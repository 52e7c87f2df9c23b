package engine

import (
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// staging is the broker's log. It gathers one step's records, so that they
// enter a block together or, if the step fails, not at all.
type staging struct {
	log      *wal.Group
	onRecord func(record.Record)

	encoder record.Encoder
	batch   wal.Batch
	// confirms counts the publishes that the batch confirms.
	confirms int
	// wait says how the step's client waits for it, if the step has only publishes or ends a transaction.
	wait broker.Wait
}

// Add implements broker.Log.
func (s *staging) Add(n record.Number, t record.Time, r record.Record, payload []byte) {
	s.batch.Add(uint64(n), int64(t), s.encoder.Encode(r), payload)
	if confirm, ok := r.(*record.Confirm); ok {
		s.confirms += len(confirm.Messages)
	}
	if s.onRecord != nil {
		s.onRecord(r)
	}
}

// EndCommand implements broker.Log.
func (s *staging) EndCommand() { s.batch.EndCommand() }

// Payload implements broker.Log.
func (s *staging) Payload(n record.Number) ([]byte, bool) {
	if payload, ok := s.batch.Payload(uint64(n)); ok {
		return payload, true
	}
	return s.log.Recent(uint64(n))
}

// flush appends the step's records to the log, and returns how many publishes they confirm.
func (s *staging) flush() (confirms int) {
	if s.batch.Len() > 0 {
		s.log.Append(&s.batch)
		s.batch.Reset()
	}
	confirms, s.confirms = s.confirms, 0
	return confirms
}

// requestCommit has the step's records committed, since it has events.
func (s *staging) requestCommit() {
	switch {
	case s.wait.Pipelined:
		s.log.RequestCommitSoon()
	case s.wait.Single:
		s.log.RequestSharedCommit(uint64(s.wait.Previous))
	default:
		s.log.RequestCommit()
	}
}
