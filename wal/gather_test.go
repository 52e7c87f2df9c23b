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
	w.mu.Lock()
	w.gathering.trial.on = true
	w.mu.Unlock()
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

// shareOfWaits returns the share of blocks that wait, if a commit with all of 64 clients comes after so long, and one without
// waiting has a third of them and takes a millisecond. Unless they return, each wait runs out.
func shareOfWaits(w *gathering, gathered time.Duration, theyReturn bool) float64 {
	const commits, clients = 100_000, 64
	now, waits := w.trial.lastCommit, 0
	for range commits {
		b := inFlightBlock{waiters: clients / 3, sealedAt: now}
		if w.missing > 0 {
			waits, b.waiters, b.sealedAt = waits+1, clients, w.until
			if theyReturn {
				w.missing, b.sealedAt = 0, now.Add(gathered-time.Millisecond)
			}
		}
		w.end(b.sealedAt)
		now = b.sealedAt.Add(time.Millisecond)
		w.release(b, 0, 1, now)
	}
	return float64(waits) / commits
}

func TestBlocksWaitOnlyWhileThatRaisesTheRate(t *testing.T) {
	w := gathering{trial: gatherTrial{lastCommit: time.Now()}}
	for _, c := range []struct {
		name        string
		gathered    time.Duration
		theyReturn  bool
		least, most float64
	}{
		{"quick clients", 2 * time.Millisecond, true, 0.85, 0.9},
		{"no gain", 3 * time.Millisecond, true, 0.002, 0.02},
		{"slower clients set the pace", 4 * time.Millisecond, true, 0.002, 0.005},
		{"clients that do not return", 0, false, 0.0005, 0.002},
		{"quick clients again", 2 * time.Millisecond, true, 0.7, 0.9},
	} {
		if share := shareOfWaits(&w, c.gathered, c.theyReturn); share < c.least || share > c.most {
			t.Errorf("%s: %.4f of the blocks wait", c.name, share)
		}
	}
}

func TestASecondCommitAddsToTheWaitWithinItsBound(t *testing.T) {
	const took = 400 * time.Microsecond
	w := gathering{trial: gatherTrial{on: true}}
	began := time.Now()
	w.release(inFlightBlock{waiters: minGathered, sealedAt: began.Add(-took)}, 0, 1, began)
	if wait := w.until.Sub(began); wait != minGathered*gatherPerWaiter+took/2 {
		t.Fatalf("a wait of %v", wait)
	}
	w.release(inFlightBlock{waiters: minGathered, sealedAt: began}, 1, 2, began.Add(maxGather-1))
	w.arrive(1)
	if wait := w.until.Sub(began); wait != maxGather || w.missing != 2*minGathered-1 {
		t.Fatalf("a wait of %v for %d clients", wait, w.missing)
	}
}
