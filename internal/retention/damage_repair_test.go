package retention

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

func corruptMiddle(t *testing.T, path string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[len(data)/2] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

// sourceOf copies a stopped broker's log.
func sourceOf(t *testing.T, dataDir string) Source {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(datadir.Dir(dataDir).Log())))
	log, err := wal.OpenReader(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = log.Close() })
	return Source{Name: "the copy", Open: func(context.Context) (logdir.Copy, error) { return log.Copy() }}
}

func TestTheScrubKeepsToItsRateAndResumesAfterARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	r := manualRig(t, dir, smallSegments, Options{})
	r.churn(1024)
	r.stop()
	segments, err := filepath.Glob(filepath.Join(dir, "log", "0*"))
	require.NoError(t, err)
	early, late := segments[2], segments[len(segments)-5]
	corruptMiddle(t, early)
	corruptMiddle(t, late)

	// At a byte a second, it reads what it may without a pause, and as much again before its first.
	r = startRig(t, dir, smallSegments, Options{ScrubRate: 1, NoArchive: true})
	harness.Await(t, "the first burst", func() bool { return r.ScrubStats().Bytes >= 2*scrubBurst })
	time.Sleep(50 * time.Millisecond)
	first := r.ScrubStats()
	require.Less(t, first.Bytes, uint64(2*scrubBurst+64<<10))
	require.InDelta(t, 0.5, first.Progress, 0.2)
	require.Equal(t, []string{filepath.Base(early)}, r.DamagedFiles())
	r.Close()
	require.NoError(t, r.engine.Close())

	r = startRig(t, dir, smallSegments, Options{NoArchive: true})
	harness.Await(t, "the end of the pass", func() bool { return !r.ScrubStats().Finished.IsZero() && r.ScrubStats().Findings == 2 })
	require.Less(t, r.ScrubStats().Bytes, uint64(700<<10))
	require.Equal(t, []string{filepath.Base(late), filepath.Base(early)}, r.DamagedFiles())
}

func TestTheBaseSnapshotAndTheRelicsAreRepaired(t *testing.T) {
	t.Parallel()
	dir, bodies := t.TempDir(), noise(3, 1<<10)
	r := manualRig(t, dir, smallSegments, Options{})
	r.declare("jobs", nil)
	r.publish("jobs", bodies...)
	r.churn(256)
	require.NoError(t, r.Snapshot(t.Context()))
	r.churn(64)
	r.stop()
	unshortened := sourceOf(t, dir)

	r = manualRig(t, dir, smallSegments, Options{})
	r.work.Lock()
	base := r.snapshots()[0]
	require.NoError(t, r.truncate(t.Context(), wal.Kept{Base: base.Record, Payloads: base.Record, Time: 1}, "a test", false))
	r.work.Unlock()
	relics, err := filepath.Glob(filepath.Join(dir, "log", "relics", "0*"))
	require.NoError(t, err)
	corruptMiddle(t, base.Path)
	require.NoError(t, os.Truncate(relics[0], 10))

	require.NoError(t, r.Scrub(t.Context(), func(_, _ uint64) {}))
	require.Equal(t, 2, r.ScrubStats().DamagedFiles)
	require.Len(t, r.Repair(t.Context()).Left, 2)
	require.Equal(t, Repairs{Files: []string{logdir.SnapshotName(base.Record), "relics/" + filepath.Base(relics[0])}}, r.Repair(t.Context(), unshortened))
	r.drain("jobs", bodies...)
	r.stop()
}
