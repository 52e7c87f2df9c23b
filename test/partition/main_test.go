//go:build partition && linux

// Package partition harms a cluster of real processes under real clients, and judges by what
// the clients saw. Each node has a network namespace of its own, so it needs root and iproute2.
package partition

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/spoormq/spoor/test/harness"
)

// networkVariable names the network to the run of this program that is inside it.
const networkVariable = "SPOOR_TEST_NETWORK"

var (
	roundsFlag = flag.Int("rounds", 6, "how many faults to cause")
	seedFlag   = flag.Uint64("seed", 0, "repeat the faults of an earlier run")
	faultsFlag = flag.String("faults", "", "cause only the faults whose names match this expression")
	logsFlag   = flag.String("logs", "", "keep the nodes' logs in this directory")
)

func TestMain(m *testing.M) {
	if os.Getenv(networkVariable) != "" {
		os.Exit(m.Run())
	}
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	os.Exit(harness.Main(warden{ctx}))
}

// A warden makes the network, runs the tests inside it as another process, and
// removes it. So it cleans up after a panic, a timeout and an interrupt too.
type warden struct{ ctx context.Context }

func (w warden) Run() int {
	if err := w.run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func (w warden) run() (err error) {
	dir, err := os.MkdirTemp("", "spoor-partition-")
	if err != nil {
		return err
	}
	n := network(fmt.Sprint("spoor-", os.Getpid()))
	defer func() { err = errors.Join(err, n.remove(), os.RemoveAll(dir)) }()
	if err := n.create(); err != nil {
		return fmt.Errorf("%w; this test needs root and iproute2", err)
	}
	tests := exec.CommandContext(w.ctx, "ip", append([]string{"netns", "exec", n.hub()}, os.Args...)...)
	tests.Env = append(os.Environ(), networkVariable+"="+string(n), "TMPDIR="+dir)
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err = tests.Run(); err != nil {
		// The nodes die with the tests, and until then may write to dir.
		time.Sleep(time.Second)
	}
	return err
}
