package record

import (
	"crypto/rand"
	"crypto/sha256"
)

const searchSalt = 16

// WhereNotKept ends the Selection of a replay that has an expression, and stands for it.
const WhereNotKept = "where=(not kept)"

// Search says that someone searched payloads. An expression holds what was
// looked for, so it is this record's payload, which retention and erasure reach.
type Search struct {
	// VHost is empty for a search of all.
	VHost string
	Hash  Hash
	By    Actor
}

// NewSearch returns the record of a search, and its payload.
func NewSearch(vhost, expression string, by Actor) (*Search, []byte) {
	payload := make([]byte, searchSalt, searchSalt+len(expression))
	_, _ = rand.Read(payload)
	payload = append(payload, expression...)
	return &Search{VHost: vhost, Hash: sha256.Sum256(payload), By: by}, payload
}

// SearchExpression returns the expression in a Search's payload.
func SearchExpression(payload []byte) string { return string(payload[min(searchSalt, len(payload)):]) }

func (*Search) kind() kind { return kindSearch }
func (r *Search) fields(c *codec) {
	c.text(&r.VHost)
	c.fixed(r.Hash[:])
	r.By.fields(c)
}
