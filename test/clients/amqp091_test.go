//go:build clients

package clients

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

var (
	testFunction = regexp.MustCompile(`(?ms)^func (Test\w+)\(t \*testing\.T\) \{$.*?^\}$`)
	// These helpers reach the broker through its management API.
	usesAPI = regexp.MustCompile(`\b(dropConnection|utils\.\w+)\(`)
	// A test with such a check asserts nothing unless the broker's product is RabbitMQ.
	asksProduct = regexp.MustCompile(`== "RabbitMQ"|integrationRabbitMQ\(`)
)

// TestAmqp091Go runs the integration tests that ship with rabbitmq/amqp091-go, from the module cache.
func TestAmqp091Go(t *testing.T) {
	t.Parallel()
	dir := moduleDir(t, "github.com/rabbitmq/amqp091-go")
	forAnyBroker, forRabbitMQ, withAPI := integrationTests(t, dir)
	broker := brokerURL(t, (*harness.Broker).URL)
	runGoTests(t, broker, dir, forAnyBroker)
	runGoTests(t, renamedRabbitMQ(t, broker), dir, forRabbitMQ)
	t.Run("with the management API", func(t *testing.T) {
		if os.Getenv("AMQP_URL") != "" {
			t.Skip("AMQP_URL does not say where that broker's management API is")
		}
		b := harness.Start(t)
		runGoTests(t, b.URL(), withAPIAt(t, dir, b.HTTP), withAPI)
	})
}

// withAPIAt returns a copy of the module whose tests use this port, and not RabbitMQ's fixed one.
func withAPIAt(t *testing.T, module, address string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(module)))
	_, port, err := net.SplitHostPort(address)
	require.NoError(t, err)
	moved := strings.NewReplacer("15672", port, "http://localhost:", "http://127.0.0.1:")
	for _, name := range []string{"recovery_test.go", "internal/utils/http.go"} {
		source, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Contains(t, string(source), "15672")
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(moved.Replace(string(source))), 0o600))
	}
	return dir
}

func runGoTests(t *testing.T, amqpURL, dir string, names []string) {
	if len(names) == 0 {
		t.Fatalf("found no integration tests in %s", dir)
	}
	output := runAt(t, amqpURL, dir,
		"go", "test", "-tags=integration", "-count=1", "-v", "-timeout=5m", "-run=^("+strings.Join(names, "|")+")$", ".")
	for _, name := range names {
		if !strings.Contains(output, "--- PASS: "+name+" ") {
			t.Errorf("%s did not pass", name)
		}
	}
	t.Logf("ran %d tests", len(names))
}

func moduleDir(t *testing.T, module string) string {
	if output, err := exec.Command("go", "mod", "download", module).CombinedOutput(); err != nil {
		t.Fatalf("go mod download: %v\n%s", err, output)
	}
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	return strings.TrimSpace(string(dir))
}

// integrationTests names the tests in dir that need a broker.
func integrationTests(t *testing.T, dir string) (forAnyBroker, forRabbitMQ, withAPI []string) {
	files, err := filepath.Glob(filepath.Join(dir, "*_test.go"))
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(string(source), "//go:build integration") {
			continue
		}
		for _, test := range testFunction.FindAllStringSubmatch(string(source), -1) {
			switch {
			case strings.Contains(test[0], "rabbitmqctl("):
				t.Logf("left out %s: it calls rabbitmqctl", test[1])
			case usesAPI.MatchString(test[0]):
				withAPI = append(withAPI, test[1])
			case asksProduct.MatchString(test[0]):
				forRabbitMQ = append(forRabbitMQ, test[1])
			default:
				forAnyBroker = append(forAnyBroker, test[1])
			}
		}
	}
	return forAnyBroker, forRabbitMQ, withAPI
}
