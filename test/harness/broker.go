package harness

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Broker is a data directory and, between Start and Kill or Stop, the process
// that serves it. Its methods belong to the test's goroutine.
type Broker struct {
	// Dir is the data directory.
	Dir string
	// AMQP and HTTP are the host:port of each listener. Every start picks new ones.
	AMQP, HTTP string
	// Damaged, once set, skips the final spoor verify.
	Damaged bool
	// Wrapper, if set, is a command that execs spoor serve.
	Wrapper []string
	// Binary, if set, replaces this build's binary, for serve and for commands.
	Binary string

	t       testing.TB
	process *Process // the latest
	running bool
}

var readyLine = regexp.MustCompile(`msg=ready amqp=(\S+) http=(\S+)\s`)

// Start returns a running broker on a new directory. When the test ends, the
// broker must stop cleanly and its directory must pass spoor verify.
func Start(t testing.TB, flags ...string) *Broker {
	t.Helper()
	b := New(t)
	b.Start(flags...)
	return b
}

// New is [Start] without the start: the directory does not exist yet.
func New(t testing.TB) *Broker {
	t.Helper()
	return &Broker{t: t, Dir: filepath.Join(t.TempDir(), "data")}
}

// Serve runs spoor serve on the directory without waiting for it, for tests that expect it to fail to
// start.
func (b *Broker) Serve(flags ...string) *Process {
	b.t.Helper()
	return spawn(b.t, "", slices.Concat(b.Wrapper, []string{b.binary(), "serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"}, flags, []string{"--data", b.Dir}))
}

func (b *Broker) binary() string { return cmp.Or(b.Binary, Binary(b.t)) }

// Start runs spoor serve and returns once it serves.
func (b *Broker) Start(flags ...string) {
	b.t.Helper()
	b.start(readyLine, flags)
}

// start returns once the broker has logged a line with its addresses.
func (b *Broker) start(line *regexp.Regexp, flags []string) {
	b.t.Helper()
	require.False(b.t, b.running, "the broker is already running")
	p := b.Serve(flags...)
	b.process = p
	// Cleanups run last first, so this one comes before the kill that Spawn set up.
	b.t.Cleanup(func() {
		if b.process == p {
			b.finish()
		}
	})
	var ready []string
	Await(b.t, "the broker to serve", func() bool {
		require.False(b.t, p.Exited(), "the broker did not start")
		ready = line.FindStringSubmatch(p.Stderr())
		return ready != nil
	})
	b.AMQP, b.HTTP, b.running = ready[1], ready[2], true
}

func (b *Broker) finish() {
	defer func() {
		if b.t.Failed() {
			b.t.Logf("the broker's stderr:\n%s", b.Stderr())
		}
	}()
	if b.t.Failed() {
		return
	}
	if b.running {
		b.Stop()
	}
	if !b.Damaged {
		b.MustRun("verify")
	}
}

// URL is the AMQP URL of the default user and virtual host.
func (b *Broker) URL() string { return "amqp://guest:guest@" + b.AMQP + "/" }

// Stderr returns the diagnostics of the latest start.
func (b *Broker) Stderr() string { return b.process.Stderr() }

// PID is the process of the latest start.
func (b *Broker) PID() int { return b.process.cmd.Process.Pid }

// Signal sends the process a signal that does not end it.
func (b *Broker) Signal(sig os.Signal) { b.process.Signal(sig) }

// Kill ends the broker with SIGKILL.
func (b *Broker) Kill() {
	b.t.Helper()
	require.Equal(b.t, -1, b.end(syscall.SIGKILL), "the broker had ended by itself")
}

// Stop ends the broker with SIGTERM, and requires exit status 0.
func (b *Broker) Stop() {
	b.t.Helper()
	require.Zero(b.t, b.end(syscall.SIGTERM), "exit status after SIGTERM")
}

func (b *Broker) end(sig os.Signal) int {
	b.t.Helper()
	b.process.Signal(sig)
	return b.Wait().Status
}

// Wait returns once the broker has ended by itself.
func (b *Broker) Wait() Result {
	b.t.Helper()
	b.running = false
	return b.process.Wait()
}

// Crash kills the broker and starts it again.
func (b *Broker) Crash() {
	b.t.Helper()
	b.Kill()
	b.Start()
}

// Restart stops the broker cleanly and starts it again.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Stop()
	b.Start()
}
