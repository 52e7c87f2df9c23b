package rabbitmq

import (
	"math"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/replay"
)

// sampleGap is the time between two samples. A rate is taken from the last
// but one, so it is over the latest 5 to 10 seconds.
const sampleGap = 5 * time.Second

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

// takeSamples returns when the API is closed or the node stops.
func (a *API) takeSamples() {
	for tick := time.Tick(sampleGap); ; {
		select {
		case <-tick:
		case <-a.open.Done():
			return
		}
		s := sample{churn: a.churn(), at: time.Now()}
		if a.node.PeekSurvey(a.open, func(survey *broker.Survey) { s.Sample = survey.Sample() }) != nil {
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

// A span is the time since a sample.
type span struct {
	then    *sample
	seconds float64
}

// span must be called before the present counts are read, so that they are the later ones.
func (r *rates) span() span {
	r.mu.Lock()
	defer r.mu.Unlock()
	return span{r.older, max(time.Since(r.older.at).Seconds(), 1)}
}

// level adds a figure to o, with its change a second.
func (s span) level(o object, name string, now, then uint64) {
	o[name], o[name+"_details"] = now, object{"rate": math.Round(100*(float64(now)-float64(then))/s.seconds) / 100}
}

// count is level for a counter. One that has fallen belongs to a new thing of an old name.
func (s span) count(o object, name string, now, then uint64) {
	if now < then {
		then = 0
	}
	s.level(o, name, now, then)
}

func (s span) messageStats(now, then broker.Traffic) object {
	stats, earlier := object{}, counters(&then)
	for name, n := range counters(&now) {
		s.count(stats, name, n, earlier[name])
	}
	return stats
}

func (s span) churnRates(churn map[string]uint64, all broker.Traffic) object {
	o := object{}
	for name, n := range churn {
		s.count(o, name, n, s.then.churn[name])
	}
	s.count(o, "queue_declared", all.Declared, s.then.All.Declared)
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
func (s span) vhostTraffic(name string) broker.Traffic {
	if t := s.then.VHosts[name]; t != nil {
		return *t
	}
	return broker.Traffic{}
}

// A depth sums the messages of queues, now and in a sample.
type depth struct{ ready, unacked, waiting, parked, damaged, wasReady, wasUnacked, wasWaiting uint64 }

func (d *depth) add(s span, q *broker.QueueInfo) *depth {
	then := s.then.Queues[q.Number]
	d.ready, d.unacked, d.waiting, d.parked = d.ready+q.Ready, d.unacked+q.Unacked, d.waiting+q.Waiting, d.parked+q.Parked
	d.damaged += q.Damaged
	d.wasReady, d.wasUnacked, d.wasWaiting = d.wasReady+then.Ready, d.wasUnacked+then.Unacked, d.wasWaiting+then.Waiting
	return d
}

// depths adds d to o. The total has the messages that wait to retry too,
// or a scaler would take a queue with work to come for empty.
func (s span) depths(o object, d *depth) object {
	s.level(o, "messages", d.ready+d.unacked+d.waiting, d.wasReady+d.wasUnacked+d.wasWaiting)
	s.level(o, "messages_ready", d.ready, d.wasReady)
	s.level(o, "messages_unacknowledged", d.unacked, d.wasUnacked)
	o["messages_parked"], o["messages_damaged"] = d.parked, d.damaged
	return o
}
