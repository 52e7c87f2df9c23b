//go:build examples && linux

package examples

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// A program is a process with its children. They end with the test at the latest.
type program struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr string // files
	exited         chan struct{}
}

// example starts one against the broker at address.
func example(t *testing.T, command []string, address, argument string) *program {
	cmd := exec.Command(command[0], append(command[1:], argument)...)
	cmd.Env = append(os.Environ(), "SPOOR_URL=amqp://guest:guest@"+address+"/")
	return start(t, cmd)
}

func start(t *testing.T, cmd *exec.Cmd) *program {
	dir := t.TempDir()
	p := &program{t, cmd, filepath.Join(dir, "stdout"), filepath.Join(dir, "stderr"), make(chan struct{})}
	create := func(path string) *os.File {
		f, err := os.Create(path)
		require.NoError(t, err)
		t.Cleanup(func() { f.Close() })
		return f
	}
	cmd.Stdout, cmd.Stderr = create(p.stdout), create(p.stderr)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // status, below, reports it
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("%s\n%s%s", cmd, p.read(p.stdout), p.read(p.stderr))
		}
	})
	return p
}

func (p *program) read(path string) string {
	text, err := os.ReadFile(path)
	require.NoError(p.t, err)
	return string(text)
}

// lines waits until the program has printed at least n lines, and returns all of them.
func (p *program) lines(n int) []string {
	p.t.Helper()
	var lines []string
	harness.Await(p.t, fmt.Sprint(n, " lines"), func() bool {
		ended := p.ended()
		lines = strings.Split(p.read(p.stdout), "\n")
		lines = lines[:len(lines)-1]
		require.False(p.t, ended && len(lines) < n, "it ended early")
		return len(lines) >= n
	})
	return lines
}

func (p *program) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// status waits for the end.
func (p *program) status() int {
	p.t.Helper()
	harness.Await(p.t, "the program to end", p.ended)
	return p.cmd.ProcessState.ExitCode()
}

func (p *program) kill() {
	if !p.ended() {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) // it may have ended just now
		<-p.exited
	}
}
