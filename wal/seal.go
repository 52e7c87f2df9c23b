package wal

import (
	"context"
	"sync"
	"time"

	"github.com/spoormq/spoor/wal/format"
)

// Pump calls take whenever the open block is due, until take or the Group fails.
// take calls Seal, and returns once there is room for the next block. When ctx
// ends, it takes what has been appended and returns nil.
//
// A log that falls idle gets one empty block, so that no record stays in the
// last block, where decay would pass for a torn write.
func (g *Group) Pump(ctx context.Context, take func() error) error {
	stopPacking := make(chan struct{})
	var packer sync.WaitGroup
	packer.Go(func() { g.packAhead(stopPacking) })
	defer packer.Wait()
	defer close(stopPacking)

	timer := time.NewTimer(g.idle)
	defer timer.Stop()
	for busy := false; ; {
		stopping := g.waitForWork(ctx, timer, busy)
		records, _, err := g.pending()
		if err != nil || (stopping && records == 0) {
			return err
		}
		if err := take(); err != nil || stopping {
			return err
		}
		if busy = g.last.Count > 0; !busy {
			g.releaseMemory()
		}
	}
}

// pending returns the number of records in the open block, whether they should
// go at once, and the Group's failure.
func (g *Group) pending() (records uint32, urgent bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	open := g.open
	awaited := g.awaited > g.appended-uint64(open.count)
	return open.count, open.count > 0 && (awaited || open.size >= fullBlock) || g.blockWanted.Load(), g.failure
}

// waitForWork returns when the open block is due: it is urgent, it has
// lingered, or it is the empty block that ends a busy time.
func (g *Group) waitForWork(ctx context.Context, timer *time.Timer, busy bool) (stopping bool) {
	var due <-chan time.Time
	for lingering := false; ; {
		records, urgent, err := g.pending()
		switch {
		case err != nil || urgent:
			return ctx.Err() != nil
		case records > 0 && !lingering:
			timer.Reset(g.linger)
			due, lingering = timer.C, true
		case busy && due == nil:
			timer.Reset(g.idle)
			due = timer.C
		}
		select {
		case <-g.work:
		case <-due:
			return false
		case <-ctx.Done():
			return true
		}
	}
}

// packAhead compresses the open block's full chunks while Pump waits for the disk.
func (g *Group) packAhead(stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case <-g.packable:
		}
		g.packing.Lock()
		g.mu.Lock()
		payloads := g.open.payloads
		g.mu.Unlock()
		g.packer.Pack(payloads, false)
		g.packing.Unlock()
	}
}

// Seal swaps the open block for an empty one, and returns it encoded, valid
// until the next call. In a cluster, it has the leader's term and names the last
// block that is committed. On a single node both are 0.
func (g *Group) Seal(term uint64) []byte {
	g.packing.Lock()
	defer g.packing.Unlock()
	g.mu.Lock()
	b, lastTime := g.open, g.appendedTime
	g.open, g.inFlight = g.spare, append(g.inFlight, b.size)
	g.blockWanted.Store(false)
	g.mu.Unlock()

	h := g.last.Next(g.log.LogID, lastTime)
	if h.Count = b.count; b.count > 0 {
		h.Time = b.time
	}
	if term != 0 {
		h.Term, h.Commit = term, g.committed.Load().Block
	}
	g.packer.Pack(b.payloads, true)
	sealed := g.packer.Seal(g.sealed[:0], &h, b.records)
	if g.sealed, g.last = sealed, h; len(sealed) > oversizeBlock {
		g.sealed = nil
		g.packer.ReleaseChunks()
	}

	clear(b.payloads)
	*b = openBlock{records: b.records[:0], payloads: b.payloads[:0]}
	g.spare = b
	return sealed
}

// releaseMemory lets go of what only a busy log needs.
func (g *Group) releaseMemory() {
	g.recent.trim(0, g.committed.Load().Record)
	g.log.dropCaches()
	g.sealed, g.spare = nil, &openBlock{}

	g.packing.Lock()
	defer g.packing.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open.count == 0 {
		g.open, g.packer = &openBlock{}, format.Packer{Compress: g.packer.Compress}
	}
}
