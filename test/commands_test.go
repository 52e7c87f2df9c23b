package test

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// answers runs the commands that only read, and returns what each printed.
func (b *broker) answers() map[string]string {
	b.t.Helper()
	answers := map[string]string{}
	for _, command := range []string{
		"log --json", "log", "log --json --message-id held", "state --json --queue jobs --messages", "user list --json", "vhost list --json",
	} {
		answers[command] = b.MustRun(strings.Fields(command)...)
		require.NotEmpty(b.t, answers[command], command)
	}
	state, err := json.Marshal(b.State())
	require.NoError(b.t, err)
	answers["state"] = string(state)
	b.MustRun("verify")
	return answers
}

// requireReadingChangesNothing is answers on a directory that no broker serves.
func (b *broker) requireReadingChangesNothing() map[string]string {
	b.t.Helper()
	before := b.files("")
	answers := b.answers()
	after := b.files("")
	require.ElementsMatch(b.t, slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	for path := range before {
		require.True(b.t, before[path] == after[path], "%s has changed", path)
	}
	return answers
}

func (b *broker) readOnlyCopy(folders ...string) *broker {
	b.t.Helper()
	copied := &broker{Broker: harness.New(b.t), t: b.t}
	for _, folder := range folders {
		require.NoError(b.t, os.CopyFS(filepath.Join(copied.Dir, folder), os.DirFS(filepath.Join(b.Dir, folder))))
	}
	chmodAll := func(mode fs.FileMode) {
		require.NoError(b.t, filepath.WalkDir(copied.Dir, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, mode) }))
	}
	chmodAll(0o500)
	b.t.Cleanup(func() { chmodAll(0o700) })
	return copied
}

func TestReadingCommandsAgreeAndChangeNoByte(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "acked", "held")
	b.Restart() // so that the index has a checkpoint, and the log goes on after it
	ch = b.channel()
	ch.fill("jobs", "ready")
	ch.must(ch.take("jobs", "acked").Ack(false))
	ch.take("jobs", "held")
	running := b.answers()

	b.Kill()
	require.Equal(t, running, b.requireReadingChangesNothing(), "crashed")
	require.Equal(t, running, b.readOnlyCopy("log", "index").requireReadingChangesNothing(), "a read-only copy")

	b.Start()
	b.Stop()
	stopped := b.requireReadingChangesNothing()
	b.deleteIndex()
	require.Equal(t, stopped, b.requireReadingChangesNothing(), "without the index")
	require.NoDirExists(t, filepath.Join(b.Dir, "index"))
}

// A Unix socket's path is limited to about 100 bytes, and a data directory's is not.
func TestCommandsReachABrokerInALongPath(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.New(t), t: t, library: amqp091Library}
	b.Dir = filepath.Join(b.Dir, strings.Repeat("a long name ", 15))
	b.Start()
	b.MustRun("vhost", "add", "shop")
	b.connect(b.addUser("clerk", "shop")).close()
}

func TestExitStatuses(t *testing.T) {
	b := start(t)
	for command, want := range map[string]struct {
		status int
		cause  string
	}{
		"frobnicate":                       {2, "frobnicate"},
		"log --colour":                     {2, "--colour"},
		"log stray":                        {2, "stray"},
		"log --type pubish":                {2, "pubish"},
		"log --since yesterdayish":         {2, "yesterdayish"},
		"log --since 01/02/2026":           {2, "01/02/2026"},
		"state --messages":                 {2, "--queue"},
		"user add":                         {2, "user add"},
		"vhost rename":                     {2, "rename"},
		"state --queue missing --messages": {1, "missing"},
	} {
		r := b.Run(strings.Fields(command)...)
		require.Equal(t, want.status, r.Status, "spoor %s: %s", command, r.Stderr)
		require.Contains(t, r.Stderr, want.cause, "spoor %s", command)
		require.Empty(t, r.Stdout, "spoor %s", command)
	}

	nowhere := harness.New(t)
	for _, command := range []string{"log", "state", "verify"} {
		r := nowhere.Run(command)
		require.Equal(t, 1, r.Status, "spoor %s: %s", command, r.Stderr)
		require.Contains(t, r.Stderr, nowhere.Dir)
		require.NoDirExists(t, nowhere.Dir)
	}
	require.Equal(t, 2, nowhere.Serve("--max-message-size", "huge").Wait().Status)
}

func TestTakenPortIsAnError(t *testing.T) {
	b := start(t)
	for flag, address := range map[string]string{"--amqp": b.AMQP, "--http": b.HTTP} {
		r := harness.New(t).Serve(flag, address).Wait()
		require.Equal(t, 1, r.Status, r.Stderr)
		require.Contains(t, r.Stderr, address)
	}
}

func TestVersionAndVerifyPrintJSON(t *testing.T) {
	b := start(t)
	versions := harness.DecodeLines[struct{ Version string }](t, b.MustRun("version", "--json"))
	require.Len(t, versions, 1)
	require.NotEmpty(t, versions[0].Version)
	require.Contains(t, b.MustRun("version"), versions[0].Version)
	require.Equal(t, []struct{ OK bool }{{true}}, harness.DecodeLines[struct{ OK bool }](t, b.MustRun("verify", "--json")))
}

func TestPublishAndConsumeCommands(t *testing.T) {
	b := start(t)
	client := func(stdin string, args ...string) harness.Result {
		return b.Spawn(stdin, append(args, "--url", b.URL())...).Wait()
	}
	succeeds := func(stdin string, args ...string) string {
		t.Helper()
		r := client(stdin, args...)
		require.Zero(t, r.Status, r.Stderr)
		return r.Stdout
	}
	binary := string(noise(200_000))
	succeeds("", "publish", "--queue", "jobs", "--declare", "--message-id", "a", "hello")
	succeeds(binary, "publish", "--queue", "jobs", "--message-id", "b")
	succeeds("", "publish", "--queue", "jobs", "--message-id", "c", "--header", "kind=order", "third")
	succeeds("", "publish", "--queue", "jobs", "--message-id", "d", "untouched")
	b.Crash()

	require.Equal(t, "hello\n", succeeds("", "consume", "--queue", "jobs", "--count", "1"))
	require.True(t, binary == succeeds("", "consume", "--queue", "jobs", "--count", "1", "--no-newline"))
	type consumed struct {
		Body    string
		Headers map[string]string
	}
	require.Equal(t, []consumed{{"third", map[string]string{"kind": "order"}}},
		harness.DecodeLines[consumed](t, succeeds("", "consume", "--queue", "jobs", "--count", "1", "--json")))
	b.requireHistory(map[string]string{"a": "publish confirm deliver ack", "d": "publish confirm"})

	for _, args := range [][]string{{"publish", "--queue", "missing", "lost"}, {"consume", "--queue", "missing"}} {
		r := client("", args...)
		require.Equal(t, 1, r.Status, "spoor %q", args)
		require.Contains(t, r.Stderr, "missing")
	}
	require.Equal(t, 2, client("", "publish", "no destination").Status)
}
