package wal

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

func randomBlock(rng *rand.Rand) [][]byte {
	payloads := make([][]byte, 1+rng.IntN(1<<rng.IntN(7)))
	for i := range payloads {
		switch size := rng.IntN(1 << rng.IntN(18)); rng.IntN(3) {
		case 0:
			payloads[i] = text(size)
		case 1:
			payloads[i] = noise(rng, size)
		}
	}
	return payloads
}

func TestRandomLogReadsBackAcrossRestarts(t *testing.T) {
	rng, dir, h := seeded(t), t.TempDir(), &history{}
	for range 8 {
		l := startLog(t, dir, Options{SegmentSize: 1 << (8 + rng.IntN(13)), NoCompression: rng.IntN(4) == 0}, h)
		for range 1 + rng.IntN(12) {
			l.commit(randomBlock(rng)...)
		}
		must(t, h.check(t, l.Reader()))
		clean := rng.IntN(2) == 0
		if clean {
			l.stopCleanly()
		} else {
			l.crash()
		}
		if tail := h.checkDir(t, dir); tail.CleanStop != clean || tail.TornBytes != 0 {
			t.Fatalf("after a stop with clean=%v the tail is %+v", clean, tail)
		}
	}
}

func TestOptionsNeverChangeTheChain(t *testing.T) {
	rng := seeded(t)
	var blocks [][][]byte
	for range 20 {
		blocks = append(blocks, randomBlock(rng))
	}
	var want []Position
	for _, options := range []Options{{}, {SegmentSize: 1}, {SegmentSize: 50_000}, {NoCompression: true}} {
		l := startLog(t, t.TempDir(), options, &history{})
		for _, payloads := range blocks {
			l.commit(payloads...)
		}
		if want == nil {
			want = l.ends
		}
		if !slices.Equal(l.ends, want) {
			t.Errorf("%+v gives other positions than the defaults", options)
		}
	}
}

func TestChainCoversRecordsAndNotPayloadBytes(t *testing.T) {
	chain := func(micros int64, body string, payload []byte, ends bool) [32]byte {
		l := startLog(t, t.TempDir(), Options{}, &history{})
		var b Batch
		b.Add(1, micros, []byte(body), payload)
		if ends {
			b.EndCommand()
		}
		l.Append(&b)
		end, err := l.Commit(t.Context(), 1)
		must(t, err)
		return end.Chain
	}
	base := chain(5, "a", []byte("xy"), true)
	if chain(5, "a", []byte("zz"), true) != base {
		t.Error("a payload's bytes change the chain")
	}
	for what, other := range map[string][32]byte{
		"time":           chain(6, "a", []byte("xy"), true),
		"body":           chain(5, "b", []byte("xy"), true),
		"payload length": chain(5, "a", []byte("x"), true),
		"mark":           chain(5, "a", []byte("xy"), false),
	} {
		if other == base {
			t.Errorf("the chain does not cover the %s", what)
		}
	}
}

func TestCompressionWhereItPays(t *testing.T) {
	var stored atomic.Int64
	l := startLog(t, t.TempDir(), Options{Observe: func(s CommitStats) { stored.Add(int64(s.Bytes)) }}, &history{})
	l.commit(slices.Repeat([][]byte{noise(seeded(t), format.ChunkSize)}, 40)...)
	l.commit(slices.Repeat([][]byte{text(format.ChunkSize)}, 100)...)
	l.crash()
	const maxSkippedChunks = 16
	// Compression resumes at most maxSkippedChunks after the noise has ended.
	if got, most := stored.Load(), int64((40+maxSkippedChunks+1)*format.ChunkSize); got < 40*format.ChunkSize || got > most {
		t.Errorf("stored %d bytes, want from %d to %d", got, 40*format.ChunkSize, most)
	}
}

// countReads reopens a log with a count of its reads.
func countReads(t *testing.T, dir string, h *history) (*testLog, *atomic.Int64) {
	var reads atomic.Int64
	return openLog(t, dir, Options{Intercept: func(op, _ string) error {
		if op == "read" {
			reads.Add(1)
		}
		return nil
	}}, h), &reads
}

func TestOpenAndSearchReadLittleOfALongLog(t *testing.T) {
	dir, h := t.TempDir(), &history{}
	l := startLog(t, dir, Options{SegmentSize: 1}, h)
	for range 160 {
		l.commit(nil, nil, nil)
	}
	l.crash()
	l, reads := countReads(t, dir, h)
	if n := reads.Swap(0); n > 5 {
		t.Errorf("Open read %d times", n)
	}
	n, err := l.Reader().RecordAt(h.entries[100].Time)
	must(t, err)
	if n != 101 || reads.Load() > 12 {
		t.Errorf("RecordAt gave record %d after %d reads", n, reads.Load())
	}
	must(t, h.check(t, l.Reader())) // more segments than open files
}

func TestDrainingReadsEachChunkOnce(t *testing.T) {
	dir, h := t.TempDir(), &history{}
	l := startLog(t, dir, Options{}, h)
	l.commit(slices.Repeat([][]byte{text(1024)}, 640)...)
	l.crash()
	l, reads := countReads(t, dir, h)
	_, err := l.Reader().Payload(1)
	must(t, err)
	reads.Store(1)
	for _, e := range h.entries {
		payload, err := l.Reader().Payload(e.Number)
		must(t, err)
		if !bytes.Equal(payload, e.payload) {
			t.Fatalf("record %d has the wrong payload", e.Number)
		}
	}
	if reads.Load() != 80 {
		t.Errorf("80 chunks took %d reads", reads.Load())
	}
}

func TestReadersFollowAWriter(t *testing.T) {
	const records = 300
	l := startLog(t, t.TempDir(), Options{SegmentSize: 2000}, &history{})
	r := l.Reader()
	var followers sync.WaitGroup
	for range 3 {
		followers.Go(func() {
			for next := uint64(1); next <= records; {
				err := r.Wait(t.Context(), next)
				if err == nil {
					err = r.Scan(t.Context(), next, func(got Record) error {
						again, err := r.Record(next)
						if err == nil && (got.Number != next || !bytes.Equal(again.Body, got.Body)) {
							err = errors.New("wrong record")
						}
						next++
						return err
					})
				}
				if err != nil {
					t.Errorf("at record %d: %v", next, err)
					return
				}
			}
		})
	}
	for range records / 2 {
		l.commit(text(100), nil)
	}
	followers.Wait()
	must(t, l.stop())
	wantError(t, r.Wait(t.Context(), records+1), ErrClosed)
}

func TestAnOlderVersionStaysAsItWas(t *testing.T) {
	l := startLog(t, t.TempDir(), Options{}, &history{})
	l.commit(nil)
	old := l.Reader().Current()
	l.commit(nil)
	must(t, l.check(t, l.Reader()))
	dir, err := l.Reader().blockIndex(old, 0)
	must(t, err)
	if len(dir.blocks) != 1 || dir.passed != old.End {
		t.Errorf("a view of one block lists %+v", dir.blocks)
	}
}

func TestReaderRefusesWhatIsNotThere(t *testing.T) {
	l, dir := smallLog(t)
	l.crash()
	r, err := OpenReader(dir)
	must(t, err)
	end := r.End()
	for _, n := range []uint64{0, end.Record + 1} {
		_, err = r.Record(n)
		wantError(t, err, ErrNotFound)
		_, err = r.Payload(n)
		wantError(t, err, ErrNotFound)
	}
	_, err = r.PositionOf(end.Block + 1)
	wantError(t, err, ErrNotFound)
	wantError(t, r.Wait(t.Context(), end.Record+1), ErrClosed)

	ctx, cancel := context.WithCancel(t.Context())
	wantError(t, r.Scan(ctx, 1, func(Record) error { cancel(); return nil }), context.Canceled)
	wantError(t, r.Scan(t.Context(), 1, func(Record) error { return os.ErrExist }), os.ErrExist)

	must(t, r.Close())
	_, err = r.Record(1)
	wantError(t, err, ErrClosed)
}

func TestLocks(t *testing.T) {
	l, dir := smallLog(t)
	_, err := Open(dir, Options{})
	wantError(t, err, ErrLocked)
	_, err = OpenReader(dir)
	wantError(t, err, ErrLocked)
	l.crash()

	before := files(t, dir)
	must(t, os.Chmod(dir, 0o500))
	first, err := OpenReader(dir)
	must(t, err)
	l.checkDir(t, dir)
	_, err = Open(dir, Options{})
	wantError(t, err, ErrLocked)
	must(t, errors.Join(first.Close(), os.Chmod(dir, datadir.DirMode)))
	if !maps.Equal(files(t, dir), before) {
		t.Error("reading changed the directory")
	}
	must(t, openLog(t, dir, Options{}, l.history).Close())

	_, err = OpenReader(filepath.Join(dir, "absent"))
	wantError(t, err, os.ErrNotExist)
}

func TestCacheKeepsToItsLimit(t *testing.T) {
	c := newCache[int, int](3 * (100 + cacheEntryWeight))
	for i := range 10 {
		c.put(i/2, i, 100)
	}
	if got := c.lru.Keys(); !slices.Equal(got, []int{2, 3, 4}) || c.weight != c.limit {
		t.Errorf("the cache holds %v and weighs %d", got, c.weight)
	}
}
