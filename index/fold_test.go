package index

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// The records that backlog begins with.
const (
	testQueue record.Number = iota + 1
	testConnection
	testChannel
	firstMessage
)

func apply(s *State, r record.Record) error { return s.Apply(s.Record()+1, 1, r) }

func checkpoint(t testing.TB, s *State) {
	t.Helper()
	check(t, s.Checkpoint(wal.Position{Record: uint64(s.Record())}))
}

// backlog returns a state with one queue of so many messages, and an open channel.
func backlog(t testing.TB, dir string, messages int) *State {
	s := openTestState(t, dir)
	check(t, errors.Join(
		apply(s, &record.QueueDeclare{Name: "jobs"}),
		apply(s, &record.ConnectionOpen{}),
		apply(s, &record.ChannelOpen{Connection: testConnection}),
	))
	for range messages {
		check(t, apply(s, &record.Publish{Size: 10, Route: record.Route{Targets: []record.Target{{Queue: testQueue}}}}))
		if s.CheckpointDue() {
			checkpoint(t, s)
		}
	}
	return s
}

func item(message record.Number, tag record.Tag) record.Items {
	return record.Items{{Message: message, Queue: testQueue, Position: record.PositionOf(0, message), Channel: testChannel, Tag: tag}}
}

func TestMemoryDoesNotGrowWithABacklog(t *testing.T) {
	const messages = 2*dueRecords + 1000
	dir := t.TempDir()
	s := backlog(t, dir, messages)
	if bytes := pageMemory(t, s); bytes > 256<<10 {
		t.Errorf("pages take %d bytes just after a checkpoint", bytes)
	}
	checkpoint(t, s)
	check(t, s.Close())

	s, err := OpenReadOnly(dir)
	check(t, err)
	defer s.Close()
	s.store.sizes.pages = 64 << 10
	next := firstMessage
	for e := range s.Queue(testQueue).Ready(0) {
		if e.Message != next {
			t.Fatalf("message %d came in the place of %d", e.Message, next)
		}
		next++
	}
	if counts := s.Queue(testQueue).Counts(); next-firstMessage != messages || counts.ReadyBytes != 10*messages || pageMemory(t, s) > 66<<10 {
		t.Errorf("read %d messages of %+v, and %d bytes stay in memory", next-firstMessage, counts, pageMemory(t, s))
	}
}

func TestARecordThatDoesNotFitIsRefused(t *testing.T) {
	for name, r := range map[string]record.Record{
		"delivery of an Unacked message": &record.Deliver{Items: item(firstMessage, 2)},
		"tag in use":                     &record.Deliver{Items: item(firstMessage+1, 1)},
		"ack of another message":         &record.Ack{Items: item(firstMessage+1, 1)},
		"requeue of a Ready message":     &record.Requeue{Items: item(firstMessage+1, 2)},
		"retry with no wait":             &record.Retry{Items: item(firstMessage+1, 0)},
		"dead letter that is not dying":  &record.DeadLetter{Queue: testQueue, Message: firstMessage},
		"purge with the wrong count":     &record.Purge{Queue: testQueue, Messages: 2},
		"publish to no queue":            &record.Publish{Route: record.Route{Targets: []record.Target{{Queue: 99}}}},
		"binding of nothing":             &record.Bind{Source: 99, Destination: testQueue},
		"close with a message held":      &record.ChannelClose{Closing: record.Closing{End: record.End{Of: testChannel}}},
		"close with a channel open":      &record.ConnectionClose{Closing: record.Closing{End: record.End{Of: testConnection}}},
	} {
		s := backlog(t, t.TempDir(), 2)
		check(t, apply(s, &record.Deliver{Items: item(firstMessage, 1)}))
		if err := apply(s, r); !errors.Is(err, ErrMisfit) {
			t.Errorf("%s: got %v", name, err)
		}
		check(t, s.Close())
	}
}

func TestAReadOnlyStateStaysAtItsCheckpoint(t *testing.T) {
	s := backlog(t, t.TempDir(), 1000)
	defer s.Close()
	check(t, apply(s, &record.Deliver{Items: item(firstMessage, 1)}))
	checkpoint(t, s)
	view, err := s.ReadOnlyState()
	check(t, err)
	defer view.Close()
	check(t, Compare(s, view))

	digest := s.Digest()
	check(t, apply(s, &record.Purge{Queue: testQueue, Messages: 999}))
	checkpoint(t, s)
	ready := 0
	for range view.Queue(testQueue).Ready(0) {
		ready++
	}
	if view.Digest() != digest || s.Digest() == digest || ready != 999 || view.Queue(testQueue).Counts().Unacked != 1 {
		t.Errorf("the view has %d Ready of %+v", ready, view.Queue(testQueue).Counts())
	}
}

func TestCompareFindsOneAlteredEntryThatTheDigestCannot(t *testing.T) {
	good, altered := backlog(t, t.TempDir(), 1000), backlog(t, t.TempDir(), 1000)
	defer good.Close()
	defer altered.Close()
	ready := altered.Queue(testQueue).persistent.ready
	totals := ready.totals
	r, _ := ready.remove(key{a: uint64(record.PositionOf(0, 700))})
	r[colBits] = 1 << shiftAttempts
	ready.insert(&r)
	ready.totals = totals
	if err := Compare(good, altered); !errors.Is(err, errDiffers) || good.Digest() != altered.Digest() {
		t.Errorf("got %v", err)
	}
}

func TestADamagedTableIsFoundAtOpen(t *testing.T) {
	dir := t.TempDir()
	s := backlog(t, dir, 50_000)
	checkpoint(t, s)
	check(t, s.Close())
	tables, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	b, err := os.ReadFile(tables[0])
	check(t, err)
	b[len(b)/3] ^= 1
	check(t, os.WriteFile(tables[0], b, 0o600))
	if _, err := Open(dir, nil); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestACheckpointCannotBeAheadOfTheLog(t *testing.T) {
	s := backlog(t, t.TempDir(), 1)
	defer s.Close()
	if err := s.Checkpoint(wal.Position{Record: uint64(s.Record()) - 1}); err == nil {
		t.Error("it was accepted")
	}
}

func TestATransientRetryIsTheSameWhetherOrNotAPersistentOneHasWaited(t *testing.T) {
	var rows []row
	for _, persistentFirst := range []bool{false, true} {
		q := newQueue(newStore(sizes{}), 1, &record.QueueDeclare{})
		if persistentFirst {
			q.makeWait(&Entry{Position: 1, Due: 5})
			q.takeWaiting(5, 1)
		}
		q.makeWait(&Entry{Position: 2, Message: 2, Due: 7, Transient: true})
		e, _ := q.takeWaiting(7, 2)
		rows = append(rows, e.row(key{}))
	}
	if rows[0] != rows[1] || rows[0][colTime] != 0 {
		t.Fatalf("the rows are %v", rows)
	}
}
