// Package reference collects the records that states refer to, which retention and repair must keep. It is not a promised
// API.
package reference

import (
	"cmp"
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// maxCachedNames bounds the size of a NameCache.
const maxCachedNames = 1 << 18

// A Set has the records that some states refer to, and the subset whose payloads they need.
type Set struct {
	Records, Payloads *Numbers
	// replaying says that a state has a replay, which may refer to a record that no earlier state did.
	replaying bool
}

// NewSet returns an empty set, which the caller closes.
func NewSet() *Set { return NewSetIn("") }

// NewSetIn is NewSet with the directory for its temporary files.
func NewSetIn(dir string) *Set {
	return &Set{Records: &Numbers{dir: dir, spillAt: defaultSpillAt}, Payloads: &Numbers{dir: dir, spillAt: defaultSpillAt}}
}

// Err returns an error if a failed read may have made any earlier result wrong.
func (r *Set) Err() error { return cmp.Or(r.Records.err, r.Payloads.err) }

// Close frees the set's temporary files.
func (r *Set) Close() {
	r.Records.close()
	r.Payloads.close()
}

// AddRecord adds one record.
func (r *Set) AddRecord(n record.Number, payload bool) {
	if r.Records.Add(uint64(n)); payload {
		r.Payloads.Add(uint64(n))
	}
}

// Add adds the references of a checkpoint or a snapshot.
func (r *Set) Add(state *index.State) error { return r.add(state, r.AddRecord) }

// AddWithoutPayloads is Add for a state whose payloads need not be kept.
func (r *Set) AddWithoutPayloads(state *index.State) error {
	return r.add(state, func(n record.Number, _ bool) { r.Records.Add(uint64(n)) })
}

func (r *Set) add(state *index.State, visit func(record.Number, bool)) error {
	r.replaying = r.replaying || len(state.Jobs()) > 0
	return state.References(visit)
}

// NameCache remembers which definitions the needed records up to some point refer to, so that an idle backlog is read only
// once. It keeps entries for records that are no longer needed. The zero value is empty.
type NameCache struct {
	upTo  uint64
	named roaring64.Bitmap
}

// AddNames adds the definitions, ended or not, that the set's records up to record upTo refer to. It also updates known up
// to that record, so the set must contain the references of the state at upTo.
func (r *Set) AddNames(ctx context.Context, log *wal.Reader, upTo uint64, known *NameCache) error {
	before := *known
	if *known = (NameCache{}); upTo < before.upTo || r.replaying {
		before = NameCache{}
	}
	all, complete := &before.named, true
	for n := range roaring64.Values(all) {
		r.Records.Add(n)
	}
	var decoder record.Decoder
	for unread, from := r.Records, before.upTo+1; unread.Rank(upTo) > 0; from = 0 {
		named := &Numbers{dir: unread.dir, spillAt: unread.spillAt}
		defer named.close()
		for n := range unread.Between(from, upTo) {
			if err := cmp.Or(ctx.Err(), readNames(log, &decoder, n, named)); err != nil {
				return err
			}
		}
		// A record refers only to earlier records, so this loop ends.
		next := &Numbers{dir: unread.dir, spillAt: unread.spillAt}
		defer next.close()
		for n := range named.All() {
			if all.Contains(n) {
				continue
			}
			if complete = complete && all.GetCardinality() < maxCachedNames; complete {
				all.Add(n)
			}
			r.Records.Add(n)
			next.Add(n)
		}
		if err := cmp.Or(unread.err, named.err); err != nil {
			return err
		}
		unread = next
	}
	if complete {
		*known = NameCache{upTo: upTo, named: *all}
	}
	return nil
}

func readNames(log *wal.Reader, decoder *record.Decoder, n uint64, named *Numbers) error {
	decoded, _, err := lookup.Read(log, decoder, record.Number(n))
	if errors.Is(err, wal.ErrNotKept) { // for example, a replay selected it just as retention removed it
		return nil
	}
	if err != nil {
		return err
	}
	record.VisitContext(decoded, func(name record.Number) {
		if name != 0 && uint64(name) < n {
			named.Add(uint64(name))
		}
	})
	return nil
}

// IsPlainDefinition reports whether a record is a definition without a payload. Later records may refer to it, and a repair
// can keep it without bringing back a secret.
func IsPlainDefinition(body []byte) bool {
	r, _ := record.Decode(body)
	_, defines := r.(record.Definition)
	return defines && !record.HasPayload(r)
}
