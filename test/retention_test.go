package test

import (
	"bytes"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/test/harness"
)

var (
	soakTimes = flag.Int("retention-times", 0, "write this many times the size limit in TestRetentionSoak")
	soakLimit = flag.Int("retention-limit", 128, "that size limit, in MiB")
	soakRate  = flag.Int("retention-rate", 0, "the pace of that soak, in MB/s; 0 is as fast as it goes")
)

// holdsBytes reports whether any file of the data directory has these bytes.
func (b *broker) holdsBytes(part []byte) (found bool) {
	b.t.Helper()
	require.NoError(b.t, filepath.WalkDir(b.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var data []byte
			data, err = os.ReadFile(path)
			found = found || bytes.Contains(data, part)
		}
		if os.IsNotExist(err) { // the broker has replaced it
			return nil
		}
		return err
	}))
	return found
}

// withOldMessage leaves a message Ready while time passes. With the index
// deleted, a user of that time must then get it.
func (b *broker) withOldMessage(timePasses func()) {
	b.t.Helper()
	elder := b.addUser("elder", "/")
	old := incompressible("old", 0, 3000)
	ch := b.channel()
	ch.queue("forgotten", nil)
	ch.send("", "forgotten", old)
	ch.conn.close()

	timePasses()

	b.Stop()
	digest := b.State().Digest
	b.deleteIndex()
	require.Equal(b.t, digest, b.State().Digest)
	b.Start()
	require.Equal(b.t, old.Body, b.connect(elder).channel().take("forgotten", "old").Body)
}

func TestHistoryEndsAtItsAge(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-age", "1s"), t: t, library: amqp091Library}
	b.withOldMessage(func() {
		passing := incompressible("passing", 1, 3000)
		b.channel().send("", "nowhere", passing)
		harness.Await(t, "retention", func() bool { return b.Run("state", "--at", "3").Status != 0 && !b.holdsBytes(passing.Body[:32]) })
		require.Contains(t, b.Run("state", "--at", "3").Stderr, "no longer kept")
	})
}

func TestRetentionSoak(t *testing.T) {
	if *soakTimes == 0 {
		t.Skip("make soak-retention runs this")
	}
	limit := *soakLimit << 20
	b := &broker{Broker: harness.Start(t, "--max-size", strconv.Itoa(limit)), t: t, library: amqp091Library}
	b.withOldMessage(func() {
		w := bench.Workloads()[0]
		w.Size, w.Body, w.Duration = 4096, bench.Random, time.Hour
		w.Messages, w.Rate = *soakTimes*limit/w.Size, *soakRate*1e6/w.Size
		var result bench.Result
		done := make(chan error, 1)
		go func() {
			var err error
			result, err = bench.Run(t.Context(), bench.Target{URL: b.URL()}, w)
			done <- err
		}()

		var used, memory, files []float64
		var blocked float64
		for ; len(done) == 0; time.Sleep(20 * time.Millisecond) {
			size, err := datadir.Dir(b.Dir).Used()
			require.NoError(t, err)
			if used = append(used, float64(size)); len(used)%10 == 0 {
				m := b.metrics()
				memory, files = append(memory, m["process_resident_memory_bytes"]), append(files, m["process_open_fds"])
				blocked += m["spoor_publishers_blocked"]
			}
		}
		require.NoError(t, <-done)
		require.NoError(t, result.Verdict.Err())
		require.Equal(t, w.Messages, result.Deliveries)

		// The first quarter fills the caches.
		quarter := func(all []float64, i int) float64 { return slices.Max(all[i*len(all)/4 : (i+1)*len(all)/4]) }
		t.Logf("%d MiB in %v, %.0f MB/s; publishers blocked in %.0f of %d looks; the directory's peak is %.0f%% of its limit",
			w.Messages*w.Size>>20, result.Elapsed.Round(time.Second), result.Rate*float64(w.Size)/1e6, blocked, len(memory), 100*slices.Max(used)/float64(limit))
		t.Logf("peaks in the second and the last quarter: %.0f and %.0f MiB of memory, %.0f and %.0f open files",
			quarter(memory, 1)/(1<<20), quarter(memory, 3)/(1<<20), quarter(files, 1), quarter(files, 3))
		require.LessOrEqual(t, slices.Max(used), float64(limit))
		require.NotZero(t, quarter(memory, 1)*quarter(files, 1), "the process is measured")
		require.Less(t, quarter(memory, 3), 1.25*quarter(memory, 1))
		require.Less(t, quarter(files, 3), quarter(files, 1)+16)
	})
}
