package test

import (
	"crypto/rand"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const sevenYears = 7 * 365 * 24 * time.Hour

type limits struct {
	MaxAge time.Duration `json:"max_age_ns"`
}

type retention struct {
	InForce limits `json:"in_force"`
	Waiting *limits
	Removal struct{ Records int }
	Applied bool
}

func retentionOf(t *testing.T, b *harness.Broker, args ...string) retention {
	t.Helper()
	return harness.DecodeLines[retention](t, b.MustRun(append([]string{"retention", "--json"}, args...)...))[0]
}

// leaveHistory publishes a message that only history keeps, and returns its body.
func (b *broker) leaveHistory() []byte {
	body := []byte(rand.Text())
	b.channel().send("", "nowhere", amqp.Publishing{MessageId: "old", Body: body})
	return body
}

func TestMistakingMinutesForMonthsDeletesNothing(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-age", "7y"), t: t, library: amqp091Library}
	require.Contains(t, b.Stderr(), `msg="retention limits in force" limits="max-age 7 years,`)
	require.Zero(t, b.metrics()["spoor_retention_waiting"])
	b.leaveHistory()

	for waiting, flags := range map[string][]string{"6 minutes": {"--max-age", "6m"}, "30 days": nil} {
		b.Stop()
		b.Start(flags...)
		require.Contains(t, b.Stderr(), `msg="retention limits in force" limits="max-age 7 years,`)
		require.Regexp(t, `level=WARN .*spoor retention apply" waiting="max-age `+waiting, b.Stderr())
		require.Regexp(t, `max-age +7 years +`+waiting, b.MustRun("retention", "show"))
		require.EqualValues(t, 1, b.metrics()["spoor_retention_waiting"])
		require.EqualValues(t, sevenYears.Seconds(), b.metrics()["spoor_retention_max_age_seconds"])
	}

	// Six months are far off, so they need no confirmation.
	b.Stop()
	b.Start("--max-age", "6mo")
	require.Equal(t, retention{InForce: limits{180 * 24 * time.Hour}}, retentionOf(t, b.Broker, "show"))
	require.Len(t, b.Log("--type", "retention"), 4)
	require.Contains(t, b.MustRun("retention", "apply", "--execute"), "nothing to apply")
}

func TestALowerLimitActsOnceItIsApplied(t *testing.T) {
	for _, running := range []bool{true, false} {
		t.Run(map[bool]string{true: "running", false: "stopped"}[running], func(t *testing.T) {
			t.Parallel()
			b := &broker{Broker: harness.Start(t, "--max-age", "7y"), t: t, library: amqp091Library}
			body := b.leaveHistory()
			b.Stop()
			b.Start("--max-age", "200ms")
			if !running {
				b.Stop()
				// A command's own broker has no settings, and must not apply the default limits as if they had been set.
				b.MustRun("hold", "place", "case")
				b.MustRun("hold", "release", "case")
			}
			published := b.Log("--message-id", "old")[0].Record
			harness.Await(t, "the message to be too old", func() bool { return retentionOf(t, b.Broker, "apply").Removal.Records > int(published) })
			require.Contains(t, b.MustRun("retention", "apply"), "only the plan")
			shown := retentionOf(t, b.Broker, "show")
			require.Equal(t, sevenYears, shown.InForce.MaxAge)
			require.Equal(t, 200*time.Millisecond, shown.Waiting.MaxAge)
			require.True(t, b.holdsBytes(body))

			require.True(t, retentionOf(t, b.Broker, "apply", "--execute").Applied)
			require.False(t, b.holdsBytes(body))
			require.Equal(t, retention{InForce: *shown.Waiting}, retentionOf(t, b.Broker, "show"))
			if !running {
				b.Start("--max-age", "200ms")
			}
			require.Zero(t, b.metrics()["spoor_retention_waiting"])
		})
	}
}

func TestARestoredHistoryIsKeptBeyondItsAge(t *testing.T) {
	t.Parallel()
	b, place := &broker{Broker: harness.Start(t, "--max-age", "300ms"), t: t, library: amqp091Library}, t.TempDir()
	b.MustRun("hold", "place", "until-it-is-backed-up")
	body, began := b.leaveHistory(), time.Now()
	b.Stop()
	b.MustRun("hold", "release", "until-it-is-backed-up")
	b.MustRun("backup", "--to", place)

	restored := &broker{Broker: harness.New(t), t: t, library: amqp091Library}
	restored.MustRun("restore", "--from", place)
	harness.Await(t, "the backup to be too old", func() bool { return time.Since(began) > 400*time.Millisecond })
	restored.Start("--max-age", "300ms")
	shown := retentionOf(t, restored.Broker, "show")
	require.Zero(t, shown.InForce.MaxAge)
	require.Equal(t, 300*time.Millisecond, shown.Waiting.MaxAge)
	require.True(t, restored.holdsBytes(body))
}

func TestANodeWithLowerLimitsRemovesNothingWhenItLeads(t *testing.T) {
	c := startCluster(t, "--max-age", "7y")
	body := through(t, c.AwaitStable()).leaveHistory()
	odd := c.Follower()
	odd.Stop()
	odd.Launch("--max-age", "200ms")
	harness.Await(t, "the follower's alert", func() bool { return odd.Ready() && through(t, odd).metrics()["spoor_retention_waiting"] == 1 })
	c.AwaitStable().MustRun("cluster", "handover", odd.Address)
	require.Same(t, odd, c.AwaitStable())
	shown := retentionOf(t, c.Follower().Broker, "show")
	require.Equal(t, sevenYears, shown.InForce.MaxAge)
	require.Equal(t, 200*time.Millisecond, shown.Waiting.MaxAge)
	require.True(t, holdsBytes(odd.Dir, body))

	require.True(t, retentionOf(t, c.Follower().Broker, "apply", "--execute").Applied)
	for _, n := range c.Running() {
		harness.Await(t, "each node to follow", func() bool { return !holdsBytes(n.Dir, body) })
	}
}

func TestOnlyAdministratorsApplyLimitsOverHTTP(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-age", "7y"), t: t, library: amqp091Library}
	b.Stop()
	b.Start()
	requireFailure(t, b.enrol("ann", "monitoring", "/", "history,erase").runWithInput("", "retention", "apply", "--execute"), "for administrators")
	require.NotNil(t, retentionOf(t, b.Broker, "show").Waiting)
	require.Contains(t, b.enrol("olga", "administrator", "/", "").runWithInput("", "retention", "apply", "--execute").Stdout, "are in force")
	require.Contains(t, b.MustRun("log", "--type", "retention"), "olga")
}
