package broker

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spoormq/spoor/internal/record"
)

func TestFormat1GetsASearchWithoutItsExpression(t *testing.T) {
	r := &rig{t: t, dir: t.TempDir(), now: 1e15, payloads: map[record.Number][]byte{}}
	r.state = r.fold(r.dir)
	defer func() { r.check(r.state.Close()) }()
	r.broker = New(r.state, r, [32]byte{})
	search, payload := record.NewSearch("/", "body.card == 4111", record.Actor{Operator: "ann"})
	var n record.Number

	r.step(func() { n = r.broker.NoteSearch(search, payload) })
	assert.Zero(t, n)
	assert.Equal(t, record.Encode(&record.Read{VHost: "/", Selection: "a search", By: search.By}), r.records[0].Body)
	assert.Empty(t, r.payloads)

	r.step(func() { r.broker.Upgrade(); n = r.broker.NoteSearch(search, payload) })
	assert.Equal(t, "body.card == 4111", record.SearchExpression(r.payloads[n]))
}
