package wal

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// copyOf returns the files that are in dir now, to be read in pieces of any size.
func copyOf(t testing.TB, dir string, rng *rand.Rand) (c logdir.Copy) {
	stored := map[string][]byte{}
	for _, folder := range []string{".", logdir.ArchiveName, logdir.RelicsName} {
		paths, err := filepath.Glob(filepath.Join(dir, folder, "0*"))
		must(t, err)
		for _, path := range paths {
			name := filepath.Join(folder, filepath.Base(path))
			c.Names, stored[name] = append(c.Names, name), readFile(t, path)
		}
	}
	c.ReadAt = func(name string, offset int64) ([]byte, error) {
		rest := stored[name][offset:]
		return rest[:min(len(rest), 1+rng.IntN(300))], nil
	}
	return c
}

func TestACopyGivesThePayloadsThatItsLogDoes(t *testing.T) {
	t.Parallel()
	rng, dir := seeded(t), t.TempDir()
	l := startLog(t, dir, Options{SegmentSize: 1000}, &history{})
	m := newModel(l.history)
	for range 3 {
		l.grow(rng, 20)
		must(t, l.archiveAll())
		m.plan(rng)
		must(t, m.apply(l))
		l.grow(rng, 5)

		var asked, want, got []uint64
		for _, e := range l.entries {
			if rng.IntN(3) == 0 {
				asked = append(asked, e.Number)
				if _, err := l.Reader().Payload(e.Number); err == nil {
					want = append(want, e.Number)
				}
			}
		}
		must(t, salvage.ReadPayloads(copyOf(t, dir, rng), l.Reader().ID(), asked, func(r Record, payload []byte) error {
			if e := l.entries[r.Number-1]; !e.is(r) || !bytes.Equal(payload, e.payload) {
				t.Errorf("record %d is wrong", r.Number)
			}
			got = append(got, r.Number)
			return nil
		}))
		if len(want) == 0 || !slices.Equal(got, want) {
			t.Fatalf("got the payloads of %v, want those of %v", got, want)
		}
	}
}
