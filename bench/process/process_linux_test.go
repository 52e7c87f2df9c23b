package process

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// The shell itself does nothing. One child has worked and ended, and one has worked
// and lives on.
func TestUsageIncludesChildren(t *testing.T) {
	const work = `i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done`
	cmd := exec.Command("sh", "-c", `(`+work+`); echo; read x; (`+work+`; echo; read x); true`)
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { stdin.Close(); require.NoError(t, cmd.Wait()) })
	lines := bufio.NewScanner(stdout)

	require.True(t, lines.Scan())
	ended, err := ReadCPU(cmd.Process.Pid)
	require.NoError(t, err)
	require.Positive(t, ended.Broker)

	_, err = stdin.Write([]byte("\n"))
	require.NoError(t, err)
	require.True(t, lines.Scan())
	living, err := ReadCPU(cmd.Process.Pid)
	require.NoError(t, err)
	require.Greater(t, living.Broker, ended.Broker+clockTick)

	resident, peak, err := TreeMemory(cmd.Process.Pid)
	require.NoError(t, err)
	require.Positive(t, resident)
	require.GreaterOrEqual(t, peak, resident)
}

func TestUnknownProcess(t *testing.T) {
	_, err := ReadCPU(1 << 30)
	require.ErrorContains(t, err, "there is no process")
}

func TestLaunchExplainsFailures(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &Launcher{Dir: t.TempDir(), Port: taken.Addr().(*net.TCPAddr).Port, Command: func(string, int) []string {
		return []string{"sh", "-c", "echo no disk; exit 3"}
	}}
	_, err = l.Launch(t.Context())
	require.ErrorContains(t, err, "choose another port")

	taken.Close()
	_, err = l.Launch(t.Context())
	require.ErrorContains(t, err, "exit status 3 before it served; its last output:\nno disk")
	left, err := os.ReadDir(l.Dir)
	require.NoError(t, err)
	require.Empty(t, left)
}
