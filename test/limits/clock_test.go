//go:build limits

package limits

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/text/age"
	"github.com/spoormq/spoor/test/harness"
)

// clockMessages is how many messages a case about time uses.
const clockMessages = 100_000

var fakeClockBuild struct {
	sync.Once
	err error
}

// fakeClock gives a broker that has not started a build whose wall clock can be set.
func fakeClock(t testing.TB, b *harness.Broker) (set func(wrongBy time.Duration)) {
	b.Binary = harness.Binary(t) + "-fakeclock"
	fakeClockBuild.Do(func() {
		build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-tags", "fakeclock", "-o", b.Binary, "github.com/spoormq/spoor/cmd/spoor")
		if out, err := build.CombinedOutput(); err != nil {
			fakeClockBuild.err = fmt.Errorf("%w\n%s", err, out)
		}
	})
	require.NoError(t, fakeClockBuild.err)
	file := filepath.Join(t.TempDir(), "clock")
	b.Wrapper = append([]string{"env", "FAKE_CLOCK_FILE=" + file}, b.Wrapper...)
	return func(wrongBy time.Duration) { require.NoError(t, os.WriteFile(file, []byte(wrongBy.String()), 0o600)) }
}

// fillWithTTL declares a queue with a TTL, and publishes to it.
func (r *rig) fillWithTTL(queue string, ttl time.Duration, messages int) {
	r.t.Helper()
	c := r.client(&wire.QueueDeclare{Queue: queue, Durable: true, Arguments: field.Table{{Name: "x-message-ttl", Value: ttl.Milliseconds()}}})
	defer c.Close()
	require.NoError(r.t, c.publish("", queue, messages))
}

// requireRightTime requires a new event to have the true time, by which it is found, and a TTL to last as long as it says.
func (r *rig) requireRightTime(queue string) {
	r.t.Helper()
	began := time.Now()
	r.fillWithTTL(queue, time.Second, 1)
	r.awaitReady(queue, 0)
	events := r.Log("--queue", queue, "--type", "publish,expire", "--since", began.Add(-time.Second).Format(time.RFC3339Nano), "--until", "0s")
	require.Len(r.t, events, 2)
	require.WithinRange(r.t, events[0].Time, began.Add(-time.Second), time.Now())
	require.GreaterOrEqual(r.t, events[1].Time.Sub(events[0].Time), time.Second)
}

func (r *rig) awaitRetentionGap(value float64) {
	r.t.Helper()
	harness.Await(r.t, fmt.Sprint("spoor_retention_gap to be ", value), func() bool { return r.metric("spoor_retention_gap") == value })
}

// unroutedInHistory counts the messages to "nowhere", which only history has.
func (r *rig) unroutedInHistory() int {
	r.t.Helper()
	return strings.Count(r.MustRun("log", "--json", "--type", "publish", "--routing-key", "nowhere"), "\n")
}

var _ = define("AStartWithTheClockAYearAhead", func(r *rig, s scale) {
	const maxAge = "10s"
	setClock, messages := fakeClock(r.t, r.Broker), s.of(clockMessages)
	r.Start("--max-age", maxAge)
	r.Stop()
	setClock(age.Year)
	r.Start("--max-age", maxAge)
	require.NoError(r.t, r.client().publish("", "nowhere", messages))
	r.fillWithTTL("kept", time.Hour, messages)
	require.WithinDuration(r.t, time.Now().Add(age.Year), r.State().Time, time.Hour)
	r.Kill()

	setClock(0)
	r.Start("--max-age", maxAge)
	r.requireRightTime("new")
	harness.Await(r.t, "retention by age", func() bool {
		time.Sleep(time.Second)
		// Retention may overtake the query, which then fails.
		found := r.Run("log", "--json", "--type", "publish", "--routing-key", "nowhere")
		return found.Status == 0 && found.Stdout == ""
	})
	r.awaitReady("kept", messages)
})

var _ = define("AJumpPastMaxAge", func(r *rig, s scale) {
	setClock, messages := fakeClock(r.t, r.Broker), s.of(clockMessages)
	r.Start()
	require.NoError(r.t, r.client().publish("", "nowhere", messages))
	r.fillWithTTL("week", 7*age.Day, messages)

	// While the broker runs, it detects a jump of the clock.
	setClock(age.Year)
	harness.Await(r.t, "the jump to be logged", func() bool { return len(r.Log("--type", "clock")) == 1 })
	r.awaitReady("week", messages)
	require.Zero(r.t, r.metric("spoor_retention_gap"))

	// Across a restart it may be downtime, which counts for a TTL and does not age history.
	r.Stop()
	setClock(2 * age.Year)
	r.Start()
	r.awaitReady("week", 0)
	r.awaitRetentionGap(1)
	r.Crash()
	r.awaitRetentionGap(1)
	require.Contains(r.t, r.MustRun("retention", "show"), "kept beyond its age")
	require.Equal(r.t, messages, r.unroutedInHistory())

	setClock(0)
	r.awaitRetentionGap(0)
	r.requireRightTime("new")
	require.Equal(r.t, messages, r.unroutedInHistory())
	require.Less(r.t, r.metric("spoor_history_seconds"), time.Hour.Seconds())

	// An operator who says that the gap is real has its history removed.
	setClock(2 * age.Year)
	r.awaitRetentionGap(1)
	require.Contains(r.t, r.MustRun("retention", "apply", "--execute"), "Removed")
	require.Zero(r.t, r.unroutedInHistory())
	require.Zero(r.t, r.metric("spoor_retention_gap"))
})

var _ = define("AFollowerThirtyDaysAhead", func(r *rig, s scale) {
	r.cluster = harness.NewCluster(r.t, 3, withLimit(nil)...)
	setClock, messages := map[*harness.Node]func(time.Duration){}, s.of(clockMessages)
	for _, n := range r.cluster.Nodes {
		confine(n.Broker)
		setClock[n] = fakeClock(r.t, n.Broker)
		r.StartNode(n)
	}
	r.Broker = r.cluster.AwaitStable().Broker
	r.startBystander(r.Broker)
	r.fillWithTTL("week", 7*age.Day, messages)
	isNamed := func(wrong *harness.Node) bool {
		// A node whose clock has just been corrected is still reported for a second.
		row := regexp.MustCompile(regexp.QuoteMeta(wrong.Address) + `\s.*720h0m0s ahead`)
		return row.MatchString(wrong.Run("cluster", "status").Stdout) && row.MatchString(r.Run("cluster", "status").Stdout)
	}

	// Whichever follower would win the election, one of these is it.
	for i := range 2 {
		leader := r.cluster.AwaitStable()
		var followers []*harness.Node
		for _, n := range r.cluster.Nodes {
			if n != leader {
				followers = append(followers, n)
			}
		}
		wrong, right := followers[i], followers[1-i]
		setClock[wrong](30 * age.Day)
		harness.Await(r.t, "cluster status to name the clock", func() bool { return isNamed(wrong) })
		figures, err := scrape(wrong.HTTP)
		require.NoError(r.t, err)
		require.InDelta(r.t, (30 * age.Day).Seconds(), figures["spoor_cluster_clock_offset_seconds"], 2)
		require.Contains(r.t, leader.Run("cluster", "handover", wrong.Address).Stderr, "cannot lead")

		r.stopBystander()
		leader.Kill()
		harness.Await(r.t, "the node with the right clock to lead", func() bool { return r.cluster.AwaitStable() == right })
		r.Broker = right.Broker
		r.startBystander(r.Broker)
		r.awaitReady("week", messages)
		r.requireRightTime(fmt.Sprint("new", i))
		setClock[wrong](0)
		r.StartNode(leader)
	}

	// A leader whose clock goes wrong hands over.
	leader := r.cluster.AwaitStable()
	r.stopBystander()
	setClock[leader](30 * age.Day)
	harness.Await(r.t, "another node to lead", func() bool { return r.cluster.AwaitStable() != leader })
	r.Broker = r.cluster.AwaitStable().Broker
	r.startBystander(r.Broker)
	r.awaitReady("week", messages)
	for _, e := range r.Log("--type", "start,stop,clock") {
		require.WithinDuration(r.t, time.Now(), e.Time, time.Hour)
	}

	// With three clocks that all differ, it still has a leader.
	r.stopBystander()
	for i, n := range r.cluster.Nodes {
		setClock[n](time.Duration(i) * time.Hour)
	}
	harness.Await(r.t, "the earliest clock to lead", func() bool { return r.cluster.AwaitStable() == r.cluster.Nodes[0] })
	r.Broker = r.cluster.Nodes[0].Broker
	r.awaitReady("week", messages)
})
