package broker

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A watchedLock lets a test take steps between a scan's slices.
type watchedLock struct {
	between func()
	err     error
	held    bool
	slices  int
}

func (l *watchedLock) Lock() error {
	l.held, l.slices = l.err == nil, l.slices+1
	return l.err
}

func (l *watchedLock) Unlock() {
	if l.held = false; l.between != nil {
		l.between()
	}
}

func TestAScanTakesTheLockForASliceAtATime(t *testing.T) {
	const n = 5 * scanBatch
	r := newRig(t)
	r.runAll(slices.Concat(repeatLine(n, "queue q#"), repeatLine(n, "exchange x# type=direct"), repeatLine(n, "bind q0 exchange=x0 key=#"),
		repeatLine(n, "consume q0 as=c#"), repeatLine(n, "set global p# 1"))...)
	for name, count := range map[string]func(*Scan) int{
		"queues":        func(s *Scan) int { return len(Sorted(s.Queues(Any, Any))) },
		"exchanges":     func(s *Scan) int { return len(Sorted(s.Exchanges("/", Any))) - len(StandardExchanges("/")) - 1 },
		"bindings from": func(s *Scan) int { return len(Sorted(s.BindingsFrom("/", "x0"))) },
		"bindings to":   func(s *Scan) int { return len(Sorted(s.BindingsTo("/", "q0", true))) },
		"parameters":    func(s *Scan) int { return len(Sorted(s.Parameters())) },
		"consumers":     func(s *Scan) int { return len(Sorted(s.Clients(Any, nil))[0].Channels[0].Consumers) },
	} {
		var lock watchedLock
		require.Equal(t, n, count(r.broker.Scan(&lock)), name)
		require.Greater(t, lock.slices, n/scanBatch, name)
		require.False(t, lock.held, name)
	}
}

func TestAScanHasWhatLastsAndNothingNew(t *testing.T) {
	const n = 3 * scanBatch
	r := newRig(t)
	r.runAll(slices.Concat(repeatLine(n, "queue lasting#"), repeatLine(n, "queue passing#"))...)
	var lock watchedLock
	s := r.broker.Scan(&lock)
	changes := slices.Concat(repeatLine(n, "delete passing#"), repeatLine(4*n, "queue new#"))
	lock.between = func() { r.runAll(changes...); changes = nil }

	seen := map[string]int{}
	for q := range s.Queues(Any, Any) {
		require.False(t, lock.held, "the caller has an item under the lock")
		seen[strings.TrimRight(q.Name, "0123456789")]++
	}
	require.Equal(t, n, seen["lasting"])
	require.Less(t, seen["passing"], scanBatch)
	require.Zero(t, seen["new"])
}

func TestAScanEndsWithItsLockOrItsCaller(t *testing.T) {
	r := newRig(t)
	r.runAll(repeatLine(3*scanBatch, "queue q#")...)
	var lock watchedLock
	s := r.broker.Scan(&lock)
	for range s.Queues(Any, Any) {
		break
	}
	require.False(t, lock.held)
	require.NoError(t, s.Err())

	lock.between = func() { lock.err = context.Canceled }
	require.Len(t, Sorted(s.Queues(Any, Any)), scanBatch)
	require.ErrorIs(t, s.Err(), context.Canceled)
}

func TestTrafficCountsAChannelOnceIfItClosesDuringAScan(t *testing.T) {
	const n = 2 * scanBatch
	r := newRig(t)
	r.runAll(repeatLine(n, "publish m client=#")...)
	var lock watchedLock
	s := r.broker.Scan(&lock)
	closes := repeatLine(n, "close client=#")
	lock.between = func() { r.runAll(closes...); closes = nil }
	all, byVHost := s.Traffic()
	require.EqualValues(t, n, all.Published)
	require.EqualValues(t, n, byVHost["/"].Published)
}
