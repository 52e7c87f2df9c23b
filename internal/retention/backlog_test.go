package retention

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// copyingRig counts the bytes of the files that are written to replace others, and calls onDraft for each.
type copyingRig struct {
	*rig
	copied  atomic.Int64
	onDraft func()
	// reads counts those of the files that are, or are a link to, the watched segment.
	watched atomic.Pointer[string]
	reads   atomic.Int64
}

func newCopyingRig(t *testing.T, limit int64) *copyingRig {
	r := &copyingRig{onDraft: func() {}}
	r.rig = manualRig(t, t.TempDir(), wal.Options{SegmentSize: smallSegments.SegmentSize, Intercept: func(op, path string) error {
		if name := r.watched.Load(); op == "read" && name != nil && strings.HasSuffix(strings.TrimSuffix(path, ".segment"), *name) {
			r.reads.Add(1)
		}
		if op != "sync" || filepath.Base(path) != "draft.tmp" {
			return nil
		}
		info, err := os.Stat(path)
		r.copied.Add(info.Size())
		r.onDraft()
		return err
	}}, Options{MaxSize: limit, NoArchive: true})
	r.declare("idle", nil)
	return r
}

// fill queues about so many KiB.
func (r *copyingRig) fill(kib int) (bodies [][]byte) {
	for i := range kib / 8 {
		bodies = append(bodies, noise(1, 8<<10)...)
		r.publish("idle", bodies[i])
		if i%8 == 0 {
			r.round()
		}
	}
	return bodies
}

// pushPast adds history until retention has passed all that is in the log now.
func (r *copyingRig) pushPast() {
	for end := r.log.End().Record; r.log.Kept().Base <= end; {
		r.churn(64)
		r.round()
		require.Empty(r.t, r.engine.Blocked())
	}
}

func TestAnIdleBacklogIsNotCopiedToMakeRoom(t *testing.T) {
	t.Parallel()
	r := newCopyingRig(t, smallLimit)
	bodies := r.fill(smallLimit / 2 >> 10)
	for range 2 {
		r.pushPast()
		r.retention.sweeps.sweepAt = time.Time{}
		r.round()
	}
	require.Less(t, r.copied.Load(), int64(smallLimit/16))
	require.LessOrEqual(t, r.Stats().Used, int64(smallLimit*trimAt/100))

	// What lies between the messages must go before it is too old, and that takes one copy.
	for range 2 {
		r.retention.sweeps.exact, r.retention.sweeps.exactAt = false, time.Time{}
		r.round()
	}
	require.InDelta(t, smallLimit/2, r.copied.Load(), smallLimit/8)
	r.drain("idle", bodies...)
	r.stop()
}

func TestABacklogIsThinnedOutOnlyOnceThatPays(t *testing.T) {
	t.Parallel()
	r := newCopyingRig(t, 2*smallLimit)
	r.declare("few", nil)
	r.declare("many", nil)
	// Each file has some of each queue's.
	var few, many [][]byte
	for range 32 {
		few, many = append(few, noise(1, 300)...), append(many, noise(1, 6<<10)...)
		r.publish("few", few[len(few)-1])
		r.publish("many", many[len(many)-1])
		r.publish("idle", noise(1, 12<<10)...)
	}
	r.pushPast()
	before := r.copied.Load()
	r.drain("few", few...)
	r.pushPast()
	require.Less(t, r.copied.Load()-before, int64(64<<10))
	r.drain("many", many...)
	r.pushPast()
	require.False(t, onDisk(t, r.dir, many[16]))
	r.stop()
}

func TestALargeBacklogIsReadBeforeSpaceIsShort(t *testing.T) {
	t.Parallel()
	r := newCopyingRig(t, smallLimit)
	r.options.SnapshotEvery = 30 * 64
	r.fill(smallLimit / 2 >> 10)
	for !r.retention.prepared {
		r.churn(32)
		r.round()
	}
	require.Zero(t, r.log.Kept())
	require.NotZero(t, r.retention.names)

	segments, err := filepath.Glob(filepath.Join(r.log.Dir(), "0*"))
	require.NoError(t, err)
	r.watched.Store(new(filepath.Base(segments[10])))
	r.pushPast()
	require.Zero(t, r.reads.Load(), "a file of the backlog has been read again")
	r.stop()
}

// interrupt has history pass the size limit during the next rewrite. It returns where history began at each rewrite.
func (r *copyingRig) interrupt() (bases *[]uint64) {
	bases = new([]uint64)
	r.onDraft = func() {
		if *bases = append(*bases, r.log.Kept().Base); len(*bases) == 1 {
			r.churn(smallLimit / 10 >> 10)
		}
	}
	return bases
}

func TestASweepYieldsToATruncationForSize(t *testing.T) {
	t.Parallel()
	r := newCopyingRig(t, smallLimit)
	r.fill(smallLimit / 4 >> 10)
	r.pushPast()
	bases := r.interrupt()
	r.retention.sweeps.exactAt = time.Time{}
	r.round()
	require.Greater(t, (*bases)[1], (*bases)[0])
	require.True(t, r.retention.sweeps.exact)
	r.stop()
}

func TestAnErasureYieldsToATruncationForSize(t *testing.T) {
	t.Parallel()
	r := newCopyingRig(t, smallLimit)
	r.pushPast()
	var secrets [][]byte
	var request EraseRequest
	for range 3 {
		secrets = append(secrets, noise(1, 600)...)
		r.publish("nowhere", secrets[len(secrets)-1])
		request.Messages = append(request.Messages, r.numberOf(secrets[len(secrets)-1]))
		r.churn(64)
		r.round()
	}
	bases := r.interrupt()
	request.Execute = true
	report, err := r.Erase(t.Context(), request)
	require.NoError(t, err)
	require.True(t, report.Executed && report.Erased == 3)
	require.Greater(t, (*bases)[1], (*bases)[0])
	require.False(t, slices.ContainsFunc(secrets, func(secret []byte) bool { return onDisk(t, r.dir, secret) }))
	require.Empty(t, definitionsOf[*record.EraseStart](r.Manager))
	r.stop()
}

func TestSnapshotsForALowerAgeYieldToATruncationForSize(t *testing.T) {
	t.Parallel()
	r := newCopyingRig(t, smallLimit)
	r.churn(smallLimit / 2 >> 10)
	r.round()
	r.churn(smallLimit / 3 >> 10)
	require.NoError(t, r.measure())
	clock, err := r.engine.Clock(t.Context())
	require.NoError(t, err)
	require.NoError(t, r.snapshotPast(t.Context(), clock, time.Hour))
	require.False(t, r.overSize())
}

func TestInFormat1ABacklogIsCopiedAndNotLinked(t *testing.T) {
	t.Parallel()
	r := newCopyingRig(t, smallLimit)
	var replaces record.Number
	r.engine.PeekState(func(s *index.State) { replaces = s.FormatRecord() })
	require.NoError(t, r.logRecord(t.Context(), &record.Format{Version: record.Format1, Replaces: replaces}))
	bodies := r.fill(128)
	r.pushPast()
	linked, err := filepath.Glob(filepath.Join(r.log.Dir(), "relics", "*.*"))
	require.NoError(t, err)
	require.Empty(t, linked)
	r.drain("idle", bodies...)
}
