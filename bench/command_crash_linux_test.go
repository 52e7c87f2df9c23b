package bench_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench/crash"
	"github.com/spoormq/spoor/test/harness"
)

var power = flag.Bool("power", false, "run the tests that mount images, which need root")

func needPower(t *testing.T) {
	if !*power {
		t.Skip("mounts an image; see make soak-power")
	}
}

func TestCrashUsage(t *testing.T) {
	for want, args := range map[string][]string{
		"use ext4 or xfs": {"--filesystem", "btrfs"},
		"use 1 to 10000":  {"--cuts", "-1"},
		"a load of 0s":    {"--load", "0"},
		"nothing to cut":  {"--cuts", "0"},
	} {
		_, diagnostics := spoorBench(t, 2, append([]string{"crash"}, args...)...)
		require.Contains(t, diagnostics, want)
	}
}

// Each peer is a Spoor with something done to its directory before it starts.
func TestPowerCutsFailAFaultyBroker(t *testing.T) {
	needPower(t)
	for want, sabotage := range map[string]string{
		" lost":               `rm -rf "$1"`,
		"2 failures to start": `test -d "$1" && exit 3`,
	} {
		peer := filepath.Join(t.TempDir(), "peer")
		script := fmt.Sprintf("#!/bin/sh\n%s\nexec '%s' serve --data \"$1\" --amqp 127.0.0.1:$2 --http 127.0.0.1:0\n", sabotage, harness.Binary(t))
		require.NoError(t, os.WriteFile(peer, []byte(script), 0o700))
		out, diagnostics := spoorBench(t, 1, append(launchFlags(t), "crash", "--cuts", "0", "--peer", peer, "--peer-cuts", "2", "--load", "100ms", "--json")...)
		require.Contains(t, diagnostics, want)
		for _, r := range harness.DecodeLines[crash.Result](t, out) {
			require.Equal(t, 2, r.FailedCuts)
		}
	}
}

func TestPowerCutsLeaveNothingWhenInterrupted(t *testing.T) {
	needPower(t)
	flags := launchFlags(t) // which sees to it that the directory ends up empty
	p := harness.Spawn(t, "", append([]string{"bench", "crash", "--cuts", "1000", "--load", "100ms"}, flags...)...)
	harness.Await(t, "the first cut", func() bool { return strings.Contains(p.Stderr(), "cut 1 of") })
	p.Signal(syscall.SIGINT)
	require.Contains(t, p.Wait().Stderr, "interrupted")
	mounts, err := os.ReadFile("/proc/self/mounts")
	require.NoError(t, err)
	require.NotContains(t, string(mounts), flags[1])
}
