package wal

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/format"
)

// archiveQueued archives every record, with the given ones still queued.
func (l *testLog) archiveQueued(queued func(uint64) bool) error {
	return l.maintain(func(mt *archive.Maintenance) error {
		mt.FileSize = 0
		mt.Queued = func(context.Context) (func(uint64) bool, error) { return queued, nil }
		err := mt.CloseLastSegment(l.t.Context())
		for found := true; found && err == nil; {
			found, err = mt.Archive(l.t.Context())
		}
		return err
	})
}

// wantPayloadsInAnyOrder reads every record's payload twice, shuffled, and compares them only once all have been read.
func (l *testLog) wantPayloadsInAnyOrder(rng *rand.Rand) {
	l.t.Helper()
	r := l.Reader()
	r.forgetPayloads(r.End().Record)
	order := slices.Concat(rng.Perm(len(l.entries)), rng.Perm(len(l.entries)))
	payloads := make([][]byte, len(order))
	for i, at := range order {
		_, indexed, err := r.indexedPayload(r.Current(), l.entries[at].Number)
		if must(l.t, err); indexed != l.entries[at].HasPayload {
			l.t.Fatalf("the index has record %d: %t", at+1, indexed)
		}
		if rng.IntN(2) == 0 {
			r.lastChunk.Store(nil)
			r.chunks.purge()
		}
		if payloads[i], err = r.Payload(l.entries[at].Number); indexed {
			must(l.t, err)
		} else {
			wantError(l.t, err, ErrNoPayload)
		}
	}
	for i, at := range order {
		if e := l.entries[at]; !bytes.Equal(payloads[i], e.payload) || (payloads[i] != nil) != e.HasPayload {
			l.t.Fatalf("record %d has the wrong payload", e.Number)
		}
	}
}

func TestPayloadsReadBackInAnyOrder(t *testing.T) {
	t.Parallel()
	rng := seeded(t)
	l := startLog(t, t.TempDir(), Options{SegmentSize: 1 << 18}, &history{})
	for range 60 {
		l.commit(randomBlock(rng)...)
	}
	l.wantPayloadsInAnyOrder(rng)
	must(t, l.archiveQueued(func(uint64) bool { return rng.IntN(8) == 0 }))
	l.wantPayloadsInAnyOrder(rng)
}

// archivedBlock returns a log with 200 payloads of 1 KiB in one merged block.
func archivedBlock(t *testing.T, queued func(uint64) bool) *testLog {
	l := startLog(t, t.TempDir(), Options{}, &history{})
	l.commit(orders()[:200]...)
	must(t, l.archiveQueued(queued))
	l.Reader().forgetPayloads(200)
	return l
}

func TestOnlyQueuedPayloadsAreArchivedInSmallChunks(t *testing.T) {
	t.Parallel()
	r := archivedBlock(t, func(n uint64) bool { return n == 100 }).Reader()
	c, _, err := r.contentsFor(r.Current(), 1)
	must(t, err)
	var sizes []int
	for i := range c.Chunks {
		sizes = append(sizes, len(c.RecordsIn(uint32(i))))
	}
	if want := []int{64, 35, 8, 64, 29}; !slices.Equal(sizes, want) {
		t.Errorf("the chunks have %v payloads, want %v", sizes, want)
	}
}

func TestAScatteredReadCachesOnlyItsPayload(t *testing.T) {
	t.Parallel()
	l := archivedBlock(t, func(uint64) bool { return false })
	l.crash()
	l, reads := countReads(t, l.Reader().Dir(), l.history)
	r := l.Reader()
	_, err := r.findRecord(r.Current(), 100)
	must(t, err)
	reads.Store(0)
	for range 2 {
		_, err = r.Payload(100)
		must(t, err)
	}
	if reads.Load() != 2 || r.blocks.size() > 0 || r.chunks.size() > 2048 {
		t.Errorf("it took %d reads, and cached %d bytes of records and %d of payloads", reads.Load(), r.blocks.size(), r.chunks.size())
	}
}

// storedIndex returns an archive file's bytes, and in them the first block's header, records section and payload index.
func storedIndex(t *testing.T, path string) (file, header, records, index []byte) {
	file = readFile(t, path)
	_, n := binary.Uvarint(file)
	h, err := format.DecodeHeader(file[n:])
	must(t, err)
	header, records = file[n:][:format.HeaderSize], file[n+format.HeaderSize:][:h.RecordsSize]
	return file, header, records, records[:h.StoredIndexSize(records)]
}

func TestADamagedPayloadIndexGivesNoWrongPayload(t *testing.T) {
	t.Parallel()
	l := archivedBlock(t, func(uint64) bool { return true })
	r := l.Reader()
	path := r.Current().Segments[0].Path
	file, _, _, index := storedIndex(t, path)
	if len(index) == 0 {
		t.Fatal("the block has no payload index")
	}
	for i := range index {
		index[i] ^= 1 << (i % 8)
		writeFile(t, path, file)
		r.dropCaches()
		if _, err := r.Payload(100); !errors.Is(err, ErrDamaged) {
			t.Fatalf("with byte %d flipped: %v", i, err)
		}
		index[i] ^= 1 << (i % 8)
	}
}

func TestVerifyComparesThePayloadIndexWithTheRecords(t *testing.T) {
	t.Parallel()
	l := archivedBlock(t, func(uint64) bool { return true })
	path := l.Reader().Current().Segments[0].Path
	file, header, records, index := storedIndex(t, path)
	seal := func(into, data []byte) {
		binary.LittleEndian.PutUint32(into, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
	}
	end := len(index) - 4
	index[end-3]++ // the last payload's record
	seal(index[end:], index[:end])
	seal(header[84:], records)
	seal(header[156:], header[:156])
	writeFile(t, path, file)
	must(t, l.Reader().Scan(t.Context(), 1, func(Record) error { return nil }))
	wantError(t, l.verify(t, l.Reader()), ErrDamaged)
}

func TestSlowChunkReadsCountAsDiskWaits(t *testing.T) {
	t.Parallel()
	l := startLog(t, t.TempDir(), Options{Intercept: func(op, _ string) error {
		if op == "read" {
			time.Sleep(time.Millisecond)
		}
		return nil
	}}, &history{})
	for rng := seeded(t); !slices.ContainsFunc(l.entries, func(e entry) bool { return len(e.payload) > 0 }); {
		l.commit(randomBlock(rng)...)
	}
	r := l.Reader()
	r.forgetPayloads(r.End().Record)
	for _, e := range l.entries {
		if e.HasPayload {
			_, err := r.Payload(e.Number)
			must(t, err)
		}
	}
	if waits, reads := r.DiskWaits(), r.chunkReads.Load(); reads == 0 || waits != reads {
		t.Fatalf("%d of %d slow reads were counted", waits, reads)
	}
}
