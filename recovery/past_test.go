package recovery

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// takeSnapshot does what retention does, and returns the file.
func (r *run) takeSnapshot() string {
	r.checkpoint()
	var file bytes.Buffer
	must(r.t, r.State.WriteSnapshot(&file))
	of := r.State.Record()
	must(r.t, r.Log.AddSnapshot(uint64(of), func(w io.Writer) error { _, err := w.Write(file.Bytes()); return err }))
	r.apply(&record.Snapshot{Of: of, Digest: r.State.Digest(), Size: uint64(file.Len()), FileHash: sha256.Sum256(file.Bytes())}, nil)
	r.commit()
	all, err := r.Log.Reader().Snapshots()
	must(r.t, err)
	return all[len(all)-1].Path
}

func TestStateAtMatchesThePastState(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	r := start(t, t.TempDir(), Options{})
	defer r.crash()
	digests := map[uint64]string{}
	var files []string
	for range 3 {
		for range 2 {
			payload := []byte("in the middle of a block")
			r.apply(publication(payload), payload)
			digests[uint64(r.State.Record())] = r.State.Digest()
			digests[r.traffic(2+rng.IntN(300)).Record] = r.State.Digest()
		}
		files = append(files, r.takeSnapshot())
	}
	check := func() (folded uint64) {
		for n, want := range digests {
			p, err := StateAt(t.Context(), r.Log.Reader(), n, func(done, _ uint64) { folded += done })
			must(t, err)
			if uint64(p.Record()) != n || p.Digest() != want {
				t.Errorf("record %d: got the state at %d, with digest %s", n, p.Record(), p.Digest())
			}
			must(t, p.Close())
		}
		return folded
	}
	sound := check()
	edit(t, files[1], func(b []byte) []byte { b[rng.IntN(len(b))]++; return b })
	if damaged := check(); damaged <= sound {
		t.Errorf("folded %d records with all snapshots, and %d without one", sound, damaged)
	}
	if _, err := StateAt(t.Context(), r.Log.Reader(), 1e6, nil); !errors.Is(err, wal.ErrNotFound) {
		t.Errorf("past the end: got %v", err)
	}
}

func TestVerifyChecksEveryByteOfASnapshot(t *testing.T) {
	r := start(t, t.TempDir(), Options{})
	r.traffic(2)
	path := r.takeSnapshot()
	r.stopCleanly()
	if v := verify(t, r.dir); !v.OK || v.Snapshots != 1 {
		t.Fatalf("got %+v", v)
	}
	sound, err := os.ReadFile(path)
	must(t, err)
	for i := rand.IntN(11); i < len(sound); i += 11 {
		edit(t, path, func([]byte) []byte { b := bytes.Clone(sound); b[i]++; return b })
		if v := verify(t, r.dir); len(v.Problems) != 1 || v.Problems[0].File != path {
			t.Fatalf("byte %d: got %+v", i, v)
		}
	}
	must(t, os.Remove(path))
	if v := verify(t, r.dir); !v.OK || v.Snapshots != 0 {
		t.Errorf("without the file: got %+v", v)
	}
}
