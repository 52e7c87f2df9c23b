package broker

import "github.com/spoormq/spoor/internal/record"

// Traffic counts what has passed a queue, a channel, a virtual host or the
// broker since this run began. It is for monitoring: the log has the truth.
type Traffic struct {
	// Published counts publishes, or at a queue the messages routed to it.
	Published, Confirmed uint64
	// Of the publishes that went nowhere, Returned went back and Unroutable did not.
	Returned, Unroutable uint64
	// Each delivery is in one of these four, and perhaps in Redelivered too.
	Delivered, DeliveredAutoAck, Got, GotAutoAck uint64
	Redelivered, GotNothing, Acked               uint64
	// Declared counts a channel's declarations of queues, new or not, but for passive ones.
	Declared uint64
}

// Add adds other's counts to t's.
func (t *Traffic) Add(other *Traffic) {
	t.Published += other.Published
	t.Confirmed += other.Confirmed
	t.Returned += other.Returned
	t.Unroutable += other.Unroutable
	t.Delivered += other.Delivered
	t.DeliveredAutoAck += other.DeliveredAutoAck
	t.Got += other.Got
	t.GotAutoAck += other.GotAutoAck
	t.Redelivered += other.Redelivered
	t.GotNothing += other.GotNothing
	t.Acked += other.Acked
	t.Declared += other.Declared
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

// Traffic returns the whole broker's, and each virtual host's. It may be called outside a step.
func (b *Broker) Traffic() (all Traffic, byVHost map[string]*Traffic) {
	byVHost = map[string]*Traffic{}
	for name, v := range b.vhosts {
		byVHost[name] = new(v.pastTraffic)
	}
	all = b.pastTraffic
	for _, c := range b.connections {
		for _, ch := range c.channels {
			if !ch.closing {
				all.Add(&ch.traffic)
				byVHost[c.vhost.name].Add(&ch.traffic)
			}
		}
	}
	return all, byVHost
}

// A Sample has the counts of one moment, to work out rates from. What it leaves out is zero.
type Sample struct {
	All      Traffic
	VHosts   map[string]*Traffic
	Queues   map[record.Number]QueueSample
	Channels map[record.Number]Traffic
	// Exchanges has the messages in and out, by virtual host and name.
	Exchanges map[[2]string][2]uint64
}

// QueueSample is one queue's part of a Sample.
type QueueSample struct {
	Traffic
	Ready, Unacked, Waiting uint64
}

// Sample returns the present counts. It may be called outside a step.
func (b *Broker) Sample() Sample {
	s := Sample{Queues: map[record.Number]QueueSample{}, Channels: map[record.Number]Traffic{}, Exchanges: map[[2]string][2]uint64{}}
	s.All, s.VHosts = b.Traffic()
	for _, v := range b.vhosts {
		for _, q := range v.queues {
			counts := q.view.Counts()
			if now := (QueueSample{q.traffic, counts.Ready, counts.Unacked, counts.Waiting}); now != (QueueSample{}) {
				s.Queues[q.number] = now
			}
		}
		for _, x := range v.exchanges {
			if x.in+x.out > 0 {
				s.Exchanges[[2]string{v.name, x.name}] = [2]uint64{x.in, x.out}
			}
		}
	}
	for _, c := range b.connections {
		for _, ch := range c.channels {
			if ch.traffic != (Traffic{}) {
				s.Channels[ch.number] = ch.traffic
			}
		}
	}
	return s
}
