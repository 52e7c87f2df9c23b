package test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func (ch *channel) requireBody(queue string, m amqp.Publishing) {
	ch.t.Helper()
	ch.awaitReady(queue, 1)
	require.True(ch.t, bytes.Equal(m.Body, ch.take(queue, m.MessageId).Body))
}

func TestARunningBrokerIsRepairedFromItsBackup(t *testing.T) {
	b, place, empty := start(t), t.TempDir(), t.TempDir()
	ch, big, secret := b.channel(), noisy("big", 100<<10), noisy("secret", 1<<10)
	ch.queue("jobs", nil)
	b.MustRun("backup", "--to", empty)
	ch.send("", "nowhere", secret)
	ch.send("", "jobs", big)
	b.MustRun("backup", "--to", place)
	require.Contains(t, b.MustRun("verify", "--repair", "--from", place), "No damage found")
	// This archives the segment, which the backup has as it was written.
	b.MustRun("erase", "--message-id", "secret", "--execute")

	b.FlipBit(big.Body[:32])
	for text, from := range map[string][]string{"--from names a backup": nil, "no intact copy of the payload": {"--from", empty}} {
		r := b.Run(append([]string{"verify", "--repair"}, from...)...)
		require.Equal(t, 1, r.Status)
		require.Contains(t, r.Stderr, text)
	}
	require.Contains(t, b.MustRun("verify", "--repair", "--from", place), "Nothing is lost")
	require.Contains(t, b.Stderr(), "repaired a damaged file")
	require.False(t, holdsBytes(b.Dir, secret.Body), "the erased payload has come back")

	// Now the whole block comes from the backup.
	b.MustRun("backup", "--to", place)
	b.FlipBit([]byte("SPLB\x01\x00\x02"))
	require.Contains(t, b.MustRun("verify", "--repair", "--from", place), "Damaged: log/archive/")
	require.Equal(t, 2.0, b.metrics()["spoor_repairs_total"])
	b.Crash()
	b.channel().requireBody("jobs", big)

	other := &broker{Broker: harness.Start(t), t: t}
	require.Contains(t, other.Run("verify", "--repair", "--from", place).Stderr, "another history")
}

func TestAContinuousBackupRepairsWhatTheScrubFinds(t *testing.T) {
	b, place := start(t), t.TempDir()
	ch, big := b.channel(), noisy("big", 100<<10)
	ch.queue("jobs", nil)
	ch.send("", "jobs", big)
	b.Stop()
	b.MustRun("backup", "--to", place)
	b.FlipBit(big.Body[:32])
	b.deleteIndex()
	b.Start()
	harness.Await(t, "the scrub", func() bool { return b.metrics()["spoor_scrub_finished_timestamp_seconds"] > 0 })
	require.Equal(t, 1.0, b.metrics()["spoor_damaged_payloads"])

	backup := b.Spawn("", "backup", "--to", place, "--every", "100ms")
	harness.Await(t, "the repair", func() bool { return strings.Contains(backup.Stderr(), "repaired the broker's log") })
	b.MustRun("verify")
	b.channel().requireBody("jobs", big)
}

func TestABackupThatMeetsDamagedRecordsRepairsThemAndGoesOn(t *testing.T) {
	t.Parallel()
	b, place := &broker{Broker: harness.Start(t, "--scrub-rate", "off"), t: t, library: amqp091Library}, t.TempDir()
	ch := b.channel()
	ch.queue("a-queue-that-decays", nil)
	b.MustRun("backup", "--to", place)
	ch.fill("a-queue-that-decays", "a")
	b.FlipBit([]byte("a-queue-that-decays"))
	require.Equal(t, 1, b.Run("backup", "--to", place).Status)

	backup := b.Spawn("", "backup", "--to", place, "--every", "100ms")
	harness.Await(t, "a round", func() bool { return backup.Stdout() != "" })
	require.Contains(t, backup.Stderr(), "repaired the broker's log")
	b.MustRun("verify")
	require.Zero(t, b.metrics()["spoor_scrub_bytes_total"])
}

func TestEachNodeRepairsItselfFromTheOthers(t *testing.T) {
	c := startCluster(t)
	leader, follower := through(t, c.AwaitStable()), through(t, c.Follower())
	ch, big := leader.channel(), noisy("big", 100<<10)
	ch.queue("jobs", nil)
	ch.send("", "jobs", big)
	ch.churn(9)
	c.RequireAgreement()
	repaired := func(b *broker, times float64) {
		harness.Await(t, "the repair", func() bool {
			m := b.metrics()
			return m["spoor_repairs_total"] == times && m["spoor_damaged_payloads"]+m["spoor_damaged_files"] == 0
		})
		b.MustRun("verify")
	}

	// Only the scrub reads this. The repair leaves an archive file where the others have a segment.
	follower.Stop()
	follower.FlipBit(big.Body[:32])
	require.NoError(t, os.Remove(filepath.Join(follower.Dir, "index", "scrub")))
	c.Launch()
	c.AwaitStable()
	repaired(follower, 1)
	harness.Await(t, "the finding", func() bool { return follower.metrics()["spoor_scrub_findings_total"] == 1 })

	// The third node is down, and verify finds this damage.
	for _, n := range c.Running() {
		if n.Broker != leader.Broker && n.Broker != follower.Broker {
			n.Kill()
		}
	}
	require.NoError(t, os.Truncate(leader.segments()[0], 100))
	leader.Run("verify")
	repaired(leader, 1)
	leader.FlipBit(big.Body[:32])
	leader.Run("verify")
	repaired(leader, 2)
	ch.requireBody("jobs", big)
}
