//go:build clients

// Package clients runs real AMQP clients against the binary. make test-clients installs them first.
//
// With AMQP_URL set, the suites use that broker instead, which is how they are checked against RabbitMQ.
package clients

import (
	"crypto/rand"
	"net/url"
	"os"
	"os/exec"
	"testing"

	"github.com/spoormq/spoor/test/harness"
)

func TestMain(m *testing.M) {
	if os.Getenv("AMQP_URL") != "" {
		os.Exit(m.Run())
	}
	os.Exit(harness.Main(m))
}

func TestSpringBoot(t *testing.T) {
	t.Parallel()
	run(t, "spring", "mvn", "--batch-mode", "--no-transfer-progress", "test")
}

func TestCelery(t *testing.T) {
	t.Parallel()
	run(t, "python", ".venv/bin/pytest", "test_celery.py")
}

func TestPika(t *testing.T) {
	t.Parallel()
	run(t, "python", ".venv/bin/pytest", "test_pika.py")
}

func TestAioPika(t *testing.T) {
	t.Parallel()
	run(t, "python", ".venv/bin/pytest", "test_aio_pika.py")
}

func TestAmqplib(t *testing.T) {
	t.Parallel()
	run(t, "node", "npm", "test")
}

// run runs a suite in dir, as a user of its own on a virtual host of its own.
func run(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	runAt(t, brokerURL(t, func(b *harness.Broker) string {
		password := rand.Text()
		b.MustRun("vhost", "add", "shop")
		b.MustRunWithInput(password+"\n", "user", "add", "app", "--password-stdin")
		b.MustRun("user", "grant", "app", "--vhost", "shop")
		u := url.URL{Scheme: "amqp", User: url.UserPassword("app", password), Host: b.AMQP, Path: "/shop"}
		return u.String()
	}), dir, program, args...)
}

// brokerURL returns AMQP_URL or else starts a broker, for which prepare gives the URL.
func brokerURL(t *testing.T, prepare func(*harness.Broker) string) string {
	if given := os.Getenv("AMQP_URL"); given != "" {
		return given
	}
	return prepare(harness.Start(t))
}

// runAt runs a suite against the broker at amqpURL, and returns its output.
func runAt(t *testing.T, amqpURL, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "AMQP_URL="+amqpURL)
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	if err != nil {
		t.Errorf("%s: %v", program, err)
	}
	return string(output)
}
