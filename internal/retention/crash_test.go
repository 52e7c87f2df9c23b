package retention

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// images copies a log before each step that changes its names, as a kill there would leave it.
type images struct {
	t *testing.T

	mu     sync.Mutex
	source string
	taken  []image
}

type image struct{ step, dir string }

func (m *images) watch(dir string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.source = dir
}

func (m *images) intercept(op, path string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.source == "" || op != "rename" && op != "remove" && op != "syncdir" && op != "create" {
		return nil
	}
	for {
		dir := m.t.TempDir()
		// Another goroutine's step may have been under way.
		if err := os.CopyFS(filepath.Join(dir, "log"), os.DirFS(m.source)); !errors.Is(err, fs.ErrNotExist) {
			m.taken = append(m.taken, image{op + strings.TrimPrefix(path, m.source), dir})
			return err
		}
	}
}

func TestACrashAtEachStepLosesNothingAndTheWorkResumes(t *testing.T) {
	crashes := &images{t: t}
	r := manualRig(t, t.TempDir(), wal.Options{SegmentSize: smallSegments.SegmentSize, Intercept: crashes.intercept}, Options{ArchiveAfter: 1})
	r.declare("jobs", nil)
	bodies := noise(4, 2000)
	secret, acked, queued := bodies[0], bodies[1], bodies[2:]
	r.publish("jobs", bodies[:3]...)
	r.churn(32)
	r.publish("jobs", bodies[3])
	r.drain("jobs", secret, acked)
	erased, numbers := r.numberOf(secret), []uint64{r.numberOf(queued[0]), r.numberOf(queued[1])}

	crashes.watch(r.log.Dir())
	require.NoError(t, r.Snapshot(t.Context()))
	require.NoError(t, r.archive(t.Context(), nil))
	_, err := r.Erase(t.Context(), EraseRequest{Messages: []uint64{erased}, Execute: true})
	require.NoError(t, err)
	r.lower(Options{MaxAge: instant})
	r.round()
	crashes.watch("")

	var steps string
	for _, crash := range crashes.taken {
		steps += crash.step + "\n"
		t.Log("after a crash before", crash.step)
		verified(t, crash.dir)
		n, err := engine.Open(t.Context(), engine.Config{DataDir: crash.dir, Log: smallSegments})
		require.NoError(t, err)
		k := New(n, Options{ArchiveAfter: 1})
		require.NoError(t, k.measure())
		begun := len(definitionsOf[*record.EraseStart](k)) > 0
		shortened := n.Log().Kept().Base > 0

		// What had begun is finished without being asked for again.
		require.NoError(t, errors.Join(k.maintain(t.Context()), k.archive(t.Context(), nil)))
		require.Empty(t, definitionsOf[*record.EraseStart](k))
		require.Zero(t, n.Log().Unarchived())
		require.False(t, begun && onDisk(t, crash.dir, secret), "the erasure was not finished")
		require.Equal(t, !shortened, onDisk(t, crash.dir, acked))

		var ready uint64
		n.Peek(func(_ *broker.Broker, state *index.State) { ready = state.Queues()[0].Counts().Ready })
		require.EqualValues(t, len(queued), ready)
		for i, number := range numbers {
			payload, err := n.Log().Payload(number)
			require.True(t, bytes.HasSuffix(payload, queued[i]), "message %d: %v", number, err)
		}
		require.NoError(t, n.Close())
		verified(t, crash.dir)
	}
	for _, step := range []string{"rename/snapshots", "rename/archive", "rename/erasures", "rename/horizon", "rename/relics", "remove/archive"} {
		require.Contains(t, steps, step)
	}
}
