package retention

import (
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal"
)

func TestSnapshotsComeWithEffort(t *testing.T) {
	r := startRig(t, t.TempDir(), wal.Options{}, Options{SnapshotEvery: 500})
	r.declare("jobs", nil)
	for want := range 3 {
		require.NoError(t, r.Round(t.Context()))
		if got := len(r.snapshots()); got != want {
			t.Fatalf("after %d messages there are %d snapshots", 100*want, got)
		}
		r.Close()
		r.publish("jobs", slices.Repeat([][]byte{[]byte("x")}, 100)...)
	}
	if v := r.stop(); v.Snapshots != 2 {
		t.Errorf("got %+v", v)
	}
}

func TestASnapshotWithoutItsRecordIsDropped(t *testing.T) {
	r := startRig(t, t.TempDir(), wal.Options{}, Options{})
	require.NoError(t, r.Snapshot(t.Context()))
	vouched := r.snapshots()
	r.Close()
	require.NoError(t, r.storage.AddSnapshot(r.log.End().Record, func(io.Writer) error { return nil }))
	r.Manager = Start(r.engine, Options{})
	harness.Await(t, "the snapshot to go", func() bool { return slices.Equal(r.snapshots(), vouched) })
	r.stop()
}
