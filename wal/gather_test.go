package wal

import (
	"testing"
	"testing/synctest"
	"time"
)

// waiters are clients that each have one message at a time in a log.
type waiters struct {
	*testLog
	previous []uint64
}

// startWaiters returns once a block with a message of each client has been committed.
func startWaiters(t *testing.T, clients int) *waiters {
	t.Helper()
	w := &waiters{startLog(t, t.TempDir(), Options{}, &history{}), make([]uint64, clients)}
	w.sendTogether()
	return w
}

// sendTogether puts a message of every client into one block.
func (w *waiters) sendTogether() {
	w.packing.Lock()
	for i := range w.previous {
		w.request(i)
	}
	w.packing.Unlock()
	synctest.Wait()
}

func (w *waiters) request(client int) {
	n := w.add(text(10))
	w.RequestSharedCommit(w.previous[client])
	w.previous[client] = n
}

// send reports whether the client's message is committed without delay.
func (w *waiters) send(client int) bool {
	w.request(client)
	return w.allCommitted()
}

func (w *waiters) allCommitted() bool {
	synctest.Wait()
	return w.Reader().End().Record == uint64(len(w.entries))
}

func TestABlockWaitsForTheClientsThatTheLastReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients = 2 * stragglerShare
		w := startWaiters(t, clients)
		for i := range clients - 2 {
			if committed, want := w.send(i), i == clients-3; committed != want {
				t.Fatalf("after %d of %d clients, committed is %t", i+1, clients, committed)
			}
		}
	})
}

func TestAFewClientsNeverWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if w := startWaiters(t, minGathered-1); !w.send(0) {
			t.Fatal("the block waited")
		}
	})
}

func TestAnotherRequestEndsTheWaitForClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWaiters(t, minGathered)
		if w.send(0) {
			t.Fatal("the block did not wait")
		}
		if w.RequestCommit(); !w.allCommitted() {
			t.Fatal("another client had to wait too")
		}
	})
}

func TestNewClientsDoNotStandInForThoseAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWaiters(t, minGathered)
		clear(w.previous)
		if w.sendTogether(); w.allCommitted() {
			t.Fatal("the block did not wait")
		}
		if time.Sleep(minGathered * gatherPerWaiter); !w.allCommitted() {
			t.Fatal("the wait did not end")
		}
	})
}

func TestWaitsInVainAreShortAndBecomeRare(t *testing.T) {
	const commits, clients = 100 * maxGatherPause, 1000
	var w gathering
	now, waits := time.Now(), 0
	commit := func(returning int) {
		w.release(clients, 0, 1, now, time.Second)
		for range returning {
			w.arrive(1)
		}
		if w.missing > 0 {
			if waits++; w.until.Sub(now) > maxGather {
				t.Fatalf("a wait of %v", w.until.Sub(now))
			}
			now = w.until
		}
		w.end(now)
	}
	for range commits {
		commit(0)
	}
	if waits == 0 || waits > commits/maxGatherPause+10 {
		t.Fatalf("%d of %d blocks waited in vain", waits, commits)
	}
	for range 2 * maxGatherPause {
		commit(clients)
	}
	if w.backoff != 0 {
		t.Fatalf("the clients return again, but the pause is still %d", w.backoff)
	}
}
