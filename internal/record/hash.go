package record

import (
	"crypto/sha256"

	"github.com/zeebo/blake3"
	"golang.org/x/sys/cpu"
)

// minBLAKE3 is the size from which BLAKE3 is quicker than SHA-256, even on a processor with SHA instructions. Its speed comes
// from hashing several pieces of 1 KiB at once.
const minBLAKE3 = 4 << 10

// PrefersBLAKE3 reports whether a publish in a log of the given format should hash its payload with BLAKE3. The library is fast
// only with AVX2.
func PrefersBLAKE3(size int, format uint32) bool {
	return size >= minBLAKE3 && format >= Format2 && cpu.X86.HasAVX2
}

// HashOf returns a payload's SHA-256, or its BLAKE3.
func HashOf(payload []byte, useBLAKE3 bool) Hash {
	if useBLAKE3 {
		return blake3.Sum256(payload)
	}
	return sha256.Sum256(payload)
}

// HasPayload reports whether r is of a type that has a payload.
func HasPayload(r Record) bool { return RefsOf(r).Payload != nil }

// IsPayloadOf reports whether payload has the hash that is stored in r.
func IsPayloadOf(r Record, payload []byte) bool {
	publish, isPublish := r.(*Publish)
	want := RefsOf(r).Payload
	return want != nil && *want == HashOf(payload, isPublish && publish.BLAKE3)
}

// MatchesPayload is IsPayloadOf for a record's body.
func MatchesPayload(body, payload []byte) bool {
	r, _ := Decode(body)
	return IsPayloadOf(r, payload)
}
