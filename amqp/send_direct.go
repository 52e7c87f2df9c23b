package amqp

import (
	"errors"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
)

// maxDirectBytes bounds a direct write, and each payload in it.
const maxDirectBytes = 32 << 10

var errNotDirect = errors.New("the event needs the sender's goroutine")

// trySend writes the outbox's events on the goroutine that has posted them, which is usually the log's. So it never
// waits for the client, the disk, memory or the engine. It reports false if it leaves anything to the sender's goroutine.
func (s *sender) trySend() bool {
	if !s.mu.TryLock() {
		return false
	}
	defer s.mu.Unlock()
	if s.buffer != nil || s.ended {
		return false
	}
	s.takeBuffer()
	s.batches = s.outbox.Take(s.batches)
	if owed := s.owedCredit; !s.encodeDirect() {
		s.owedCredit, s.batches = owed, nil
		s.outbox.PutBack()
		s.releaseBuffer()
		return false
	}
	if s.outbox.Release(); !s.tryFlush() {
		return false
	}
	s.releaseBuffer()
	return s.owedCredit < creditBatch
}

// encodeDirect reports whether all the batches are in the buffer.
func (s *sender) encodeDirect() bool {
	s.direct = true
	defer func() { s.direct = false }()
	for e := range eventsOf(s.batches) {
		if !canEncodeTwice(e) || len(s.buffer)+int(e.Size) > maxDirectBytes || s.sendOne(e) != nil {
			return false
		}
	}
	return true
}

// canEncodeTwice excludes heartbeats and the close handshakes, whose encoding starts timers and changes the session.
func canEncodeTwice(e *event.Event) bool {
	return e.Channel != 0 && !event.Is[event.Failed](e) && !event.Is[event.Aborted](e)
}

func (s *sender) recentPayload(n record.Number) ([]byte, error) {
	if payload, ok := s.engine.RecentPayload(n); ok && len(payload) <= maxDirectBytes {
		return payload, nil
	}
	return nil, errNotDirect
}
