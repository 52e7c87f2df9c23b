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
		w.release(inFlightBlock{waiters: clients, sealedAt: now.Add(-time.Second)}, 0, 1, now)
		for range returning {
			w.arrive(1, true, now)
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
	if w.backoff >= 1 {
		t.Fatalf("the clients return again, but the pause is still %v", w.backoff)
	}
}

func TestSlowerClientsDoNotSetThePace(t *testing.T) {
	const clients, took = 64, time.Millisecond
	// pauses reports whether the waits pause, if the first and the last clients to return take so much longer than those before.
	pauses := func(first, last time.Duration) bool {
		var w gathering
		now := time.Now()
		w.release(inFlightBlock{waiters: clients, sealedAt: now.Add(-took)}, 0, 1, now)
		now = now.Add(first)
		for i := range clients {
			if i == clients*3/4 {
				now = now.Add(last)
			}
			w.arrive(1, i > 0, now)
		}
		w.end(now)
		return w.pause > 0
	}
	if pauses(2*took, took/2) {
		t.Error("a round trip that is the same for all, or a lull of half a commit, ended the waits")
	}
	if !pauses(0, took) {
		t.Error("the quick clients go on waiting for the slow")
	}
}

func TestASecondCommitAddsToTheWaitWithinItsBound(t *testing.T) {
	const took = 400 * time.Microsecond
	var w gathering
	began := time.Now()
	w.release(inFlightBlock{waiters: minGathered, sealedAt: began.Add(-took)}, 0, 1, began)
	if wait := w.until.Sub(began); wait != minGathered*gatherPerWaiter+took/2 {
		t.Fatalf("a wait of %v", wait)
	}
	w.release(inFlightBlock{waiters: minGathered, sealedAt: began}, 1, 2, began.Add(maxGather-1))
	w.arrive(1, false, began.Add(maxGather-1))
	if wait := w.until.Sub(began); wait != maxGather || w.missing != 2*minGathered-1 {
		t.Fatalf("a wait of %v for %d clients", wait, w.missing)
	}
}
