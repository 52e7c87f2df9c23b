package crash

import (
	"flag"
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

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

var power = flag.Bool("power", false, "run the tests that mount images, which need root")

func needPower(t *testing.T) {
	if !*power {
		t.Skip("mounts an image; see make soak-power")
	}
}

// Without root, kill -9 stands in for the cut.
func TestCrashLoadAgainstKill(t *testing.T) {
	b, bodies := harness.Start(t), newStampers()
	for cut, wipe := range []bool{false, false, true} {
		l := newLoad(bodies, "quorum", cut)
		require.NoError(t, loadUntilCut(t.Context(), b.URL(), []*load{l}, 50*time.Millisecond, func() error {
			b.Kill()
			return nil
		}))
		if wipe {
			require.NoError(t, os.RemoveAll(b.Dir))
		}
		b.Start()
		require.NoError(t, l.drain(t.Context(), b.URL()))
		if _, owed := l.history.countConfirmed(); wipe {
			require.Positive(t, owed)
			require.Equal(t, owed, l.history.verdict().Lost)
		} else {
			require.Zero(t, l.history.verdict())
		}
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
