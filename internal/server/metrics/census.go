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

// A census is a survey of the broker, taken once for each scrape.
type census struct {
	connections, channels, publishers int
	traffic                           broker.Traffic
	queues                            []broker.QueueInfo
	// held is, by queue, the age of the oldest delivery that is also its channel's
	// oldest. To look at the others would take as long as there are deliveries.
	held map[record.Number]time.Duration
}

// takeCensus waits for no commit, since a slow disk is when the figures are wanted most.
func takeCensus(n *engine.Node) (c *census, err error) {
	c = &census{held: map[record.Number]time.Duration{}}
	clock, err := n.Clock(context.Background())
	if err != nil {
		return nil, err
	}
	err = n.PeekSurvey(context.Background(), func(s *broker.Survey) {
		s.Peek(func(b *broker.Broker) { c.connections = b.ConnectionCount() })
		c.traffic, _ = s.Traffic()
		c.queues = broker.Sorted(s.Queues(broker.Any, broker.Any))
		for ch := range s.Channels() {
			c.addChannel(ch, clock)
		}
	})
	return c, err
}

func (c *census) addChannel(ch broker.OpenChannel, clock record.ClockReading) {
	c.channels++
	if ch.HasPublished {
		c.publishers++
	}
	if ch.Queue != 0 {
		c.held[ch.Queue] = max(c.held[ch.Queue], clock.Age(ch.Since))
	}
}

// A censusCollector takes a census, and gives all the series that come from it.
type censusCollector func() (*census, error)

// Describe promises nothing, since the series come and go with the queues.
func (censusCollector) Describe(chan<- *prometheus.Desc) {}

func (take censusCollector) Collect(out chan<- prometheus.Metric) {
	c, err := take()
	if err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	c.writeTotals(out)
	c.writeQueues(out)
	c.writeRabbit(out)
}

// A sampler gives series whose labels may change.
type sampler func(samples)

func (sampler) Describe(chan<- *prometheus.Desc)           {}
func (write sampler) Collect(out chan<- prometheus.Metric) { write(out) }

// samples takes the samples of a scrape. Labels are given as a name, its value, and so on.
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

// asLabel mends a name, which unlike a label need not be UTF-8.
func asLabel(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }
