package index

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/spoormq/spoor/wal"
)

func openTestState(t testing.TB, dir string) *State {
	t.Helper()
	s, err := Open(dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The steps of a checkpoint are mixed in with the changes, as they are in the
// broker, where Pebble takes a frozen batch while the set goes on changing.
func TestSetAgreesWithAMapThroughCheckpointsAndRestarts(t *testing.T) {
	for range 12 {
		seed := rand.Uint64()
		t.Log("seed", seed)
		rng := rand.New(rand.NewPCG(seed, 0))
		dir := t.TempDir()
		state := openTestState(t, dir)
		role := []setKind{kindSeen, kindReady}[rng.IntN(2)]
		var s *set
		var reading *ReadAhead
		var read bool
		begin := func() {
			state.store.sizes.pages, reading = 1<<(10+rng.IntN(10)), nil
			state.EnableReadAhead()
			s = state.store.set(1, role)
		}
		begin()
		readAhead := func() {
			switch {
			case reading == nil:
				reading, read = state.BeginReadAhead(), false
			case !read:
				check(t, reading.Read())
				read = true
			default:
				state.FinishReadAhead(reading)
				reading = nil
			}
		}
		model := map[uint64]uint64{}
		var frozen *Checkpoint
		var committed bool
		var tail uint64
		advance := func() {
			switch {
			case frozen == nil:
				frozen, committed = state.Freeze(), false
			case !committed:
				for frozen.Copy() {
				}
				check(t, frozen.Commit(wal.Position{}))
				committed = true
			default:
				for frozen.Release() {
				}
				frozen = nil
			}
		}
		insert := func(k uint64) {
			_, taken := model[k]
			size := rng.Uint64N(1000)
			if s.insert(&row{0: k, colSize: size}) == taken {
				t.Fatalf("inserting %d, taken %v", k, taken)
			}
			if !taken {
				model[k] = size
			}
		}
		remove := func(k uint64) {
			size, want := model[k]
			if r, ok := s.remove(key{a: k}); ok != want || r[colSize] != size {
				t.Fatalf("removing %d gave %v, %v; want size %d, %v", k, r, ok, size, want)
			}
			delete(model, k)
		}
		for range 400 {
			from := rng.Uint64N(tail + 1)
			switch op := rng.IntN(100); {
			case op < 20:
				for range rng.IntN(150) {
					tail += 1 + rng.Uint64N(2)
					insert(tail)
				}
			case op < 35:
				for range rng.IntN(60) {
					insert(rng.Uint64N(tail + 1))
				}
			case op < 45:
				keys := slices.Sorted(maps.Keys(model))
				for _, k := range keys[:min(len(keys), rng.IntN(400))] {
					remove(k)
				}
			case op < 55:
				for k := range rng.Uint64N(200) {
					remove(from + k)
				}
			case op < 57:
				s.clear()
				clear(model)
			case op < 80:
				advance()
			case op < 81:
				for frozen != nil {
					advance()
				}
				check(t, state.Checkpoint(wal.Position{}))
				check(t, state.Close())
				state = openTestState(t, dir)
				begin()
			case op < 95:
				for range 1 + rng.IntN(3) {
					readAhead()
				}
				compareLoadedWithModel(t, s, model, from)
			default:
				compareWithModel(t, s, model, from)
			}
			pageMemory(t, state)
		}
		compareWithModel(t, s, model, 0)
		for range 9 {
			advance()
		}
		if bytes := pageMemory(t, state); bytes > state.store.limit() || state.store.dirty.bytes > 0 || s.hasUncountedRows() {
			t.Errorf("%d bytes stay in memory after idle checkpoints, or rows in Pebble", bytes)
		}
		check(t, state.Close())
	}
}

// pageMemory returns the bytes of the loaded pages, and checks that the store counts them right.
func pageMemory(t testing.TB, s *State) (bytes int) {
	t.Helper()
	st, keyPages := s.store, 0
	count := func(p *page) {
		if bytes += int(unsafe.Sizeof(*p)+unsafe.Sizeof(tableSlot{})) + cap(p.buffer); p.set.name.kind.hashed() {
			keyPages++
		}
	}
	cleared := pageTable{st.cleared}
	if st.checkpoint != nil {
		cleared.chunks = slices.Concat(st.cleared, st.checkpoint.cleared)
	}
	for p := range cleared.all() {
		if p.list != nil {
			count(p)
		}
	}
	for _, set := range st.sets {
		var rows uint64
		for p := range set.pages.all() {
			rows += uint64(p.rows)
			count(p)
		}
		if rows != set.loaded {
			t.Fatalf("%d rows are loaded, and %d are counted", rows, set.loaded)
		}
	}
	if counted := st.dirty.bytes + st.frozen.bytes + st.copied.bytes + st.edgePages.bytes + st.innerPages.bytes; counted != bytes {
		t.Fatalf("pages take %d bytes, and %d are counted", bytes, counted)
	}
	if st.keyPages != keyPages {
		t.Fatalf("%d pages of keys are loaded, and %d are counted", keyPages, st.keyPages)
	}
	return bytes
}

// compareLoadedWithModel checks that a walk that reads nothing gives the first rows, or asks for a page.
func compareLoadedWithModel(t *testing.T, s *set, model map[uint64]uint64, from uint64) {
	t.Helper()
	c, reads := cursor{set: s, loadedOnly: true}, s.store.reads
	c.seek(key{a: from})
	for _, k := range slices.Sorted(maps.Keys(model)) {
		if k < from || c.state == atUnloadedPage && len(s.store.ahead.queue) > 0 {
			continue
		}
		if !c.valid() || *c.row() != (row{0: k, colSize: model[k]}) {
			t.Fatalf("a walk from %d misses key %d", from, k)
		}
		c.next()
	}
	if c.valid() || s.store.reads != reads {
		t.Fatalf("a walk from %d has an extra row, or has read a page", from)
	}
}

func compareWithModel(t *testing.T, s *set, model map[uint64]uint64, from uint64) {
	t.Helper()
	var want totals
	c := s.seek(key{a: from})
	for _, k := range slices.Sorted(maps.Keys(model)) {
		r := row{0: k, colSize: model[k]}
		a, b := r.hash()
		want = totals{want.count + 1, want.bytes + model[k], [2]uint64{want.sum[0] + a, want.sum[1] + b}}
		if k < from {
			continue
		}
		if !c.valid() || *c.row() != r {
			t.Fatalf("a walk from %d misses key %d", from, k)
		}
		c.next()
	}
	if c.valid() {
		t.Fatalf("a walk from %d has an extra row %v", from, c.row())
	}
	if s.totals != want {
		t.Fatalf("totals are %v, want %v", s.totals, want)
	}
}

func FuzzDecodeRows(f *testing.F) {
	seed := &page{}
	seed.insert(&row{1, 2, 3}, &seekCache{})
	seed.insert(&row{2, 0, colTime: 1 << 60}, &seekCache{})
	f.Add(seed.encode(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		p, err := decodePage(key{}, maxKey, b)
		if err != nil {
			return
		}
		var rows, again []row
		check(t, eachRow(b, func(r *row, _ []byte) { rows = append(rows, *r) }))
		check(t, eachRow(p.encode(nil), func(r *row, _ []byte) { again = append(again, *r) }))
		if !slices.Equal(again, rows) || p.last != rows[len(rows)-1] {
			t.Fatalf("%v came back as %v", rows, again)
		}
	})
}
