package wal

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRecentHasExactlyThePayloadsThatWereNotTrimmed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var r recent
	var kept []numberedPayload
	var last uint64
	size := 0
	for range 100 {
		var b Batch
		for range random.IntN(3 * recentPage) {
			var payload []byte
			if last++; random.IntN(3) > 0 {
				payload = []byte{byte(last), byte(last >> 8)}[:random.IntN(3)]
				kept, size = append(kept, numberedPayload{last, payload}), size+len(payload)+recentOverhead
			}
			b.Add(last, 0, nil, payload)
		}
		r.add(&b)
		limit, committed := random.IntN(4)*size/3, last-random.Uint64N(2)*last/100
		r.trim(limit, committed)
		for ; size > limit && kept[0].number <= committed; kept = kept[1:] {
			size -= len(kept[0].data) + recentOverhead
		}
		var found []numberedPayload
		for n := range last + 2 {
			if payload, ok := r.get(n); ok {
				found = append(found, numberedPayload{n, payload})
			}
		}
		require.Equal(t, append([]numberedPayload(nil), kept...), found)
		require.Equal(t, size, r.bytes())
	}
}

func TestRecentExceedsItsUsualSizeOnlyForLargePayloads(t *testing.T) {
	const limit = 3 * usualRecent
	for size, most := range map[int]int{largeInRecent / 4: usualRecent, 2 * largeInRecent: limit} {
		var r recent
		var b Batch
		payload := make([]byte, size)
		for n := range uint64(200) {
			b.Add(n+1, 0, nil, payload)
		}
		r.add(&b)
		r.trim(limit, 200)
		require.Equal(t, most-most%(size+recentOverhead), r.bytes())
	}
}
