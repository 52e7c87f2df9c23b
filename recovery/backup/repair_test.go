package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// A damage inverts bytes of a file of the log. Size 0 cuts the file there, and a negative one removes it.
type damage struct {
	name     string
	at, size int
}

func (d damage) do(t *testing.T, dataDir string) {
	path := filepath.Join(dataDir, datadir.LogName, d.name)
	data, err := os.ReadFile(path)
	require.NoError(t, errors.Join(err, os.Remove(path)))
	if d.size == 0 {
		data = data[:d.at]
	}
	for i := d.at; i < min(d.at+d.size, len(data)); i++ {
		data[i] ^= 0xff
	}
	if d.size >= 0 {
		require.NoError(t, os.WriteFile(path, data, datadir.FileMode))
	}
}

// damages has the header and the last byte of each block, and the middle, the cutting and the removal of each file.
func damages(t *testing.T, dataDir string) (all []damage) {
	log := files(t, filepath.Join(dataDir, datadir.LogName))
	for _, name := range slices.Sorted(maps.Keys(log)) {
		data := log[name]
		if len(data) == 0 {
			continue
		}
		all = append(all, damage{name, len(data) / 2, 900}, damage{name, len(data) / 2, 0}, damage{name, 0, -1}, damage{name, len(data) - 1, 1})
		for at := range data {
			if bytes.HasPrefix(data[at:], []byte("SPLB")) {
				all = append(all, damage{name, at + 40, 1}, damage{name, max(at-4, 0), 1})
			}
		}
	}
	return all
}

// live gives a broker a history with every way in which a message can move.
func (r *rig) live(tag string) {
	work, dead, retry, later := "work"+tag, "dead"+tag, "retry"+tag, "later"+tag
	r.declare(dead, nil)
	r.declare(work, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead, "x-message-deduplication": true})
	r.declare(retry, amqp.Table{"x-delayed-retry-type": "all", "x-delayed-retry-min": 3600_000})
	r.declare("stream"+tag, amqp.Table{"x-queue-type": "stream"})
	r.must(r.ch.ExchangeDeclare(later, "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	r.must(r.ch.QueueBind(dead, "", later, false, nil))
	r.send(later, "", "delayed"+tag, amqp.Table{"x-delay": 3600_000})
	r.publish("stream"+tag, "s"+tag)
	for i := range 2 {
		r.send("", work, fmt.Sprint("unique", i, tag), amqp.Table{"x-deduplication-header": "k"})
		r.must(r.get(work).Ack(false))
	}
	r.publish(work, numbered("w"+tag, 4)...)
	r.must(r.get(work).Reject(false))
	held := r.get(work)
	_, err := r.ch.QueuePurge(work, false)
	r.must(err)
	r.must(held.Nack(false, true))
	r.publish(retry, "r"+tag)
	r.must(r.get(retry).Nack(false, true))
	for i := range 2 {
		r.declare("again", nil)
		r.must(r.ch.QueueBind("again", "k", "amq.direct", false, nil))
		r.send("amq.direct", "k", fmt.Sprint("again", i, tag), nil)
		r.get("again")
		_, err = r.ch.QueueDelete("again", false, false, false)
		r.must(err)
	}
	r.declare("again", nil)
	r.get(dead)
	r.must(r.client.Close())
	r.dial()
	r.publish(work, "last"+tag)
}

// histories returns stopped directories, each with a backup of its end and one from before retention and archiving.
func histories(t *testing.T, each func(t *testing.T, dir string, latest, earlier Store)) {
	for _, name := range []string{"whole", "shortened"} {
		t.Run(name, func(t *testing.T) {
			r, latest, earlier := startRig(t, t.TempDir()), newStore(t), newStore(t)
			r.live("1")
			r.backUp(earlier)
			r.erase("unique01")
			if r.archive(); name == "shortened" {
				r.dropHistory()
			}
			r.live("2")
			r.stop()
			_, err := backUpStopped(t.Context(), copier(t, r.dir, latest))
			r.must(err)
			each(t, r.dir, latest, earlier)
		})
	}
}

func TestRepairFixesAnyDamageFromABackup(t *testing.T) {
	t.Parallel()
	histories(t, func(t *testing.T, whole string, latest, _ Store) {
		want := verified(t, whole)
		for _, d := range sample(damages(t, whole), 10) {
			t.Run(fmt.Sprint(d), func(t *testing.T) {
				dir := clone(t, whole)
				d.do(t, dir)
				_, err := Repair(t.Context(), dir, latest, Options{})
				require.NoError(t, err)
				got := verified(t, dir)
				require.Equal(t, []any{want.Chain, want.Digest, want.Payloads}, []any{got.Chain, got.Digest, got.Payloads})
				// It is still the backup's history.
				_, err = backUpStopped(t.Context(), copier(t, dir, &directory{root: clone(t, latest.String())}))
				require.NoError(t, err)
			})
		}
	})
}

func TestRepairFromAnOlderBackupUndoesNoErasure(t *testing.T) {
	t.Parallel()
	histories(t, func(t *testing.T, whole string, _, earlier Store) {
		require.True(t, containsBody(t, earlier.String(), "unique01"))
		dir, want := clone(t, whole), verified(t, whole)
		for _, folder := range []string{"erasures", "relics", "archive"} {
			paths, _ := filepath.Glob(filepath.Join(dir, datadir.LogName, folder, "*"))
			// The backup has the first of the log's records, in files of other names.
			if len(paths) > 0 && (folder != "archive" || want.Base == 0) {
				damage{filepath.Join(folder, filepath.Base(paths[0])), 10, 200}.do(t, dir)
			}
		}
		_, err := Repair(t.Context(), dir, earlier, Options{})
		require.NoError(t, err)
		require.Equal(t, want.Digest, verified(t, dir).Digest)
		require.False(t, containsBody(t, dir, "unique01"))
	})
}

func TestRepairChangesNothingIfItWouldLoseSomething(t *testing.T) {
	t.Parallel()
	r, s, other := startRig(t, t.TempDir()), newStore(t), newStore(t)
	r.declare("jobs", nil)
	r.backUp(s)
	startRig(t, t.TempDir()).backUp(other)
	r.publish("jobs", "a")
	_, err := Repair(t.Context(), r.dir, s, Options{})
	require.ErrorIs(t, err, wal.ErrLocked)
	r.stop()
	first := "00000000000000000001"
	damage{first, bytes.Index(files(t, r.dir)["log/"+first], body("a")[100:164]), 1}.do(t, r.dir)
	before := files(t, r.dir)
	for store, want := range map[Store]error{s: ErrBeyondRepair, nil: ErrBeyondRepair, other: ErrOtherHistory} {
		_, err = Repair(t.Context(), r.dir, store, Options{})
		require.ErrorIs(t, err, want)
	}
	plan, err := Salvage(t.Context(), r.dir, false, Options{})
	r.must(err)
	require.Len(t, plan.Payloads, 1)
	require.Equal(t, "a", plan.Payloads[0].MessageID)
	require.Equal(t, []recovery.Queued{{Message: plan.Payloads[0].Record, VHost: "/", Queue: "jobs"}}, plan.Discarded)
	require.Equal(t, before, files(t, r.dir))
}

func TestACrashAtEachStepOfRepairAndSalvage(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", numbered("m", 12)...)
	r.backUp(s)
	r.stop()
	first := "00000000000000000001"
	damage{first, bytes.Index(files(t, r.dir)["log/"+first], body("m0")[100:164]), 1}.do(t, r.dir)
	for lost, work := range []func(string, Options) error{
		func(dir string, o Options) error { _, err := Repair(t.Context(), dir, s, o); return err },
		func(dir string, o Options) error { _, err := Salvage(t.Context(), dir, true, o); return err },
	} {
		eachCrash(t, 4, func(t *testing.T, c *crash) {
			dir := clone(t, r.dir)
			c.check(t, work(dir, Options{Disk: c.intercept}))
			require.NoError(t, work(dir, Options{}))
			require.Equal(t, numbered("m", 12)[lost:], startRig(t, dir).drainJobs())
		})
	}
}

// contents is the bodies of a log's records after its base, and the messages in its last state.
type contents struct {
	bodies map[uint64]string
	queued map[record.Number]bool
}

func contentsOf(t *testing.T, dir string) contents {
	in, err := recovery.Inspect(t.Context(), datadir.Dir(dir), nil)
	require.NoError(t, err)
	defer in.Close()
	c := contents{map[uint64]string{}, map[record.Number]bool{}}
	require.NoError(t, in.Log.Scan(t.Context(), 0, func(r wal.Record) error { c.bodies[r.Number] = string(r.Body); return nil }))
	for _, e := range entries(in.State) {
		_, err := in.Log.Payload(uint64(e.Message))
		require.NoError(t, err)
		c.queued[e.Message] = true
	}
	require.Zero(t, in.State.Gap())
	return c
}

// salvaged salvages a directory, and checks that all of was is kept or else listed.
func salvaged(t *testing.T, dir string, was contents) {
	s, err := Salvage(t.Context(), dir, true, Options{})
	if err != nil && !dirExists(dir, datadir.IndexName) && strings.Contains(err.Error(), "neither a snapshot nor the index") {
		t.Skip(err)
	}
	require.NoError(t, err)
	listed := func(n uint64) bool {
		return slices.ContainsFunc(s.Records, func(r LostRecords) bool { return r.First <= n && n <= r.Last })
	}
	now := contentsOf(t, dir)
	noted := func(text string) bool { return strings.Contains(fmt.Sprint(s.Notes), text) }
	require.True(t, len(s.Records) == 0 || noted(checkUsers), "lost records may have revoked a permission")
	for n, body := range was.bodies {
		if now.bodies[n] != body && !listed(n) && !noted("now begins after") && !noted("whatever followed") {
			t.Errorf("record %d has changed, and is not listed in %+v", n, s)
		}
	}
	for n := range was.queued {
		if !now.queued[n] && !listed(uint64(n)) && !noted("that it delayed") && !noted("whatever followed") &&
			!slices.ContainsFunc(s.Discarded, func(q recovery.Queued) bool { return q.Message == uint64(n) }) {
			t.Errorf("message %d is in no queue, and is not listed in %+v", n, s)
		}
	}
}

func dirExists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return !errors.Is(err, fs.ErrNotExist)
}

// serves checks that a broker starts on a directory, and that its history can be read.
func serves(t *testing.T, dir string) {
	n, err := engine.Open(t.Context(), engine.Config{DataDir: dir})
	require.NoError(t, err)
	require.NoError(t, n.Close())
	verified(t, dir)
	h, err := replay.Open(dir, replay.Options{})
	require.NoError(t, err)
	defer h.Close()
	require.NoError(t, h.Events(t.Context(), replay.Filter{}, func(e replay.Event) error {
		require.NotEmpty(t, e.Type, "record %d", e.Record)
		return nil
	}))
}

func TestSalvageKeepsAllThatItDoesNotList(t *testing.T) {
	t.Parallel()
	histories(t, func(t *testing.T, whole string, _, _ Store) {
		was := contentsOf(t, whole)
		for i, d := range sample(damages(t, whole), 9) {
			t.Run(fmt.Sprint(d), func(t *testing.T) {
				dir := clone(t, whole)
				if i%3 > 0 {
					require.NoError(t, os.RemoveAll(filepath.Join(dir, datadir.IndexName)))
				}
				d.do(t, dir)
				salvaged(t, dir, was)
				serves(t, dir)
				if again := damages(t, dir); i%4 == 0 {
					now := contentsOf(t, dir)
					// What only the first loss has brought back need not outlast the second.
					maps.DeleteFunc(now.queued, func(n record.Number, _ bool) bool { return !was.queued[n] })
					again[i*7%len(again)].do(t, dir)
					salvaged(t, dir, now)
					serves(t, dir)
				}
			})
		}
	})
}
