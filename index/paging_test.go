package index

import (
	"math/rand/v2"
	"testing"

	"github.com/spoormq/spoor/wal"
)

// Delays and TTLs that differ from message to message land all over a backlog.
func TestARowAtARandomTimeCostsOneSmallPage(t *testing.T) {
	s, err := Open(t.TempDir(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	random := rand.New(rand.NewPCG(1, 2))
	for _, r := range []setKind{kindDelayed, kindExpiring, kindWaiting} {
		set := s.store.set(1, r)
		for _, rows := range []int{5000, 1, 20} {
			before := set.loaded
			for range rows {
				set.insert(&row{0: random.Uint64()})
			}
			if loaded := int(set.loaded - before); loaded > 64*rows {
				t.Errorf("role %d: %d new rows loaded %d", r, rows, loaded)
			}
			if err := s.Checkpoint(wal.Position{}); err != nil {
				t.Fatal(err)
			}
		}
	}
}
