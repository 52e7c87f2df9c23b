package wal

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// flipChunk flips a bit in the chunk of a record's payload, and returns the chunk's records.
func flipChunk(t *testing.T, r *Reader, number uint64) []uint64 {
	t.Helper()
	c, i, err := r.contentsFor(r.Current(), number)
	must(t, err)
	k, data := c.Chunks[c.Slots[i].Chunk], readFile(t, c.Segment.Path)
	data[k.Offset+int64(k.StoredSize/2)] ^= 4
	writeFile(t, c.Segment.Path, data)
	return c.RecordsIn(c.Slots[i].Chunk)
}

// wantDamaged checks that verification finds just these payloads damaged, and that none of them is served.
func (l *testLog) wantDamaged(want ...uint64) {
	l.t.Helper()
	r := l.Reader()
	must(l.t, r.RecheckDamage(l.t.Context()))
	err := r.Verify(l.t.Context(), func(got Record, payload []byte) error {
		if payload != nil && !bytes.Equal(payload, l.entries[got.Number-1].payload) {
			l.t.Errorf("record %d has the wrong payload", got.Number)
		}
		return nil
	}, func(Position) error { return nil })
	var listed []uint64
	chunks, _ := errors.AsType[logdir.DamagedChunks](err)
	for _, chunk := range chunks {
		listed = append(listed, chunk.Records...)
	}
	if known := r.Damaged().ToArray(); !slices.Equal(listed, want) || !slices.Equal(known, want) || len(want) == 0 && err != nil {
		l.t.Fatalf("verification lists %v and the reader knows of %v, want %v: %v", listed, known, want, err)
	}
	r.forgetPayloads(r.End().Record)
	for _, n := range want {
		_, err := r.Payload(n)
		wantError(l.t, err, ErrDamaged)
	}
}

func TestALogOpensPastADamagedChunk(t *testing.T) {
	t.Parallel()
	for _, number := range []uint64{2, 10, 13} { // in an old segment, the one before the last, and the last block
		l, dir := smallLog(t)
		want := flipChunk(t, l.Reader(), number)
		l.stopCleanly()
		l = startLog(t, dir, Options{}, l.history)
		l.wantDamaged(want...)
		// It is now in the open segment, or before it, with no clean stop to prove it committed.
		l.commit(text(9))
		l.crash()
		l = startLog(t, dir, Options{}, l.history)
		if l.wantDamaged(want...); l.Reader().End().Record != uint64(len(l.entries)) {
			t.Errorf("the log ends at %+v", l.Reader().End())
		}
	}
}

func TestRewritesCarryADamagedChunkOver(t *testing.T) {
	t.Parallel()
	rng := seeded(t)
	l := startLog(t, t.TempDir(), Options{SegmentSize: 1000}, &history{})
	l.grow(rng, 30)
	chunk := flipChunk(t, l.Reader(), 6)
	if !slices.Equal(chunk, []uint64{6, 7, 8}) {
		t.Fatalf("the chunk has records %v", chunk)
	}
	must(t, l.archiveAll())
	l.wantDamaged(chunk...)

	// The archive has the same bytes, so undoing the flip makes them intact.
	changed := l.Reader().DamageChanged()
	flipChunk(t, l.Reader(), 6)
	l.wantDamaged()
	<-changed
	flipChunk(t, l.Reader(), 6)

	m := newModel(l.history)
	m.erased = []uint64{7}
	must(t, m.apply(l))
	l.wantDamaged(6, 8)

	m.kept = Kept{Base: 100, Time: l.entries[99].Time, Payloads: 100}
	m.records, m.payloads = roaring64.BitmapOf(6, 8, 10), roaring64.BitmapOf(8, 10)
	must(t, m.apply(l))
	l.wantDamaged(8)
	must(t, l.Reader().CheckPayload(10))

	m.payloads.Remove(8)
	must(t, m.apply(l))
	l.wantDamaged()
}

func TestPatchPayloadsReplacesDamagedOnes(t *testing.T) {
	t.Parallel()
	for _, archived := range []bool{false, true} {
		l := startLog(t, t.TempDir(), Options{SegmentSize: 1000}, &history{})
		if l.grow(seeded(t), 9); archived {
			must(t, l.archiveAll())
		}
		damaged, path := flipChunk(t, l.Reader(), 6), l.Reader().Current().Segments[0].Path
		intact := map[uint64][]byte{}
		for _, n := range damaged[1:] {
			intact[n] = l.entries[n-1].payload
		}
		var patched bytes.Buffer
		left, err := salvage.PatchPayloads(&patched, bytes.NewReader(readFile(t, path)), intact)
		if err != nil || !slices.Equal(left, damaged[:1]) {
			t.Fatalf("of %v, %v are left: %v", damaged, left, err)
		}
		l.stopCleanly()
		writeFile(t, path, patched.Bytes())
		startLog(t, l.Reader().Dir(), Options{}, l.history).wantDamaged(left...)
	}
}
