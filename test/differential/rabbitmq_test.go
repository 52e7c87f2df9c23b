//go:build differential

package differential

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// managementOffset is how far above its AMQP port a RabbitMQ has its management API.
const managementOffset = 10000

// startRabbitMQ runs a RabbitMQ until the test ends, and returns its URL.
func startRabbitMQ(t *testing.T) string {
	port := freePort(t)
	cmd := exec.CommandContext(t.Context(), *peer, t.TempDir(), strconv.Itoa(port), strconv.Itoa(port+managementOffset))
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	output, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; name a running RabbitMQ with -rabbitmq=URL", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })

	var said strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		fmt.Fprintln(&said, lines.Text())
		if strings.Contains(lines.Text(), "Server startup complete") {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return fmt.Sprintf("amqp://guest:guest@127.0.0.1:%d/", port)
		}
	}
	t.Fatalf("RabbitMQ did not start:\n%s", &said)
	return ""
}

// freePort picks a low port, since RabbitMQ also listens up to 10,010 above it.
func freePort(t *testing.T) int {
	for port := 5800; port < 5900; port++ {
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			l.Close()
			return port
		}
	}
	t.Fatal("no free port from 5800 to 5899")
	return 0
}
