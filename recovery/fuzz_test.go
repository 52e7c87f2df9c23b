package recovery

import (
	"crypto/ed25519"
	"encoding/json"
	"testing"
	"time"

	"github.com/spoormq/spoor/recovery/attest"
)

// FuzzHead demands that only the head that was signed passes as signed with its key,
// and that a log agrees with no head at another record than its own.
func FuzzHead(f *testing.F) {
	// Each fuzzing process has a log of its own, so the seed must not depend on it.
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	signed := attest.Head{Log: "00ff", Block: 3, Record: 9, Chain: "abcd"}
	signed.Sign(key, time.Unix(1e9, 0))
	exported, err := json.Marshal(signed)
	must(f, err)
	f.Add(exported, uint64(0), uint64(0))

	r := start(f, f.TempDir(), Options{})
	r.traffic(2)
	r.commit()
	log := r.Log.Reader()
	own, err := attest.HeadOf(log)
	must(f, err)

	f.Fuzz(func(t *testing.T, data []byte, block, record uint64) {
		var h attest.Head
		if json.Unmarshal(data, &h) == nil && h.SignedBy(key.Public().(ed25519.PublicKey)) && !sameClaim(h, signed) {
			t.Fatalf("%+v passes as signed", h)
		}
		h = own
		h.Block, h.Record = h.Block+block, h.Record+record
		h.Sign(key, signed.Signed)
		if fault, err := headFault(log, &h); fault == "" && err == nil && record != 0 {
			t.Fatalf("%+v passes for this log", h)
		}
	})
}

func sameClaim(a, b attest.Head) bool {
	return a.Log == b.Log && a.Block == b.Block && a.Record == b.Record && a.Chain == b.Chain && a.Signed.Equal(b.Signed)
}
