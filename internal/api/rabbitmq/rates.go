package rabbitmq

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/replay"
)

// sampleInterval is the time between two samples. A rate is computed from the second-latest sample, so it covers the
// last 5 to 10 seconds.
const sampleInterval = 5 * time.Second

// A sample never changes once it has been added.
type sample struct {
	broker.Sample
	churn map[string]uint64
	at    time.Time
}

type rates struct {
	mu           sync.Mutex
	older, newer *sample
}

func (r *rates) add(s sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.older, r.newer = r.newer, &s; r.older == nil {
		r.older = &s
	}
}

// takeSamples returns when the API is closed or the engine stops.
func (a *API) takeSamples(ctx context.Context) {
	for tick := time.Tick(sampleInterval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		s := sample{churn: a.churn(), at: time.Now()}
		if a.engine.PeekScan(ctx, func(scan *broker.Scan) { s.Sample = scan.Sample() }) != nil {
			return
		}
		a.rates.add(s)
	}
}

var churnEvents = map[string]replay.Type{
	"connection_created": replay.ConnectionOpen, "connection_closed": replay.ConnectionClose,
	"channel_created": replay.ChannelOpen, "channel_closed": replay.ChannelClose,
	"queue_created": replay.QueueDeclare, "queue_deleted": replay.QueueDelete,
}

func (a *API) churn() map[string]uint64 {
	counts := map[string]uint64{}
	for name, event := range churnEvents {
		counts[name] = a.Events(event)
	}
	return counts
}

// A ratePeriod is the time since a sample.
type ratePeriod struct {
	start   *sample
	seconds float64
}

// period must be called before the current counts are read, so that they are newer than the sample.
func (r *rates) period() ratePeriod {
	r.mu.Lock()
	defer r.mu.Unlock()
	return ratePeriod{r.older, max(time.Since(r.older.at).Seconds(), 1)}
}

// addGauge adds a value to o, with its change per second.
func (s ratePeriod) addGauge(o object, name string, now, then uint64) {
	o[name], o[name+"_details"] = now, object{"rate": math.Round(100*(float64(now)-float64(then))/s.seconds) / 100}
}

// addCounter is addGauge for a counter. A counter that has decreased belongs to a new object with an old name.
func (s ratePeriod) addCounter(o object, name string, now, then uint64) {
	if now < then {
		then = 0
	}
	s.addGauge(o, name, now, then)
}

func (s ratePeriod) messageStats(now, then broker.Traffic) object {
	stats, earlier := object{}, counters(&then)
	for name, n := range counters(&now) {
		s.addCounter(stats, name, n, earlier[name])
	}
	return stats
}

func (s ratePeriod) churnRates(churn map[string]uint64, all broker.Traffic) object {
	o := object{}
	for name, n := range churn {
		s.addCounter(o, name, n, s.start.churn[name])
	}
	s.addCounter(o, "queue_declared", all.Declared, s.start.All.Declared)
	return o
}

func counters(t *broker.Traffic) map[string]uint64 {
	return map[string]uint64{
		"publish": t.Published, "confirm": t.Confirmed, "return_unroutable": t.Returned, "drop_unroutable": t.Unroutable,
		"deliver": t.Delivered, "deliver_no_ack": t.DeliveredAutoAck, "get": t.Got, "get_no_ack": t.GotAutoAck,
		"deliver_get": t.Delivered + t.DeliveredAutoAck + t.Got + t.GotAutoAck,
		"redeliver":   t.Redelivered, "get_empty": t.GotNothing, "ack": t.Acked,
	}
}

// vhostTraffic returns what the sample has for a virtual host.
func (s ratePeriod) vhostTraffic(name string) broker.Traffic {
	if t := s.start.VHosts[name]; t != nil {
		return *t
	}
	return broker.Traffic{}
}

// A depth sums the messages of queues, now and in a sample.
type depth struct{ ready, unacked, waiting, parked, damaged, wasReady, wasUnacked, wasWaiting uint64 }

func (d *depth) add(s ratePeriod, q *broker.QueueInfo) *depth {
	then := s.start.Queues[q.Number]
	d.ready, d.unacked, d.waiting, d.parked = d.ready+q.Ready, d.unacked+q.Unacked, d.waiting+q.Waiting, d.parked+q.Parked
	d.damaged += q.Damaged
	d.wasReady, d.wasUnacked, d.wasWaiting = d.wasReady+then.Ready, d.wasUnacked+then.Unacked, d.wasWaiting+then.Waiting
	return d
}

// addDepths adds d to o. The total includes the messages that wait for a retry, or an autoscaler would consider a
// queue with pending work to be empty.
func (s ratePeriod) addDepths(o object, d *depth) object {
	s.addGauge(o, "messages", d.ready+d.unacked+d.waiting, d.wasReady+d.wasUnacked+d.wasWaiting)
	s.addGauge(o, "messages_ready", d.ready, d.wasReady)
	s.addGauge(o, "messages_unacknowledged", d.unacked, d.wasUnacked)
	o["messages_delayed"], o["messages_parked"], o["messages_damaged"] = d.waiting, d.parked, d.damaged
	return o
}
