package broker

import "github.com/spoormq/spoor/internal/record"

// NoteSearch logs a search with its expression as an erasable payload, and returns its number. Format 1 cannot store
// that payload, so there the expression is left out and the number is 0.
func (b *Broker) NoteSearch(r *record.Search, payload []byte) record.Number {
	if b.awaitsUpgrade() {
		b.emit(&record.Read{VHost: r.VHost, Selection: record.ReadBySearch, By: r.By})
		return 0
	}
	return b.emitWithPayload(r, payload)
}

// NoteHashRead logs that a user's password hash was read, or with [Any] all users' hashes.
func (b *Broker) NoteHashRead(user string, by record.Actor) {
	what := record.ReadOfHashes
	if user != Any {
		what += ": user " + user
	}
	b.emit(&record.Read{Selection: what, By: by})
}
