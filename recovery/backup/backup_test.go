package backup

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

func checked(t *testing.T, s Store) (records uint64) {
	t.Helper()
	v, err := Check(t.Context(), s, Options{})
	require.NoError(t, err)
	require.Empty(t, v.Problems)
	return v.Records
}

func restored(t *testing.T, s Store, until replay.When) (string, *Restored) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "data")
	result, err := Restore(t.Context(), s, dir, until, Options{})
	require.NoError(t, err)
	return dir, result
}

func TestARoundCopiesOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", numbered("m", 60)...)
	lag, oldest, err := Lag(r.node.Log())
	r.must(err)
	require.True(t, lag > 60 && oldest > 0)
	first := r.backUp(s)
	require.GreaterOrEqual(t, first.Uploaded, first.Bytes)

	r.publish("jobs", "last")
	lag, _, _ = Lag(r.node.Log())
	require.EqualValues(t, 2, lag)
	require.Less(t, r.backUp(s).Uploaded, first.Uploaded/4)
	lag, oldest, _ = Lag(r.node.Log())
	require.True(t, lag == 0 && oldest == 0)

	dir, _ := restored(t, s, replay.When{})
	require.Equal(t, append(numbered("m", 60), "last"), startRig(t, dir).drainJobs())
}

func TestFilesMayBeReplacedDuringABackup(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", numbered("m", 30)...)
	c := copier(t, r.dir, s)
	// Each takes files from the listing that is about to be copied.
	changes := []func(){
		func() { r.archive(); r.must(r.node.Log().RemovePinned()) },
		func() { r.must(r.get("jobs").Ack(false)); r.erase("m0") },
		func() { r.dropHistory(); r.must(r.node.Log().RemovePinned()) },
	}
	round, err := c.Round(t.Context(), func(ctx context.Context, block uint64, use func(*Listing) error) error {
		return r.source()(ctx, block, func(v *Listing) error {
			if len(changes) > 0 {
				changes[0]()
				changes = changes[1:]
			}
			return use(v)
		})
	})
	r.must(err)
	require.Empty(t, changes)
	require.Equal(t, round.Record, checked(t, s))
	require.False(t, containsBody(t, s.root, "m0"))

	dir, _ := restored(t, s, replay.When{Record: round.Earliest})
	require.Equal(t, numbered("m", 30)[1:], startRig(t, dir).drainJobs())
	_, err = Restore(t.Context(), s, t.TempDir(), replay.When{Record: round.Earliest - 1}, Options{})
	require.ErrorContains(t, err, "no whole state that early")
}

func TestASlowStoreDoesNotDelayRetention(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", numbered("m", 30)...)
	end, listings := r.node.Log().End().Record, 0
	s.disk = func(_, path string) error {
		if r.node.Log().Kept().Base == 0 && filepath.Base(path) == piecesFolder {
			r.archive()
			r.dropHistory()
			require.NotZero(t, r.node.Log().PinnedBytes())
		}
		return nil
	}
	round, err := copier(t, r.dir, s).Round(t.Context(), func(ctx context.Context, block uint64, use func(*Listing) error) error {
		listings++
		return r.source()(ctx, block, use)
	})
	r.must(err)
	require.NotZero(t, r.node.Log().Kept().Base)
	require.Zero(t, r.node.Log().PinnedBytes())
	require.True(t, listings == 1 && round.Record == end, "the round has kept its listing")
	dir, _ := restored(t, s, replay.When{})
	require.Equal(t, numbered("m", 30), startRig(t, dir).drainJobs())
}

func TestACrashAtEachStepOfABackup(t *testing.T) {
	t.Parallel()
	r, before := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", numbered("a", 8)...)
	old := r.backUp(before).Record
	r.publish("jobs", numbered("b", 4)...)
	r.archive()
	r.stop()
	end := verified(t, r.dir).Records

	for name, start := range map[string]string{"first": t.TempDir(), "later": before.root} {
		t.Run(name, func(t *testing.T) {
			var whole int
			eachCrash(t, 8, func(t *testing.T, c *crash) {
				s := &directory{root: clone(t, start), disk: c.intercept}
				_, err := backUpStopped(t.Context(), copier(t, r.dir, s))
				c.check(t, err)
				if v, err := Check(t.Context(), s, Options{}); name == "first" && err != nil {
					require.ErrorIs(t, err, ErrNoBackup)
				} else {
					require.NoError(t, err)
					require.True(t, v.OK && (v.Records == old || v.Records == end), "%+v", v)
				}
				s.disk = nil
				round, err := backUpStopped(t.Context(), copier(t, r.dir, s))
				require.NoError(t, err)
				require.Equal(t, end, round.Record)
				if c.at == 0 {
					whole = len(files(t, s.root))
				}
				require.Len(t, files(t, s.root), whole)
				require.NoError(t, withBackup(t.Context(), s, func(m *manifest) error { return fetchAll(t, m, s) }))
			})
		})
	}
}

func fetchAll(t *testing.T, m *manifest, s Store) (err error) {
	c := m.copy(t.Context(), s)
	for i := 0; err == nil && i < len(c.Names); i++ {
		_, err = c.Read(c.Names[i])
	}
	return err
}

func TestOneStoreHasOneHistory(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.stop()
	behind, twin := clone(t, r.dir), startRig(t, clone(t, r.dir))
	r = startRig(t, r.dir)
	r.backUp(s)
	twin.publish("jobs", numbered("m", 9)...)
	twin.stop()
	other := startRig(t, t.TempDir())
	other.stop()
	fork, _ := restored(t, s, replay.When{})

	held := files(t, s.root)
	for dir, why := range map[string]string{behind: "reaches further", twin.dir: "diverged", other.dir: "another log", fork: "new timeline"} {
		_, err := backUpStopped(t.Context(), copier(t, dir, s))
		require.ErrorIs(t, err, ErrOtherHistory)
		require.ErrorContains(t, err, why)
	}
	require.Equal(t, held, files(t, s.root))
}

func TestDamageIsNeitherCopiedNorRestored(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", numbered("m", 20)...)
	r.stop()
	decayed := clone(t, r.dir)
	damage{name: "00000000000000000001", at: 300, size: 1}.do(t, decayed)
	_, err := backUpStopped(t.Context(), copier(t, decayed, newStore(t)))
	require.ErrorIs(t, err, wal.ErrDamaged)

	_, err = backUpStopped(t.Context(), copier(t, r.dir, s))
	r.must(err)
	for name, data := range files(t, filepath.Join(s.root, piecesFolder)) {
		path := filepath.Join(s.root, piecesFolder, name)
		data[len(data)/2] ^= 1
		r.must(os.WriteFile(path, data, datadir.FileMode))
		_, err = Restore(t.Context(), s, t.TempDir(), replay.When{}, Options{})
		require.ErrorIs(t, err, ErrDamaged)
		require.ErrorContains(t, err, name)
		// The remedy that the error gives.
		r.must(os.Remove(path))
		_, err = backUpStopped(t.Context(), copier(t, r.dir, s))
		r.must(err)
	}
	checked(t, s)
}

func TestRestoreStopsAtAWholeCommand(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", "a", "b")
	beforeTx := r.end()
	tx, err := r.client.Channel()
	r.must(err)
	r.must(tx.Tx())
	for _, id := range []string{"c", "d"} {
		r.must(tx.Publish("", "jobs", false, false, publishing(id, nil)))
	}
	r.must(tx.TxCommit())
	afterTx := r.end()
	last, err := r.node.Log().Record(afterTx)
	r.must(err)
	_, err = r.ch.QueuePurge("jobs", false)
	r.must(err)
	round := r.backUp(s)

	dir, result := restored(t, s, replay.When{Record: afterTx - 1})
	require.Equal(t, beforeTx+2, result.Record, "the channel and its mode, and nothing of the transaction")
	require.Equal(t, []string{"a", "b"}, startRig(t, dir).drainJobs())

	dir, result = restored(t, s, replay.When{Time: time.UnixMicro(last.Time)})
	require.Equal(t, afterTx, result.Record)
	require.Equal(t, []string{"a", "b", "c", "d"}, startRig(t, dir).drainJobs())

	_, err = Restore(t.Context(), s, dir, replay.When{}, Options{})
	require.ErrorContains(t, err, "overwrites nothing")
	_, err = Restore(t.Context(), s, t.TempDir(), replay.When{Record: round.Record + 1}, Options{})
	require.ErrorContains(t, err, "the backup ends at record")
	_, err = Restore(t.Context(), s, t.TempDir(), replay.When{Time: time.Unix(1e9, 0)}, Options{})
	require.ErrorContains(t, err, "no whole state that early")
}

// erasedLater returns a backup, and a record at which a message that it knows to be erased was queued.
func erasedLater(t *testing.T) (*directory, replay.When) {
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", "secret", "kept")
	until := r.backUp(s).Record
	require.True(t, containsBody(t, s.root, "secret"))
	r.must(r.get("jobs").Ack(false))
	r.erase("secret")
	r.backUp(s)
	require.False(t, containsBody(t, s.root, "secret"))
	return s, replay.When{Record: until}
}

func TestNoBrokerStartsOnAnUnfinishedRestore(t *testing.T) {
	t.Parallel()
	s, until := erasedLater(t)
	dir := t.TempDir()
	_, err := Restore(t.Context(), s, dir, replay.When{Record: 1 << 40}, Options{})
	require.ErrorContains(t, err, "the backup ends at")
	_, err = recovery.Open(t.Context(), datadir.Dir(dir), recovery.Options{})
	require.ErrorContains(t, err, "has not finished")
	_, err = Restore(t.Context(), s, dir, until, Options{})
	require.NoError(t, err)
}

func TestACrashAtEachStepOfARestore(t *testing.T) {
	t.Parallel()
	s, until := erasedLater(t)
	eachCrash(t, 8, func(t *testing.T, c *crash) {
		dir := filepath.Join(t.TempDir(), "data")
		result, err := Restore(t.Context(), s, dir, until, Options{Disk: c.intercept})
		c.check(t, err)
		if _, err := os.Stat(filepath.Join(dir, datadir.LogName)); err != nil {
			result, err = Restore(t.Context(), s, dir, until, Options{})
			require.NoError(t, err)
			require.NoDirExists(t, filepath.Join(dir, datadir.RestoringName))
		}
		if result != nil {
			require.Equal(t, until.Record, result.Record)
			require.Len(t, result.Discarded, 1)
		}
		require.Equal(t, []string{"kept"}, startRig(t, dir).drainJobs())
	})
}

func TestRestoreFinishesAnErasureThatTheBackupSawBegin(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", "secret", "kept")
	until := r.end()
	r.must(r.get("jobs").Ack(false))
	r.beginErasure("secret")
	r.backUp(s)
	require.True(t, containsBody(t, s.root, "secret"))

	dir, result := restored(t, s, replay.When{Record: until})
	require.EqualValues(t, 1, result.Erased)
	require.False(t, containsBody(t, dir, "secret"))
	require.Equal(t, []string{"kept"}, startRig(t, dir).drainJobs())
}
