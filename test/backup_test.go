package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// restoredFrom starts a broker on a new directory, made by spoor restore with these flags.
func restoredFrom(t *testing.T, flags ...string) *broker {
	t.Helper()
	b := &broker{Broker: harness.New(t), t: t, library: amqp091Library}
	require.Contains(t, b.MustRun(append([]string{"restore"}, flags...)...), "up to record")
	b.Start()
	return b
}

func TestAMistakenPurgeIsUndoneFromAContinuousBackup(t *testing.T) {
	b, place := start(t), t.TempDir()
	ch := b.channel()
	ch.queue("jobs", nil)
	require.Positive(t, b.metrics()["spoor_backup_lag_seconds"])
	backup := b.Spawn("", "backup", "--to", place, "--every", "100ms")
	caughtUp := func() bool { return b.metrics()["spoor_backup_lag_records"] == 0 }
	ch.fill("jobs", "a", "b")
	harness.Await(t, "the backup", caughtUp)

	b.Crash()
	ch = b.channel()
	ch.fill("jobs", "c")
	ch.must(errorOf(ch.QueuePurge("jobs", false)))
	harness.Await(t, "the backup to go on after the crash", caughtUp)
	ch.fill("jobs", "d")
	harness.Await(t, "that round to be over", caughtUp)
	backup.Signal(syscall.SIGTERM)
	require.Zero(t, backup.Wait().Status, backup.Stderr())

	purge := b.Log("--type", "queue-purge")[0].Record
	restored := restoredFrom(t, "--from", place, "--until", fmt.Sprint(purge-1))
	restored.channel().requireHolds("jobs", "a b c")
	require.Equal(t, purge, restored.Log("--type", "restore")[0].Record)
	for text, r := range map[string]harness.Result{
		"new timeline":       restored.Run("backup", "--to", place),
		"overwrites nothing": b.Run("restore", "--from", place),
		"contains no backup": b.Run("verify", "--backup", t.TempDir()),
	} {
		require.Equal(t, 1, r.Status, text)
		require.Contains(t, r.Stderr, text)
	}
	for _, wrong := range [][]string{
		{"backup"}, {"backup", "--to", filepath.Join(b.Dir, "copy")}, {"backup", "--to", place, "--every", "0s"},
		{"restore", "--from", "ftp://x"}, {"verify", "--execute"}, {"verify", "--repair", "--salvage"},
	} {
		require.Equal(t, 2, b.Run(wrong...).Status, wrong)
	}
}

func TestInterruptedBackupReportsItsFailure(t *testing.T) {
	b, place := start(t), t.TempDir()
	backup := b.Spawn("", "backup", "--to", place, "--every", "100ms")
	harness.Await(t, "the first round", func() bool { return backup.Stdout() != "" })
	harness.Await(t, "a failure", func() bool {
		require.NoError(t, os.WriteFile(filepath.Join(place, "spoor-backup.json"), []byte("{"), 0o600))
		return strings.Contains(backup.Stderr(), "will try again")
	})
	backup.Signal(syscall.SIGTERM)
	r := backup.Wait()
	require.Equal(t, 1, r.Status)
	require.Contains(t, r.Stderr, "the backup is out of date")
}

func TestDamageIsRepairedOrElseSalvaged(t *testing.T) {
	b, place := start(t), t.TempDir()
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")
	ch.send("", "jobs", noisy("big", 200<<10))
	ch.fill("jobs", "z")
	b.Stop()
	before := b.files(".")
	b.MustRun("backup", "--to", place)
	require.Equal(t, before, b.files("."))
	segment := b.segments()[0]

	rewrite(t, segment, flipMiddle)
	require.Equal(t, 1, b.Run("verify", "--repair").Status)
	require.Contains(t, b.MustRun("verify", "--repair", "--from", place), "Nothing is lost")
	require.Len(t, b.Messages("jobs"), 3)

	archived, err := filepath.Glob(filepath.Join(b.Dir, "log", "archive", "*"))
	require.NoError(t, err)
	rewrite(t, archived[0], flipMiddle)
	plan := b.Run("verify", "--salvage")
	require.Equal(t, 1, plan.Status)
	require.Contains(t, plan.Stdout, "message_id=big")
	require.Contains(t, b.MustRun("verify", "--salvage", "--execute"), plan.Stdout)
	require.Equal(t, "damaged", b.Log("--type", "drop", "--message-id", "big")[0].Reason)
	b.Start()
	b.channel().requireHolds("jobs", "a z")
}

func TestTheRestoreDrillRunsAsWritten(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")
	page, err := os.ReadFile("../docs/backup.md")
	require.NoError(t, err)
	_, drill, _ := strings.Cut(string(page), "## A restore drill\n")
	_, drill, _ = strings.Cut(drill, "```sh\n")
	drill, _, _ = strings.Cut(drill, "```")

	shell := exec.CommandContext(t.Context(), "sh", "-ec", `spoor() { "$BINARY" "$@"; }`+"\n"+drill)
	shell.Dir = t.TempDir()
	shell.Env = append(os.Environ(), "BINARY="+harness.Binary(t), "SPOOR_DATA="+b.Dir, "DEST="+t.TempDir())
	out, err := shell.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Regexp(t, `(?s)Restored .*No damage found.*jobs +1`, string(out))
}
