package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

var power = flag.Bool("power", false, "run the tests that mount images, which need root")

func needPower(t *testing.T) {
	if !*power {
		t.Skip("mounts an image; see make soak-power")
	}
}

// Without root, kill -9 stands in for the cut.
func TestCrashLoadAgainstKill(t *testing.T) {
	b, bodies := harness.Start(t), newCrashBodies()
	for cut, wipe := range []bool{false, false, true} {
		l := newCrashLoad(bodies, "quorum", cut)
		require.NoError(t, loadUntilCut(t.Context(), Target{URL: b.URL()}, []*crashLoad{l}, 50*time.Millisecond, func() error {
			b.Kill()
			return nil
		}))
		if wipe {
			require.NoError(t, os.RemoveAll(b.Dir))
		}
		b.Start()
		require.NoError(t, l.drain(t.Context(), Target{URL: b.URL()}))
		if _, owed := l.history.debt(); wipe {
			require.Positive(t, owed)
			require.Equal(t, owed, l.history.judge().Lost)
		} else {
			require.Zero(t, l.history.judge())
		}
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

// The action here is harmless, in case the guard fails.
func TestDiskActsOnlyOnItsImage(t *testing.T) {
	d := diskIn(t.TempDir(), "ext4")
	require.NoError(t, os.Mkdir(d.root, 0o700))
	require.NoError(t, os.WriteFile(d.image, nil, 0o600))
	require.ErrorIs(t, d.onRoot("nothing", func(int) error { return nil }), errNotMounted)
}

func TestPowerCutLosesWhatWasNotSynced(t *testing.T) {
	needPower(t)
	for _, filesystem := range []string{"ext4", "xfs"} {
		d := diskIn(t.TempDir(), filesystem)
		t.Cleanup(func() { require.NoError(t, d.unmount()) })
		require.NoError(t, d.create())
		content := []byte(strings.Repeat("spoor", 10_000))
		for _, name := range []string{"synced", "unsynced"} {
			f, err := os.Create(filepath.Join(d.root, name))
			require.NoError(t, err)
			_, err = f.Write(content)
			require.NoError(t, err)
			if name == "synced" {
				require.NoError(t, f.Sync())
			}
			require.NoError(t, f.Close())
		}
		other := &disk{root: d.root, image: harness.Binary(t)}
		require.ErrorIs(t, other.cut(), errNotMounted)
		// A mount namespace that began meanwhile must not keep the cut filesystem alive.
		bystander := exec.Command("sleep", "600")
		bystander.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		require.NoError(t, bystander.Start())
		t.Cleanup(func() { _, _ = bystander.Process.Kill(), bystander.Wait() })
		require.NoError(t, d.cut())
		require.NoError(t, d.remount())

		kept, err := os.ReadFile(filepath.Join(d.root, "synced"))
		require.NoError(t, err)
		require.Equal(t, content, kept)
		kept, _ = os.ReadFile(filepath.Join(d.root, "unsynced"))
		require.Empty(t, kept, filesystem)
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
		for _, r := range harness.DecodeLines[CrashResult](t, out) {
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
