//go:build partition && linux

package partition

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const (
	// A cluster lasts for seriesRounds, and is then judged. Each third one has five nodes.
	seriesRounds = 10
	// maxAge is so short that a node which is away for long must copy the leader's log.
	maxAge = 4 * time.Second
	// A fault lasts for up to maxHold after confirms have resumed. One in briefEvery lasts
	// only that long in all, so that it may be mended in the middle of an election.
	maxHold    = 2 * time.Second
	briefEvery = 5
)

func TestFaults(t *testing.T) {
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Logf("-seed %d", seed)
	run := &run{random: rand.New(rand.NewPCG(seed, 0)), tallies: map[string]*tally{}}
	plan := run.plan(t)
	for series := 0; len(plan) > 0; series++ {
		nodes, some := []int{3, 5, 3}[series%3], plan[:min(seriesRounds, len(plan))]
		plan = plan[len(some):]
		t.Run(fmt.Sprintf("%d-with-%d-nodes", series+1, nodes), func(t *testing.T) { run.series(t, nodes, some) })
	}
	run.report(t)
}

// A run is all the rounds, and what is reported of them.
type run struct {
	random                   *rand.Rand
	tallies                  map[string]*tally
	confirmed, dared, copies int
}

type tally struct {
	rounds, elections int
	// resumed is the time from a fault to the next confirm, or from its mending if it left no majority.
	resumed []time.Duration
}

// plan has each fault about equally often, in a random order.
func (r *run) plan(t *testing.T) (plan []fault) {
	wanted, err := regexp.Compile(*faultsFlag)
	require.NoError(t, err)
	kinds := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !wanted.MatchString(f.name) })
	require.NotEmpty(t, kinds, "no fault has such a name")
	for i := range *roundsFlag {
		plan = append(plan, kinds[i%len(kinds)])
	}
	r.random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	return plan
}

func (r *run) series(t *testing.T, nodes int, plan []fault) {
	// A series that fails leaves the later ones their choices.
	random := rand.New(rand.NewPCG(r.random.Uint64(), 0))
	c := startCluster(t, nodes, "--max-age", maxAge.String())
	// The founder's log began with the default age.
	c.retry("lowering the age", func() error {
		if r := c.Nodes[0].Run("retention", "apply", "--execute"); r.Status != 0 {
			return errors.New(r.Stderr)
		}
		return nil
	})
	defer func() { r.copies += strings.Count(c.readLogs(), "longer than the leader's history") }()
	status := c.startLoad()
	for _, f := range plan {
		status = r.round(c, random, f, status)
	}
	for _, n := range c.Nodes {
		c.retry("retention on "+n.Address, func() error { _, err := os.Stat(filepath.Join(n.Dir, "log", "horizon")); return err })
	}
	v, confirmed := c.judge(c.Nodes[random.IntN(nodes)])
	require.Zero(t, v)
	require.NotZero(t, confirmed)
	c.requireOneLog()
	r.confirmed, r.dared = r.confirmed+confirmed, r.dared+c.load.dared
}

func (r *run) round(c *cluster, random *rand.Rand, f fault, before harness.ClusterStatus) (after harness.ClusterStatus) {
	this := newRound(c, random, f.side, before.Leader)
	hold, brief := time.Duration(random.Int64N(int64(maxHold))), random.IntN(briefEvery) == 0
	c.t.Logf("%s %s: %v, while %s leads", time.Now().Format("15:04:05.000"), f.name, hostIPs(this.victims), hostIP(this.leader))
	tally := cmp.Or(r.tallies[f.name], &tally{})
	r.tallies[f.name] = tally
	awaitConfirm := func(since time.Time) {
		harness.Await(c.t, "confirms to resume", func() bool { return !c.load.resumed().IsZero() })
		tally.resumed = append(tally.resumed, c.load.resumed().Sub(since).Round(10*time.Millisecond))
	}

	began := time.Now()
	if f.harm(this); !this.hasMajority() {
		this.outcasts = slices.Concat(this.victims, this.rest, []int{balancer})
	}
	c.load.begin(this.outcasts)
	if this.hasMajority() && !brief {
		awaitConfirm(began)
	}
	time.Sleep(hold + this.longer)

	c.load.begin(nil)
	began = time.Now()
	if this.mend(); !this.hasMajority() {
		awaitConfirm(began)
	}
	after = c.awaitWhole()
	tally.rounds, tally.elections = tally.rounds+1, tally.elections+int(after.Term-before.Term)
	return after
}

// newRound harms one node of three, and one or two of five.
func newRound(c *cluster, random *rand.Rand, choose side, leader string) *round {
	r := &round{cluster: c, leader: slices.IndexFunc(c.Nodes, func(n *harness.Node) bool { return n.Address == leader })}
	order := random.Perm(len(c.Nodes))
	order[slices.Index(order, r.leader)], order[0] = order[0], r.leader
	r.victims = choose(order, 1+random.IntN(len(order)/2))
	r.rest = slices.DeleteFunc(slices.Clone(order), func(i int) bool { return slices.Contains(r.victims, i) })
	return r
}

func (r *run) report(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(r.tallies)) {
		tally := r.tallies[name]
		t.Logf("%-30s %2d rounds, %2d elections, confirms resumed after %v", name, tally.rounds, tally.elections, slices.Sorted(slices.Values(tally.resumed)))
	}
	t.Logf("%d confirmed entries judged, %d requests sent to a side without a majority, %d copies by a node that was behind it",
		r.confirmed, r.dared, r.copies)
}

// The verdict must fail a cluster that is said to have no majority and has one, and the stale survivor of a cluster.
func TestTheVerdictFailsWhenItShould(t *testing.T) {
	c := startCluster(t, 3)
	c.startLoad()
	stale := c.Nodes[0]
	stale.Kill()
	c.load.begin([]int{1, 2, balancer})
	harness.Await(t, "a confirm", func() bool { return !c.load.resumed().IsZero() })
	time.Sleep(10 * beat)
	(&round{cluster: c, victims: []int{1, 2}}).end(syscall.SIGKILL, -1)
	c.load.stop()

	stale.MustRun("cluster", "detach", "--execute")
	stale.Start(listening(0)...)
	v, _ := c.judge(stale)
	t.Logf("%+v", v)
	require.NotZero(t, v.Unbacked)
	require.NotZero(t, v.Lost)
}
