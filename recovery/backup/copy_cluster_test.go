package backup

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// asNode returns a copy of a stopped broker's directory that has a vote.
func asNode(t *testing.T, dir string, id uint64) string {
	dir = clone(t, dir)
	log, err := wal.OpenReader(datadir.Dir(dir).Log())
	require.NoError(t, err)
	defer log.Close()
	require.NoError(t, log.WriteVote(wal.Vote{Node: id}))
	return dir
}

func TestAFileWithAKnownNameIsStillRead(t *testing.T) {
	t.Parallel()
	r := startRig(t, t.TempDir())
	r.declare("jobs", nil)
	r.publish("jobs", numbered("m", 24)...)
	r.stop()
	first := func(dir string) string { return filepath.Join(dir, datadir.LogName, fmt.Sprintf("%020d", 1)) }

	// Damage that is noticed shows that the file was read.
	for node, later := range map[uint64]time.Duration{1: time.Second, 2: 0} {
		s, one, other := newStore(t), asNode(t, r.dir, 1), asNode(t, r.dir, node)
		_, err := backUpStopped(t.Context(), copier(t, one, s))
		require.NoError(t, err)
		data, err := os.ReadFile(first(other))
		require.NoError(t, err)
		data[len(data)/2]++
		require.NoError(t, os.WriteFile(first(other), data, datadir.FileMode))
		info, err := os.Stat(first(one))
		require.NoError(t, err)
		require.NoError(t, os.Chtimes(first(other), time.Time{}, info.ModTime().Add(later)))
		_, err = backUpStopped(t.Context(), copier(t, other, s))
		require.ErrorIs(t, err, wal.ErrDamaged)
	}
}

func TestOneNodeAtATimeWritesToAStore(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.stop()
	behind := asNode(t, r.dir, 1)
	r = startRig(t, r.dir)
	r.stop()
	ahead := copier(t, asNode(t, r.dir, 2), s)

	slow := storeLock{store: s, node: 1}
	require.NoError(t, slow.acquire(t.Context()))
	_, err := backUpStopped(t.Context(), ahead)
	require.ErrorIs(t, err, ErrStoreBusy)
	require.Len(t, files(t, s.root), 1)
	_, err = backUpStopped(t.Context(), copier(t, behind, s))
	require.NoError(t, err, "a node's own lock is left from a crash")

	slow.since = slow.since.Add(-lockExpiry)
	slow.name = fmt.Sprintf(lockFormat, 1, slow.since.UnixMicro())
	require.NoError(t, s.Put(t.Context(), locksFolder+"/"+slow.name, nil))
	ahead.StandBy = time.Hour
	waited, err := backUpStopped(t.Context(), ahead)
	require.NoError(t, err)
	require.Zero(t, waited.Uploaded)
	ahead.StandBy = 1
	took, err := backUpStopped(t.Context(), ahead)
	require.NoError(t, err)
	require.Greater(t, took.Record, waited.Record)
	require.ErrorIs(t, slow.acquire(t.Context()), ErrStoreBusy, "it has expired, and another has written since")

	_, err = backUpStopped(t.Context(), copier(t, behind, s))
	require.ErrorIs(t, err, ErrStoreBusy)
}

func TestRestoreDoesAnErasureThatAFollowerHadNotDone(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.publish("nowhere", "secret")
	list := []record.Number{record.Number(r.numberOf("secret"))}
	r.must(r.node.Do(t.Context(), func(b *broker.Broker) error {
		start := b.Note(&record.EraseStart{})
		b.Note(&record.EraseSelect{Erasure: start, Records: list})
		b.Note(&record.EraseEnd{End: record.End{Of: start, Reason: record.Finished}})
		return nil
	}))
	r.backUp(s)
	require.True(t, containsBody(t, s.root, "secret"))
	dir, _ := restored(t, s, replay.When{})
	require.False(t, containsBody(t, dir, "secret"))
}
