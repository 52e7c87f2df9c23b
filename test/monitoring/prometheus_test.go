//go:build monitoring

// Package monitoring has a real Prometheus scrape the spoor binary, and judges
// the shipped alert rules and dashboard by it. make test-monitoring runs it.
package monitoring

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const (
	shipped         = "../../docs/monitoring/"
	scraperPassword = "secret"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func command(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	dir := os.Getenv("SPOOR_TEST_PROMETHEUS")
	require.NotEmpty(t, dir, "SPOOR_TEST_PROMETHEUS must name the directory of prometheus and promtool; make test-monitoring sets it")
	return exec.CommandContext(t.Context(), filepath.Join(dir, program), args...)
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := command(t, "promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func get(t *testing.T, address string) string {
	t.Helper()
	client := http.Client{Timeout: harness.Timeout}
	response, err := client.Get(address)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, "%s", body)
	return string(body)
}

// prometheus is the URL of a running one.
type prometheus string

// startPrometheus has one on loopback scrape targets until the test ends.
func startPrometheus(t *testing.T, targets ...string) prometheus {
	t.Helper()
	dir := t.TempDir()
	config := fmt.Sprintf("scrape_configs: [{job_name: spoor, scrape_interval: 1s, static_configs: [{targets: [%s]}], "+
		"basic_auth: {username: prometheus, password_file: password.txt}}]", `"`+strings.Join(targets, `", "`)+`"`)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "password.txt"), []byte(scraperPassword+"\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	defer log.Close()
	port, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, port.Close())
	server := command(t, "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+port.Addr().String())
	server.Dir, server.Stderr = dir, log
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		if _ = server.Wait(); t.Failed() {
			t.Log(read(t, log.Name()))
		}
	})
	harness.Await(t, "Prometheus to start", func() bool { return strings.Contains(read(t, log.Name()), "Server is ready") })
	return prometheus("http://" + port.Addr().String())
}

// query returns the present value of each series that an expression gives.
func (p prometheus) query(t *testing.T, expression string) (values []float64) {
	t.Helper()
	var answer struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	require.NoError(t, json.Unmarshal([]byte(get(t, string(p)+"/api/v1/query?query="+url.QueryEscape(expression))), &answer))
	for _, series := range answer.Data.Result {
		value, err := strconv.ParseFloat(series.Value[1].(string), 64)
		require.NoError(t, err)
		values = append(values, value)
	}
	return values
}

func (p prometheus) await(t *testing.T, condition string) {
	t.Helper()
	harness.Await(t, condition, func() bool { return len(p.query(t, condition)) > 0 })
}
