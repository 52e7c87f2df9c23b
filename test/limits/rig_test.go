//go:build limits

package limits

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const (
	memoryCap = 512 << 20
	// untouched is allowed on top of the cap by RLIMIT_DATA, which counts what is mapped and not what
	// is used. Go's runtime maps two tables of 32 MiB each, and touches a few pages of them.
	untouched = 64 << 20
)

var otherBinary = flag.String("binary", "", "run this spoor in place of this build's")

func TestMain(m *testing.M) {
	if url := os.Getenv(bystanderVariable); url != "" {
		os.Exit(runBystander(url))
	}
	harness.Timeout = 3 * time.Minute
	os.Exit(harness.Main(m))
}

// A rig is a capped broker or cluster with a bystander, all of which are checked when the test ends.
// Its methods that start and end brokers replace those of the harness.
type rig struct {
	// In a cluster, Broker is the leader.
	*harness.Broker
	cluster *harness.Cluster
	t       testing.TB

	flags     []string
	bystander *bystander // nil while nobody serves
	slowest   time.Duration

	mu          sync.Mutex
	peak        uint64
	longestStep time.Duration
}

// newRig starts nothing yet.
func newRig(t testing.TB) *rig {
	r := &rig{Broker: harness.New(t), t: t}
	confine(r.Broker)
	// This runs last, when the brokers have stopped.
	t.Cleanup(r.judge)
	return r
}

// start is for a test that has one size, and needs only a running broker.
func start(t *testing.T, flags ...string) *rig {
	t.Parallel()
	r := newRig(t)
	r.Start(flags...)
	return r
}

// confine makes the kernel refuse a broker memory beyond the cap, from its first instruction on.
func confine(b *harness.Broker) {
	b.Binary = *otherBinary
	b.Wrapper = []string{"sh", "-c", fmt.Sprintf(`ulimit -d %d && exec "$@"`, (memoryCap+untouched)>>10), "sh"}
}

func withLimit(flags []string) []string {
	return slices.Concat([]string{"--memory-limit", fmt.Sprint(memoryCap)}, flags)
}

// Start starts the single broker, and the bystander.
func (r *rig) Start(flags ...string) {
	r.t.Helper()
	r.flags = flags
	r.Broker.Start(withLimit(flags)...)
	r.watch(r.Broker)
	r.startBystander(r.Broker)
}

// Kill ends the single broker with SIGKILL.
func (r *rig) Kill() {
	r.t.Helper()
	r.stopBystander()
	r.Broker.Kill()
}

// Stop ends the single broker with SIGTERM.
func (r *rig) Stop() {
	r.t.Helper()
	r.stopBystander()
	r.Broker.Stop()
}

// Crash kills the single broker, and starts it again with the same flags.
func (r *rig) Crash() {
	r.t.Helper()
	r.Kill()
	r.Start(r.flags...)
}

// Restart stops the single broker, and starts it again with the same flags.
func (r *rig) Restart() {
	r.t.Helper()
	r.Stop()
	r.Start(r.flags...)
}

// StartCluster starts three nodes in place of the single broker. The bystander connects to the leader.
func (r *rig) StartCluster(flags ...string) {
	r.t.Helper()
	r.cluster = harness.NewCluster(r.t, 3, withLimit(flags)...)
	for _, n := range r.cluster.Nodes {
		confine(n.Broker)
		r.StartNode(n)
	}
	r.Broker = r.cluster.AwaitStable().Broker
	r.startBystander(r.Broker)
}

// StartNode starts a node that is not running, and returns once it listens.
func (r *rig) StartNode(n *harness.Node, flags ...string) {
	r.t.Helper()
	n.Launch(flags...)
	r.watch(n.Broker)
	// The bystander must end before any node does.
	r.t.Cleanup(r.stopBystander)
}

// Failover kills the leader, which it returns, and waits until both survivors have caught up.
func (r *rig) Failover() (killed *harness.Node) {
	r.t.Helper()
	killed = r.cluster.AwaitStable()
	r.stopBystander()
	killed.Kill()
	r.startBystander(r.cluster.Running()[0].Broker)
	r.Broker = r.cluster.AwaitStable().Broker
	return killed
}

// watch tracks the peak memory of a broker's process until it ends, and its longest step in a benchmark.
// The peak that wait4 reports is of no use, since it includes the parent's at the fork.
func (r *rig) watch(b *harness.Broker) {
	process, err := procfs.NewProc(b.PID())
	require.NoError(r.t, err)
	go func() {
		for ; ; time.Sleep(20 * time.Millisecond) {
			status, err := process.NewStatus()
			if err != nil {
				return
			}
			r.mu.Lock()
			r.peak = max(r.peak, status.VmHWM)
			r.mu.Unlock()
		}
	}()
	if r.measures() {
		go func(address string) {
			// The metric remembers a step for a minute.
			for range time.Tick(30 * time.Second) {
				if _, err := process.NewStatus(); err != nil {
					return
				}
				r.noteLongestStep(address)
			}
		}(b.HTTP)
	}
}

// measures reports whether this is a benchmark.
func (r *rig) measures() bool {
	_, ok := r.t.(*testing.B)
	return ok
}

// noteLongestStep skips a broker that does not respond, whose end is noticed elsewhere.
func (r *rig) noteLongestStep(address string) {
	if figures, err := scrape(address); err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.longestStep = max(r.longestStep, time.Duration(figures["spoor_longest_step_seconds"]*float64(time.Second)))
	}
}

func (r *rig) running() (brokers []*harness.Broker) {
	if r.cluster == nil {
		return []*harness.Broker{r.Broker}
	}
	for _, n := range r.cluster.Running() {
		brokers = append(brokers, n.Broker)
	}
	return brokers
}

func (r *rig) judge() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if b, ok := r.t.(*testing.B); ok {
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(r.peak>>20), "peak-MiB")
		b.ReportMetric(r.longestStep.Seconds()*1000, "longest-step-ms")
		b.ReportMetric(r.slowest.Seconds()*1000, "slowest-round-trip-ms")
	} else {
		r.t.Logf("peak memory %d MiB, longest step %v, the bystander's slowest round trip %v",
			r.peak>>20, r.longestStep.Round(time.Millisecond), r.slowest.Round(time.Millisecond))
	}
	require.Less(r.t, r.peak, uint64(memoryCap), "peak memory")
}

// metric returns the sum of a gauge's or a counter's series, or of what a histogram has seen.
func (r *rig) metric(name string) float64 {
	r.t.Helper()
	figures, err := scrape(r.HTTP)
	require.NoError(r.t, err)
	require.Contains(r.t, figures, name)
	return figures[name]
}

func scrape(address string) (map[string]float64, error) {
	response, err := (&http.Client{Timeout: harness.Timeout}).Get("http://" + address + "/metrics")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("/metrics: %s", response.Status)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	figures := map[string]float64{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			figures[name] += m.GetGauge().GetValue() + m.GetCounter().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return figures, err
}

// awaitReady waits until a queue has the given number of Ready messages.
func (r *rig) awaitReady(queue string, messages int) {
	r.t.Helper()
	c := r.client()
	defer c.Close()
	harness.Await(r.t, fmt.Sprintf("%d Ready messages in %s", messages, queue), func() bool {
		n, err := c.ready(queue)
		require.NoError(r.t, err)
		return n == messages
	})
}
