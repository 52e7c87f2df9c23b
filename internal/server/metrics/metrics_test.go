package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
)

// That the events agree with the log is tested in package replay.

func scrape(m *Metrics) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	m.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w
}

func scrapeStats(c *brokerStats, err error) *httptest.ResponseRecorder {
	m := New()
	m.registry.MustRegister(sampler(func(out samples) { writeBrokerStats(out, c, err) }))
	return scrape(m)
}

func TestOnlyTheDeepestQueuesGetSeries(t *testing.T) {
	var c brokerStats
	add := func(name string, counts index.Counts) {
		c.queues = append(c.queues, broker.QueueInfo{QueueDeclare: &record.QueueDeclare{VHost: "/", Name: name}, Counts: counts})
	}
	for i := range maxQueues + 500 {
		add(fmt.Sprint(i), index.Counts{Unacked: 1})
	}
	add("deep\xfe", index.Counts{Ready: 7})
	add("deep\xff", index.Counts{Ready: 7})
	w := scrapeStats(&c, nil)
	text := w.Body.String()
	require.Equal(t, http.StatusOK, w.Code, text)
	// The two deep ones share their labels.
	assert.Equal(t, (maxQueues-1)*13, strings.Count(text, "{queue="))
	assert.Contains(t, text, "spoor_queue_messages{queue=\"deep\uFFFD\",state=\"ready\",vhost=\"/\"} 14\n")
	assert.Contains(t, text, fmt.Sprintf("spoor_messages{state=\"unacked\"} %d\n", maxQueues+500))
	assert.Contains(t, text, fmt.Sprintf("rabbitmq_queue_messages_unacked %d\n", maxQueues+500))
}

func TestAQueueThatNeedsAnAlertGetsSeriesHoweverShallow(t *testing.T) {
	c := brokerStats{oldestUnacked: map[record.Number]time.Duration{1: time.Hour}}
	add := func(number record.Number, name string, counts index.Counts) {
		c.queues = append(c.queues, broker.QueueInfo{Number: number, QueueDeclare: &record.QueueDeclare{VHost: "/", Name: name}, Counts: counts})
	}
	for i := range maxQueues {
		add(0, fmt.Sprint(i), index.Counts{Ready: 2})
	}
	add(1, "stuck", index.Counts{Unacked: 1})
	add(2, "parked", index.Counts{Parked: 1})
	text := scrapeStats(&c, nil).Body.String()
	assert.Contains(t, text, `spoor_queue_held_seconds{queue="stuck",vhost="/"} 3600`)
	assert.Contains(t, text, `spoor_queue_messages{queue="parked",state="parked",vhost="/"} 1`)
}

func TestADamagedIndexFailsTheScrape(t *testing.T) {
	w := scrapeStats(nil, index.ErrDamaged)
	assert.Equal(t, http.StatusInternalServerError, w.Code)
	assert.Contains(t, w.Body.String(), index.ErrDamaged.Error())
}

func TestConfirmLatencyCountsEachPublish(t *testing.T) {
	m := New()
	var config engine.Config
	m.Instrument(&config)
	config.OnConfirm(100*time.Microsecond, 1000)
	config.OnConfirm(time.Hour, 2)
	text := scrape(m).Body.String()
	for _, want := range []string{`bucket{le="5e-05"} 0`, `bucket{le="0.0001"} 1000`, `bucket{le="+Inf"} 1002`, "sum 7200.1"} {
		assert.Contains(t, text, "spoor_confirm_latency_seconds_"+want+"\n")
	}
}

// oneMessage is the records of a message that is published, confirmed, delivered and acked.
var oneMessage = []record.Record{
	&record.Publish{Route: record.Route{Targets: make([]record.Target, 1)}}, &record.Confirm{Messages: []record.Number{1}},
	&record.Deliver{Items: make(record.Items, 1)}, &record.Ack{Items: make(record.Items, 1)},
}

func TestCountingARecordDoesNotAllocate(t *testing.T) {
	m := New()
	for _, r := range append(oneMessage, &record.Purge{Messages: 2}, &record.QueueDeclare{}) {
		assert.Zero(t, testing.AllocsPerRun(100, func() { m.count(r) }), "%T", r)
	}
}

func BenchmarkCount(b *testing.B) {
	m := New()
	for b.Loop() {
		for _, r := range oneMessage {
			m.count(r)
		}
	}
}
