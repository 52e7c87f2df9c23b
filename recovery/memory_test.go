package recovery

import (
	"maps"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// largeBlock commits one block that changes more pages than a reader keeps in memory, and returns its last record.
func (r *run) largeBlock() record.Number {
	var route record.Route
	for range 100 {
		r.apply(&record.QueueDeclare{VHost: "/"}, nil)
		route.Targets = append(route.Targets, record.Target{Queue: r.State.Record()})
	}
	for i := range uint64(800) {
		for t := range route.Targets {
			// Deadlines that lie far apart make large rows.
			route.Targets[t].Deadline = record.Time((i + 1) * 0x9e3779b97f4a7c15 >> 1)
		}
		r.apply(&record.Publish{Channel: channel, Route: route}, nil)
	}
	return record.Number(r.commit().Record)
}

func TestALargeBlockIsFoldedWithinMemory(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	r := start(t, t.TempDir(), Options{})
	r.takeSnapshot()
	before := r.State.Record()
	last := r.largeBlock()
	digest := r.crash()
	files := snapshot(t, r.dir)

	in, err := Inspect(t.Context(), datadir.Dir(r.dir), nil)
	must(t, err)
	past, err := StateAt(t.Context(), in.Log, uint64(last), nil)
	must(t, err)
	for _, state := range []*index.State{in.State, past.State} {
		require.Equal(t, digest, state.Digest())
		require.True(t, state.Temporary())
		require.Less(t, state.CheckpointLag(), index.CheckpointLagFull)
	}
	must(t, index.Compare(in.State, past.State))
	must(t, past.Close())
	must(t, in.Close())
	require.True(t, maps.Equal(snapshot(t, r.dir), files), "looking has changed the directory")
	left, _ := filepath.Glob(filepath.Join(temporary, "spoor-*"))
	require.Empty(t, left)

	// Progress is reported at the block's end, before any checkpoint there.
	budget := memory.New(16 << 20)
	recovered := start(t, r.dir, Options{Memory: budget, Progress: func(done, total uint64) {
		if done == total {
			require.LessOrEqual(t, budget.Used(memory.Pages), budget.Size(memory.Pages))
		}
	}})
	require.Equal(t, digest, recovered.State.Digest())
	require.Less(t, recovered.State.RecordsSinceCheckpoint(), uint64(last-before)/2)
	recovered.crash()
	require.Equal(t, digest, start(t, r.dir, Options{}).crash())
	require.True(t, verify(t, r.dir).OK)
}
