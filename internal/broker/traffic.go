package broker

import "github.com/spoormq/spoor/internal/record"

// Traffic counts the messages of a queue, a channel, a virtual host or the broker since this run began. It is for
// monitoring, and is not stored.
type Traffic struct {
	// Published counts publishes, or at a queue the messages routed to it.
	Published, Confirmed uint64
	// Returned counts the unroutable publishes that were returned, and Unroutable those that were dropped.
	Returned, Unroutable uint64
	// Each delivery is in one of these four, and perhaps in Redelivered too.
	Delivered, DeliveredAutoAck, Got, GotAutoAck uint64
	Redelivered, GotNothing, Acked               uint64
	// Declared counts a channel's declarations of queues, new or not, but for passive ones.
	Declared uint64
	// Slowed counts the times that a queue made a message wait for being in a loop.
	Slowed uint64
}

func (t *Traffic) counts() []*uint64 {
	return []*uint64{
		&t.Published, &t.Confirmed, &t.Returned, &t.Unroutable, &t.Delivered, &t.DeliveredAutoAck, &t.Got, &t.GotAutoAck,
		&t.Redelivered, &t.GotNothing, &t.Acked, &t.Declared, &t.Slowed,
	}
}

// Add adds other's counts to t's.
func (t *Traffic) Add(other *Traffic) {
	others := other.counts()
	for i, count := range t.counts() {
		*count += *others[i]
	}
}

func (t *Traffic) subtract(other *Traffic) {
	others := other.counts()
	for i, count := range t.counts() {
		*count -= *others[i]
	}
}

func (t *Traffic) countDelivery(e *entry, got, autoAck bool) {
	switch {
	case got && autoAck:
		t.GotAutoAck++
	case got:
		t.Got++
	case autoAck:
		t.DeliveredAutoAck++
	default:
		t.Delivered++
	}
	if e.Attempts > 0 {
		t.Redelivered++
	}
}

// reportTraffic adds ch's traffic since its last report to the totals. A sum over open and closed channels would not do:
// it could miss a channel that closes during a scan, or count it twice.
func (b *Broker) reportTraffic(ch *channel) {
	news := ch.traffic
	news.subtract(&ch.reported)
	b.pastTraffic.Add(&news)
	ch.connection.vhost.pastTraffic.Add(&news)
	ch.reported = ch.traffic
}

// Traffic returns the counters of the whole broker and of each virtual host. They never decrease.
func (s *Scan) Traffic() (all Traffic, byVHost map[string]*Traffic) {
	type ofVHost struct {
		name string
		Traffic
	}
	byVHost = map[string]*Traffic{}
	for v := range inBatches(s, func(w *walk, found func(ofVHost)) {
		for ch := range w.channels() {
			s.b.reportTraffic(ch)
		}
		if !w.locked {
			return
		}
		all = s.b.pastTraffic
		for v := range within(w, s.b.vhosts) {
			found(ofVHost{v.name, v.pastTraffic})
		}
	}) {
		byVHost[v.name] = new(v.Traffic)
	}
	return all, byVHost
}

// A Sample has the counters from which rates are computed. Objects whose counters are all zero are left out.
type Sample struct {
	All      Traffic
	VHosts   map[string]*Traffic
	Queues   map[record.Number]QueueSample
	Channels map[record.Number]Traffic
	// Acks is by consumer.
	Acks map[record.Number]uint64
	// Exchanges has the messages in and out, by virtual host and name.
	Exchanges map[[2]string][2]uint64
}

// QueueSample is one queue's part of a Sample.
type QueueSample struct {
	Traffic
	Ready, Unacked, Waiting uint64
}

// Sample returns the present counts.
func (s *Scan) Sample() Sample {
	sample := Sample{
		Queues: map[record.Number]QueueSample{}, Channels: map[record.Number]Traffic{},
		Acks: map[record.Number]uint64{}, Exchanges: map[[2]string][2]uint64{},
	}
	sample.All, sample.VHosts = s.Traffic()
	for q := range s.Queues(Any, Any) {
		if now := (QueueSample{q.Traffic, q.Ready, q.Unacked, q.Waiting}); now != (QueueSample{}) {
			sample.Queues[q.Number] = now
		}
	}
	for x := range s.Exchanges(Any, Any) {
		if x.In+x.Out > 0 {
			sample.Exchanges[[2]string{x.VHost, x.Name}] = [2]uint64{x.In, x.Out}
		}
	}
	for ch := range inBatches(s, func(w *walk, found func(ChannelInfo)) {
		for ch := range w.channels() {
			found(ChannelInfo{Number: ch.number, Traffic: ch.traffic})
		}
	}) {
		if ch.Traffic != (Traffic{}) {
			sample.Channels[ch.Number] = ch.Traffic
		}
	}
	for c := range inBatches(s, func(w *walk, found func(ConsumerInfo)) {
		for c := range within(w, s.b.consumers) {
			if c.acked > 0 {
				found(ConsumerInfo{Number: c.number, Acked: c.acked})
			}
		}
	}) {
		sample.Acks[c.Number] = c.Acked
	}
	return sample
}
