package test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// metrics returns each sample of /metrics, by its name and labels as printed.
func (b *broker) metrics() map[string]float64 {
	b.t.Helper()
	client := http.Client{Timeout: harness.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + b.HTTP + "/metrics")
	require.NoError(b.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(b.t, err)
	require.Equal(b.t, http.StatusOK, response.StatusCode, "%s", text)

	samples := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, "#") {
			space := strings.LastIndexByte(line, ' ')
			samples[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			require.NoError(b.t, err, line)
		}
	}
	return samples
}

func TestMetrics(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.deadLetteringQueue("jobs", nil)
	ch.queue("a \"quoted\\\" name", nil)
	ch.fill("jobs", numbered("m", 10)...)
	ch.send("", "jobs", expiring("stale", "0"))
	ch.offer("", "nowhere", true, message("returned"))
	ch.prefetch(5)
	ch.consume("jobs", "worker", nil).expect("m1 m2 m3 m4 m5")
	ch.must(ch.Cancel("worker", false))
	ch.must(ch.Ack(2, true))
	ch.must(ch.Nack(3, false, true))
	ch.must(ch.Reject(4, false))
	ch.awaitReady("dead", 2)
	b.channel().conn.close()
	harness.Await(t, "the closed connection to go", func() bool { return b.metrics()["spoor_connections"] == 1 })

	samples := b.metrics()
	want := map[string]float64{
		`spoor_queue_messages{queue="jobs",state="ready",vhost="/"}`:                6,
		`spoor_queue_messages{queue="jobs",state="unacked",vhost="/"}`:              1,
		`spoor_queue_messages{queue="a \"quoted\\\" name",state="ready",vhost="/"}`: 0,
		`spoor_confirm_latency_seconds_count`:                                       12,
	}
	for _, e := range b.Log() {
		want[fmt.Sprintf("spoor_events_total{type=%q}", e.Type)]++
	}
	require.Subset(t, samples, want)
	require.EqualValues(t, 12, samples[`spoor_events_total{type="publish"}`])
	for _, histogram := range []string{"spoor_fsync_seconds", "spoor_block_bytes", "spoor_confirm_latency_seconds"} {
		require.Positive(t, samples[histogram+"_sum"], histogram)
		require.Equal(t, samples[histogram+"_count"], samples[histogram+`_bucket{le="+Inf"}`], histogram)
	}

	b.Crash()
	require.EqualValues(t, 7, b.metrics()[`spoor_queue_messages{queue="jobs",state="ready",vhost="/"}`])
}

func TestWhoMayReadMetrics(t *testing.T) {
	t.Parallel()
	for access, want := range map[string][2]int{"local": {200, 401}, "login": {401, 401}, "open": {200, 200}} {
		b := &broker{Broker: harness.Start(t, "--metrics-access", access), t: t}
		scrape := func(w webUser, status int, headers ...string) {
			t.Helper()
			got, text := w.request(http.MethodGet, "/metrics", "", headers...)
			require.Equal(t, status, got, "%s, as %q, with %v", access, w.as.user, headers)
			require.Equal(t, status == http.StatusOK, strings.Contains(text, "spoor_queues"))
		}
		stranger := b.web(login{})
		scrape(stranger, want[0])
		scrape(stranger, want[1], "Host", "mq.example")
		scrape(stranger, want[1], "X-Forwarded-For", "192.0.2.1")
		if access == "local" {
			scrape(b.enrol("watcher", "monitoring", "/", ""), 200, "Host", "mq.example")
			scrape(b.enrol("tenant", "management", "/", "history"), 401, "Host", "mq.example")
			scrape(b.web(login{"watcher", "wrong", ""}), 401, "Host", "mq.example")
		}
	}
}
