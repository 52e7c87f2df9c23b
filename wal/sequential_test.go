package wal

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
)

func TestASequentialReaderAgreesWithPayload(t *testing.T) {
	t.Parallel()
	rng := seeded(t)
	l := startLog(t, t.TempDir(), Options{SegmentSize: 1 << 18}, &history{})
	for range 30 {
		l.commit(randomBlock(rng)...)
	}
	l.commit(orders()[:200]...)
	r := l.Reader()
	compare := func() {
		t.Helper()
		r.forgetPayloads(r.End().Record)
		for _, stride := range []int{1, 3, 40} {
			s := r.Sequential()
			// Now and then it steps back.
			for n := 1; n <= len(l.entries)+stride; n = max(1, n+1+rng.IntN(stride)-rng.IntN(50)/49*5) {
				got, err := s.Payload(uint64(n))
				want, wantErr := r.Payload(uint64(n))
				if !bytes.Equal(got, want) || fmt.Sprint(err) != fmt.Sprint(wantErr) {
					t.Fatalf("record %d gives %d bytes and %v, expected %d bytes and %v", n, len(got), err, len(want), wantErr)
				}
			}
		}
	}
	compare()
	must(t, l.archiveQueued(func(uint64) bool { return rng.IntN(100) == 0 }))
	compare()
	damaged := flipChunk(t, r, r.End().Record-100)
	compare()
	_, err := r.Sequential().Payload(slices.Max(damaged))
	wantError(t, err, ErrDamaged)
}
