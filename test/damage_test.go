package test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal/format"
)

// files reads every file under a folder of the data directory, by path.
func (b *broker) files(folder string) map[string]string {
	b.t.Helper()
	files := map[string]string{}
	require.NoError(b.t, filepath.WalkDir(filepath.Join(b.Dir, folder), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

// segments lists the log's segment files, oldest first.
func (b *broker) segments() []string {
	b.t.Helper()
	paths, err := filepath.Glob(filepath.Join(b.Dir, "log", strings.Repeat("[0-9]", 20)))
	require.NoError(b.t, err)
	require.NotEmpty(b.t, paths)
	return paths
}

func (b *broker) deleteIndex() {
	b.t.Helper()
	require.NoError(b.t, os.RemoveAll(filepath.Join(b.Dir, "index")))
}

// rewrite changes a file, apart from any filler at its end. The filler stays only if the length does.
func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	written := len(format.TrimFiller(data, 0))
	if len(data)-written < len(format.Filler) {
		written = len(data)
	}
	changed := change(data[:written:written])
	if len(changed) == written {
		changed = append(changed, data[written:]...)
	}
	require.NoError(t, os.WriteFile(path, changed, 0o600))
}

func flipMiddle(data []byte) []byte {
	if len(data) > 0 {
		data[len(data)/2] ^= 0x10
	}
	return data
}

func noisy(id string, size int) amqp.Publishing {
	m := message(id)
	m.Body = noise(size)
	return m
}

// requireRefusal runs the broker, which must exit with status 1 and say why.
func (b *broker) requireRefusal(cause string) {
	b.t.Helper()
	r := b.Serve().Wait()
	require.Equal(b.t, 1, r.Status, r.Stderr)
	require.NotContains(b.t, r.Stderr, "msg=ready")
	require.Contains(b.t, r.Stderr, cause)
}

func (b *broker) requireVerifyNames(cause string) {
	b.t.Helper()
	r := b.Run("verify")
	require.Equal(b.t, 1, r.Status, "verify, for damage to %s: %s%s", cause, r.Stdout, r.Stderr)
	require.Contains(b.t, r.Stdout+r.Stderr, cause)
}

func TestTornTailIsCutKeptAndReported(t *testing.T) {
	t.Parallel()
	const size = 100_000
	for name, c := range map[string]struct {
		tear func(segment []byte) []byte
		left string
	}{
		"half a block":     {func(s []byte) []byte { return s[:len(s)-size/2] }, "a* b"},
		"trailing zeros":   {func(s []byte) []byte { return append(s, make([]byte, 4096)...) }, "a* b last"},
		"trailing garbage": {func(s []byte) []byte { return append(s, noise(999)...) }, "a* b last"},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			ch := b.channel()
			ch.queue("jobs", nil)
			ch.fill("jobs", "a", "b")
			ch.take("jobs", "a")
			ch.send("", "jobs", noisy("last", size))
			b.Kill()
			b.deleteIndex() // a checkpoint would prove that the block had been committed
			segment := b.segments()[0]
			rewrite(t, segment, c.tear)
			torn := b.files("log")
			require.Equal(t, len(strings.Fields(c.left))-1, b.State().Queues[0].Ready)
			require.True(t, torn[segment] == b.files("log")[segment], "spoor state leaves the repair to the broker")

			b.Start()
			require.Contains(t, b.Stderr(), "torn")
			b.channel().requireHolds("jobs", c.left)
			b.Stop()
			var kept []string
			for path, data := range b.files("") {
				if _, old := torn[path]; !old && len(data) >= 999 && strings.HasSuffix(torn[segment], data) {
					kept = append(kept, path)
				}
			}
			require.Len(t, kept, 1, "the cut bytes are kept aside")
			require.Contains(t, b.Stderr(), filepath.Base(kept[0]))
		})
	}
}

func TestDamageBeforeTheTailIsRefusedByName(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end    func(*broker)
		damage func([]byte) []byte
	}{
		"wrong byte after a crash":  {func(b *broker) { b.Kill() }, flipMiddle},
		"wrong byte after a stop":   {func(b *broker) { b.Stop() }, flipMiddle},
		"short log after a stop":    {func(b *broker) { b.Stop(); b.deleteIndex() }, func(s []byte) []byte { return s[:len(s)-10] }},
		"last block after a stop":   {func(b *broker) { b.Stop(); b.deleteIndex() }, func(s []byte) []byte { s[len(s)-1] ^= 1; return s }},
		"zeroed start after a kill": {func(b *broker) { b.Kill() }, func(s []byte) []byte { clear(s[:512]); return s }},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			ch := b.channel()
			ch.queue("jobs", nil)
			for _, id := range numbered("m", 20) {
				ch.fill("jobs", id)
			}
			c.end(b)
			b.Damaged = true
			segment := b.segments()[0]
			rewrite(t, segment, c.damage)
			damaged := b.files("log")[segment]

			b.requireVerifyNames(filepath.Base(segment))
			b.requireRefusal(filepath.Base(segment))
			require.True(t, damaged == b.files("log")[segment], "the evidence is left as it was")
		})
	}
}

// fillSegments leaves a stopped broker whose queue "jobs" spans several segments.
func fillSegments(b *broker) (ids []string) {
	ids = numbered("m", 16)
	ch := b.channel()
	ch.queue("jobs", nil)
	for _, id := range ids {
		ch.send("", "jobs", noisy(id, 1<<20))
	}
	b.Stop()
	b.Damaged = true
	require.Greater(b.t, len(b.segments()), 3)
	return ids
}

func TestMissingSegmentIsRefused(t *testing.T) {
	b := start(t)
	fillSegments(b)
	b.deleteIndex()
	aside := filepath.Join(t.TempDir(), "segment")
	for _, segment := range b.segments() {
		require.NoError(t, os.Rename(segment, aside))
		b.requireVerifyNames("log")
		b.requireRefusal("log")
		require.NoError(t, os.Rename(aside, segment))
	}
	b.MustRun("verify")
}

func TestVerifyFindsAnyWrongByteAfterACleanStop(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a", "b")
	ch.take("jobs", "a")
	b.MustRun("verify")
	b.Stop()
	random := seeded(t)
	for path, data := range b.files("log") {
		for range min(len(data), 12) {
			at, bit := random.IntN(len(data)), byte(1)<<random.IntN(8)
			flip := func(s []byte) []byte { s[at] ^= bit; return s }
			rewrite(t, path, flip)
			require.Equal(t, 1, b.Run("verify").Status, "byte %d of %s", at, path)
			rewrite(t, path, flip)
		}
	}
}

func TestLostIndexIsRebuilt(t *testing.T) {
	t.Parallel()
	eachFile := func(pattern string, change func([]byte) []byte) func(*broker) {
		return func(b *broker) {
			changed := 0
			for path := range b.files("index") {
				if strings.Contains(filepath.Base(path), pattern) {
					rewrite(b.t, path, change)
					changed++
				}
			}
			require.Positive(b.t, changed)
		}
	}
	for name, damage := range map[string]func(*broker){
		"deleted":      (*broker).deleteIndex,
		"noise":        eachFile("", func(s []byte) []byte { return noise(len(s)) }),
		"emptied":      eachFile("", func([]byte) []byte { return nil }),
		"table bit":    eachFile(".sst", func(s []byte) []byte { s[10] ^= 1; return s }),
		"table cut":    eachFile(".sst", func(s []byte) []byte { return s[:len(s)/2] }),
		"manifest bit": eachFile("MANIFEST-", flipMiddle),
		"another log's": func(b *broker) {
			other := &broker{Broker: harness.Start(b.t), t: b.t, library: b.library}
			other.channel().queue("foreign", nil)
			other.Stop()
			b.deleteIndex()
			require.NoError(b.t, os.CopyFS(filepath.Join(b.Dir, "index"), os.DirFS(filepath.Join(other.Dir, "index"))))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			ids := numbered("m", 1000)
			ch := b.channel()
			ch.boundQueue("jobs", "amq.direct", "key", nil)
			ch.fill("jobs", ids...)
			ch.must(ch.take("jobs", ids[0]).Ack(false))
			ch.take("jobs", ids[1])
			b.Stop()
			before := b.State()

			damage(b)
			require.Equal(t, before, b.State())
			b.Start()
			require.Regexp(t, `(?i)rebuil`, b.Stderr())
			ch = b.channel()
			ch.send("amq.direct", "key", message("new"))
			ch.consumeAutoAck("jobs", "worker").expect(ids[1] + "* " + strings.Join(ids[2:], " ") + " new")
		})
	}
}

func TestLogOlderThanItsIndexIsRefused(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	b.Kill()
	old := b.files("log")
	b.Start()
	b.channel().fill("jobs", "confirmed")
	b.Stop()

	b.Damaged = true
	for path := range b.files("log") {
		require.NoError(t, os.Remove(path))
	}
	for path, data := range old {
		require.NoError(t, os.WriteFile(path, []byte(data), 0o600))
	}
	b.requireVerifyNames("index")
	b.requireRefusal("index")
}

func TestSecondBrokerOnADirectoryIsRefused(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	b.requireRefusal(b.Dir)
	ch.fill("jobs", "a")
	require.Equal(t, "a", b.listing("jobs"), "commands still reach the first broker")
}

// Serving needs only each queue's ends, yet the start must notice this damage too.
func TestIndexDamagedInTheMiddleOfABacklogIsRebuilt(t *testing.T) {
	b := start(t)
	ids := numbered("m", 20_000)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", ids...)
	b.Stop()
	for path := range b.files("index") {
		if filepath.Ext(path) == ".sst" {
			rewrite(t, path, flipMiddle)
		}
	}
	b.requireVerifyNames("index")
	require.Len(t, b.Messages("jobs"), len(ids))

	b.Start()
	b.channel().consumeAutoAck("jobs", "worker").expect(strings.Join(ids, " "))
}
