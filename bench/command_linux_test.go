package bench_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/compare"
	"github.com/spoormq/spoor/test/fakebroker"
	"github.com/spoormq/spoor/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func spoorBench(t *testing.T, wantStatus int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, diagnostics strings.Builder
	cmd := exec.Command(harness.Binary(t), append([]string{"bench"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &diagnostics
	err := cmd.Run()
	require.Equal(t, wantStatus, cmd.ProcessState.ExitCode(), "%v: %v\n%s", args, err, &diagnostics)
	return out.String(), diagnostics.String()
}

// launchFlags gives a data directory that must be empty again when the test ends, and two free ports.
func launchFlags(t *testing.T) []string {
	dir := t.TempDir()
	t.Cleanup(func() {
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, left)
	})
	flags := []string{"--dir", dir}
	for _, name := range []string{"--port", "--peer-port"} {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer free.Close()
		flags = append(flags, name, strconv.Itoa(free.Addr().(*net.TCPAddr).Port))
	}
	return flags
}

func TestCommandReportsItsVerdict(t *testing.T) {
	correct, faulty := new(fakebroker.Broker).Start(t), (&fakebroker.Broker{Left: 1}).Start(t)

	out, _ := spoorBench(t, 0, "--url", correct, "--workload", "fan-out", "--messages", "1200")
	require.Contains(t, out, "1,200 confirmed, 0 refused, 12,000 deliveries")

	out, diagnostics := spoorBench(t, 1, "--url", faulty, "--workload", "small", "--messages", "10", "--json")
	r := harness.DecodeLines[bench.Result](t, out)[0]
	require.Equal(t, []any{16, 10, bench.Verdict{Doubled: 1}}, []any{r.Workload.Size, r.Confirmed, r.Verdict})
	require.Contains(t, diagnostics, "1 doubled")
}

func TestCommandUsage(t *testing.T) {
	url := new(fakebroker.Broker).Start(t)
	for want, args := range map[string][]string{
		"name the broker":           {},
		"must look like":            {"--url", "broker"},
		"there is no workload":      {"--url", url, "--workload", "x"},
		"size of a json body is 16": {"--url", url, "--size", "16"},
		"consumers":                 {"--url", url, "--consumers", "2"},
		"nothing to run":            {"compare", "--rounds", "0"},
		"not both":                  {"compare", "--peer", "false", "--peer-url", url},
		"takes a program":           {"compare", "--peer", "./missing"},
		"is not a directory":        {"scale", "--dir", "missing"},
		"--data does not apply":     {"endure", "--data", "."},
		"depths from 1":             {"scale", "--messages", "10000001"},
		"--crowd takes":             {"scale", "--crowd", "15001"},
		"takes one workload":        {"compare", "--sweep", "peer=1"},
		"whole numbers":             {"compare", "--sweep", "prefetch=1,,3"},
		"prefetch is 70000":         {"compare", "--sweep", "prefetch=1,70000"},
		"cannot slow":               {"compare", "--slow-sync", "5ms", "--peer-url", url},
		"there is no path":          {"paths", "--path", "x"},
		"a rate above zero":         {"paths", "--due-rate", "0"},
		"runs Valkey":               {"paths", "--valkey", "./missing"},
		"--interval takes":          {"endure", "--interval", "0s"},
		"size limit of at least":    {"endure", "--max-size", "1KiB"},
	} {
		_, diagnostics := spoorBench(t, 2, args...)
		require.Contains(t, diagnostics, want)
	}
}

// spoorAsPeer returns a program for --peer that starts a second Spoor.
func spoorAsPeer(t *testing.T) string {
	peer := filepath.Join(t.TempDir(), "peer")
	script := fmt.Sprintf("#!/bin/sh\nexec '%s' serve --data \"$1\" --amqp 127.0.0.1:$2 --http 127.0.0.1:0\n", harness.Binary(t))
	require.NoError(t, os.WriteFile(peer, []byte(script), 0o700))
	return peer
}

func TestCompareCommand(t *testing.T) {
	out, _ := spoorBench(t, 0, append(launchFlags(t), "compare", "--peer", spoorAsPeer(t), "--messages", "500", "--duration", "300ms", "--rounds", "1")...)
	require.Regexp(t, `Spoor +peer quorum +Spoor's lead +peer classic`, out)
	require.Regexp(t, `deliveries/s +[\d,]+ +[\d,]+ +[\d.]+×`, out)
	require.Regexp(t, `headline, deliveries/s( +[\d,]+){3} +[\d.]+×`, out)
}

func TestSpoorPassesEveryWorkload(t *testing.T) {
	out, _ := spoorBench(t, 0, append(launchFlags(t), "compare", "--workload", "all", "--messages", "200", "--duration", "300ms", "--rounds", "1", "--json")...)
	require.Len(t, harness.DecodeLines[any](t, out), len(bench.Workloads())+1, "a line for each, and one for the disk")
}

func TestPathsCommand(t *testing.T) {
	t.Parallel()
	saved := filepath.Join(t.TempDir(), "paths")
	out, _ := spoorBench(t, 0, append(launchFlags(t), "paths", "--path", "deduplication,declare,get,reply-to", "--messages", "5", "--peer-messages", "3",
		"--peer", spoorAsPeer(t), "--peer-queue-types", "classic", "--save", saved)...)
	require.Regexp(t, `deduplication: .* 5 +[\d.]+[µm]s +- +- +-\s+50 `, out)
	require.Regexp(t, `get: .* 5 +[\d.]+[µm]s +3 +[\d.]+[µm]s +[\d.]+×\s+50 +[\d.]+[µm]s +30 `, out)
	lines, err := os.ReadFile(saved + ".json")
	require.NoError(t, err)
	require.Len(t, harness.DecodeLines[compare.PathResult](t, string(lines)), 4)
}

func TestSpoorPassesThePathsWithABacklog(t *testing.T) {
	for path, messages := range map[string]int{"delays-random": 200, "ttls-random": 200, "drain-interleaved": 3, "slow-consumers": 1} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			port := strconv.Itoa(harness.ReservePorts(t, 0))
			out, _ := spoorBench(t, 0, append(launchFlags(t)[:2], "paths", "--port", port, "--path", path, "--messages", strconv.Itoa(messages), "--once", "--json")...)
			run := harness.DecodeLines[compare.PathResult](t, out)[0].Costs[0].Runs[0]
			require.Equal(t, messages, run.Messages)
			require.Positive(t, run.BrokerCPU)
			require.Equal(t, strings.HasSuffix(path, "-random"), run.Late.Max > 0)
			if path == "slow-consumers" {
				require.GreaterOrEqual(t, run.Elapsed, time.Second)
			}
		})
	}
}

func TestQueriesCommand(t *testing.T) {
	t.Parallel()
	saved := filepath.Join(t.TempDir(), "queries")
	out, _ := spoorBench(t, 0, append(launchFlags(t)[:4], "queries", "--messages", "20", "--rounds", "1", "--duration", "50ms", "--save", saved)...)
	require.Regexp(t, `log --type publish --where 'body\?.total == -1' +200 +[\d.]+m?s +[\d.]+m?s +\d\.\d`, out)
	require.Regexp(t, `log --json +200( +[\d.]+[µm]?s +[\d.]+×){2}`, out)
	lines, err := os.ReadFile(saved + ".json")
	require.NoError(t, err)
	results := harness.DecodeLines[compare.QueriesResult](t, string(lines))
	require.Len(t, results, 2)
	for _, q := range results[1].Queries {
		require.Equal(t, 250, q.During.Runs[0].Deliveries)
	}
}

func TestSweepOnASlowDisk(t *testing.T) {
	saved := filepath.Join(t.TempDir(), "sweep")
	out, _ := spoorBench(t, 0, append(launchFlags(t), "compare", "--workload", "waiting-1", "--slow-sync", "20ms",
		"--sweep", "publishers=1,8", "--messages", "8", "--rounds", "1", "--save", saved)...)
	text, err := os.ReadFile(saved + ".txt")
	require.NoError(t, err)
	require.Equal(t, out, string(text))
	lines, err := os.ReadFile(saved + ".json")
	require.NoError(t, err)
	steps := harness.DecodeLines[struct{ Standings []compare.Summary }](t, string(lines))
	require.Len(t, steps, 2)
	for i, publishers := range []int{1, 8} {
		s := steps[i].Standings[0]
		require.Equal(t, publishers, s.Runs[0].Workload.Publishers)
		require.GreaterOrEqual(t, s.Runs[0].ToConfirm.P50, 19*time.Millisecond, "no confirm can overtake the sleep")
		require.Positive(t, s.Log.RecordsPerSync)
		require.Less(t, s.Log.Syncs, 100.0, "the syncs of setting up must not count")
	}
}

func TestScaleCommand(t *testing.T) {
	t.Parallel()
	out, _ := spoorBench(t, 0, append(launchFlags(t), "scale", "--messages", "5000", "--crowd", "20", "--duration", "5ms", "--json")...)
	scale := harness.DecodeLines[struct {
		Backlogs []compare.BacklogResult
		Crowd    compare.CrowdResult
	}](t, out)[0]
	r := scale.Backlogs[0]
	require.Equal(t, 5000, r.Messages)
	require.Zero(t, r.Verdict)
	for _, figure := range []any{r.Ready, r.Restart, r.DrainRate, r.RebuildRate, r.EmptyMemory, scale.Crowd.Memory} {
		require.Positive(t, figure)
	}
	require.GreaterOrEqual(t, r.PeakMemory, r.QueuedMemory)
	require.Equal(t, 200, scale.Crowd.Bindings)
	for _, run := range scale.Crowd.TenMatches.Runs {
		require.Equal(t, 10*run.Confirmed, run.Deliveries)
	}
}

func TestEndureCommand(t *testing.T) {
	out, _ := spoorBench(t, 0, append(launchFlags(t)[:4], "endure", "--duration", "1s", "--interval", "20ms", "--depth", "5", "--max-size", "1GiB", "--json")...)
	results := harness.DecodeLines[bench.Result](t, out)
	last := len(results) - 1
	require.Equal(t, results[last].Confirmed, results[last].Deliveries)
	for _, s := range harness.DecodeLines[compare.Sample](t, out)[:last] {
		require.Positive(t, s.Memory)
		require.Positive(t, s.GeneratorMemory)
	}
}

func TestClusterCommand(t *testing.T) {
	t.Setenv("SPOOR_CLUSTER_TIMEOUT", "2s") // a busy machine must not cause elections
	port := harness.ReservePorts(t, 0, 2, 4, -10000, -9998, -9996) - 10000
	saved := filepath.Join(t.TempDir(), "cluster")
	out, _ := spoorBench(t, 0, append(launchFlags(t)[:2], "cluster", "--port", strconv.Itoa(port),
		"--messages", "200", "--duration", "300ms", "--rounds", "1", "--save", saved)...)
	require.Regexp(t, `Spoor +through a follower`, out)
	require.Regexp(t, `leader killed, to the next confirm +[\d.]+[µm]?s to [\d.]+[µm]?s`, out)
	require.Regexp(t, `leader frozen, to the next confirm +[\d.]+[µm]?s to [\d.]+[µm]?s`, out)

	lines, err := os.ReadFile(saved + ".json")
	require.NoError(t, err)
	r := harness.DecodeLines[compare.ClusterResult](t, string(lines))[0]
	require.Equal(t, []int{2, 1, 1}, []int{len(r.Summaries), len(r.Killed), len(r.Silenced)})
	for _, s := range r.Summaries {
		require.Len(t, s.Runs, 1, s.Contender)
		require.Zero(t, s.Runs[0].Verdict, s.Contender)
		require.Positive(t, s.Runs[0].Confirmed, s.Contender)
		require.Equal(t, s.Runs[0].Confirmed, s.Runs[0].Deliveries, s.Contender)
	}
}
