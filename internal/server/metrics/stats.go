package metrics

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
)

// A brokerStats is the broker's queues and counts, read once for each scrape.
type brokerStats struct {
	connections, channels, publishers int
	traffic                           broker.Traffic
	queues                            []broker.QueueInfo
	// oldestUnacked is, by queue, the age of the oldest delivery that is also its channel's oldest. Looking at the other
	// deliveries would take time in proportion to their number.
	oldestUnacked map[record.Number]time.Duration
}

// readBrokerStats does not wait for a commit, since metrics are needed most when the disk is slow.
func readBrokerStats(e *engine.Engine) (c *brokerStats, err error) {
	c = &brokerStats{oldestUnacked: map[record.Number]time.Duration{}}
	clock, err := e.Clock(context.Background())
	if err != nil {
		return nil, err
	}
	err = e.PeekScan(context.Background(), func(s *broker.Scan) {
		s.Peek(func(b *broker.Broker) { c.connections = b.ConnectionCount() })
		c.traffic, _ = s.Traffic()
		c.queues = broker.Sorted(s.Queues(broker.Any, broker.Any))
		for ch := range s.Channels() {
			c.addChannel(ch, clock)
		}
	})
	return c, err
}

func (c *brokerStats) addChannel(ch broker.OpenChannel, clock record.ClockReading) {
	c.channels++
	if ch.HasPublished {
		c.publishers++
	}
	if ch.Queue != 0 {
		c.oldestUnacked[ch.Queue] = max(c.oldestUnacked[ch.Queue], clock.Age(ch.Since))
	}
}

// writeBrokerStats takes the result of readBrokerStats. An error fails the scrape.
func writeBrokerStats(out samples, c *brokerStats, err error) {
	if err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	c.writeTotals(out)
	c.writeQueues(out)
	c.writeRabbitMQ(out)
}

// A sampler writes series at each scrape. It is an unchecked collector, which describes nothing, since series come and go.
type sampler func(samples)

func (sampler) Describe(chan<- *prometheus.Desc)           {}
func (write sampler) Collect(out chan<- prometheus.Metric) { write(out) }

// samples receives the samples of a scrape. Labels are given as alternating names and values.
type samples chan<- prometheus.Metric

func (out samples) gauge(name, help string, value float64, labels ...string) {
	out.add(prometheus.GaugeValue, name, help, value, labels)
}

func (out samples) counter(name, help string, value uint64, labels ...string) {
	out.add(prometheus.CounterValue, name, help, float64(value), labels)
}

func (out samples) add(kind prometheus.ValueType, name, help string, value float64, pairs []string) {
	labels := prometheus.Labels{}
	for i := 0; i < len(pairs); i += 2 {
		labels[pairs[i]] = asLabel(pairs[i+1])
	}
	out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
}

// asLabel replaces invalid UTF-8, which a name may contain and a label may not.
func asLabel(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }
