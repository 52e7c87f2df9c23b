package record

import "crypto/sha256"

// Vouches reports whether a record's body holds the hash of a payload.
func Vouches(body, payload []byte) bool {
	r, _ := Decode(body)
	hash, ok := PayloadHash(r)
	return ok && hash == sha256.Sum256(payload)
}
