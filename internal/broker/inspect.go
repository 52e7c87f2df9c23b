package broker

import (
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/wire"
	"time"
)

// The methods here describe the present, and may be called outside a step.
// What they return stays as it is. Where they take a virtual host or a name,
// Any stands for all.

// Any is no name, since a name has no line break.
const Any = "\n"

// pick returns the named value of a map, or all of them by name.
func pick[V any](m map[string]V, name string) []V {
	if name == Any {
		return inOrder(m)
	}
	if v, ok := m[name]; ok {
		return []V{v}
	}
	return nil
}

// VHosts returns the names of the virtual hosts.
func (b *Broker) VHosts() (names []string) {
	for _, v := range inOrder(b.vhosts) {
		names = append(names, v.name)
	}
	return names
}

// VHostBegan returns the record that added a virtual host, or 0 if there is none of that name.
func (b *Broker) VHostBegan(name string) record.Number {
	if v := b.vhosts[name]; v != nil {
		return v.number
	}
	return 0
}

// UserInfo describes a user.
type UserInfo struct {
	Name string
	Tags []string
	// Credential is the record whose payload is the password hash.
	Credential record.Number
	// Grants are by virtual host.
	Grants map[string]*record.Grant
}

// Users describes users.
func (b *Broker) Users(name string) (all []UserInfo) {
	for _, u := range pick(b.users, name) {
		info := UserInfo{Name: u.name, Tags: u.tags, Credential: u.number, Grants: map[string]*record.Grant{}}
		for vhost, g := range u.grants {
			info.Grants[vhost] = g.given
		}
		all = append(all, info)
	}
	return all
}

// QueueInfo describes a queue.
type QueueInfo struct {
	Number record.Number
	*record.QueueDeclare
	// Type is classic, quorum or stream.
	Type string
	index.Counts
	Governance
	Traffic   Traffic
	Consumers int
	// ActiveConsumer is the tag of its single active consumer, if it has one.
	ActiveConsumer string
	// ExclusiveConsumer is the tag of its exclusive consumer, if it has one.
	ExclusiveConsumer string
	// DeliveryLimit is the one in force, or -1.
	DeliveryLimit int64
}

// Queues describes queues.
func (b *Broker) Queues(vhost, name string) (all []QueueInfo) {
	for _, v := range pick(b.vhosts, vhost) {
		for _, q := range pick(v.queues, name) {
			info := QueueInfo{
				Number: q.number, QueueDeclare: q.declared, Type: queueKinds[q.kind], Counts: q.view.Counts(),
				Governance: q.describe(queueArguments[q.kind]), Traffic: q.traffic, Consumers: len(q.consumers), DeliveryLimit: q.deliveryLimit,
			}
			if q.singleActive && q.active != nil {
				info.ActiveConsumer = q.active.tag
			}
			if len(q.consumers) > 0 && q.consumers[0].exclusive {
				info.ExclusiveConsumer = q.consumers[0].tag
			}
			all = append(all, info)
		}
	}
	return all
}

// ExchangeInfo describes an exchange.
type ExchangeInfo struct {
	*record.ExchangeDeclare
	Governance
	// In counts the messages that came to it, and Out those that it passed on.
	In, Out uint64
	// Delayed is how many it holds back.
	Delayed uint64
}

// Exchanges describes exchanges, the default ones too.
func (b *Broker) Exchanges(vhost, name string) (all []ExchangeInfo) {
	for _, v := range pick(b.vhosts, vhost) {
		for _, x := range pick(v.exchanges, name) {
			info := ExchangeInfo{ExchangeDeclare: x.declared, Governance: x.describe([]string{alternateExchange}), In: x.in, Out: x.out}
			if x.delays {
				info.Delayed = x.view.DelayedCount()
			}
			all = append(all, info)
		}
	}
	return all
}

// BindingInfo describes a binding.
type BindingInfo struct {
	VHost, Source, Destination string
	ToQueue                    bool
	RoutingKey                 string
	Arguments                  wire.Table
}

func (bound *binding) describe() BindingInfo {
	return BindingInfo{bound.source.vhost.name, bound.source.name, bound.Name, bound.Destination.queue != nil, bound.Key, bound.Arguments}
}

// BindingsFrom describes the bindings from exchanges. The default exchange has none.
func (b *Broker) BindingsFrom(vhost, exchange string) (all []BindingInfo) {
	for _, v := range pick(b.vhosts, vhost) {
		for _, x := range pick(v.exchanges, exchange) {
			for _, bound := range x.bindings() {
				all = append(all, bound.describe())
			}
		}
	}
	return all
}

// BindingsTo describes the bindings to one queue or exchange.
func (b *Broker) BindingsTo(vhost, name string, toQueue bool) (all []BindingInfo) {
	var incoming map[record.Number]*binding
	switch v := b.vhosts[vhost]; {
	case v == nil:
	case toQueue && v.queues[name] != nil:
		incoming = v.queues[name].incoming
	case !toQueue && v.exchanges[name] != nil:
		incoming = v.exchanges[name].incoming
	}
	for _, bound := range inOrder(incoming) {
		all = append(all, bound.describe())
	}
	return all
}

// ConnectionInfo describes a connection.
type ConnectionInfo struct {
	Number record.Number
	*record.ConnectionOpen
	Link
	Since      time.Time
	ChannelMax int
	// Blocked means that a publish of its waits.
	Blocked  bool
	Channels []ChannelInfo
}

// ChannelInfo describes a channel.
type ChannelInfo struct {
	Number                   record.Number
	ID                       uint16
	Confirms, Transactions   bool
	Prefetch, SharedPrefetch int
	Unacked                  uint64
	// OldestUnacked is when the delivery that it has held longest was made, or 0.
	OldestUnacked record.Time
	// Uncommitted and UncommittedAcks are the publishes and settlements of its open transaction.
	Uncommitted, UncommittedAcks int
	Traffic                      Traffic
	Consumers                    []ConsumerInfo
}

// ConsumerInfo describes a consumer of a queue.
type ConsumerInfo struct {
	*record.Consume
	QueueName      string
	Limit, Unacked int
	// AckTimeout is in milliseconds.
	AckTimeout int64
	// Waiting means that another is its queue's single active consumer.
	Waiting bool
}

// ConnectionCount returns how many connections are open.
func (b *Broker) ConnectionCount() int { return len(b.connections) }

// Clients describes the connections to a virtual host, oldest first.
func (b *Broker) Clients(vhost string) (all []ConnectionInfo) {
	periods := b.state.ClockPeriods()
	for _, c := range inOrder(b.connections) {
		if vhost != Any && vhost != c.vhost.name {
			continue
		}
		info := ConnectionInfo{Number: c.number, ConnectionOpen: c.opened, Link: c.link, Since: periods.Wall(c.since), ChannelMax: c.channelMax, Blocked: c.blocked}
		for _, ch := range inOrder(c.channels) {
			if !ch.closing {
				info.Channels = append(info.Channels, b.describeChannel(ch))
			}
		}
		all = append(all, info)
	}
	return all
}

func (b *Broker) describeChannel(ch *channel) ChannelInfo {
	info := ChannelInfo{Number: ch.number, ID: ch.id, Confirms: ch.confirms, Prefetch: ch.prefetch, SharedPrefetch: ch.shared, Traffic: ch.traffic}
	info.Unacked, info.OldestUnacked = b.state.Held(ch.number)
	if tx := ch.transaction; tx != nil {
		info.Transactions, info.Uncommitted, info.UncommittedAcks = true, len(tx.publishes), len(tx.settled)
	}
	for _, c := range inOrder(ch.consumers) {
		if q := c.queue; q != nil {
			info.Consumers = append(info.Consumers, ConsumerInfo{
				Consume: b.state.Definition(c.number).(*record.Consume), QueueName: q.name,
				Limit: c.prefetch, Unacked: c.held, AckTimeout: c.ackTimeout, Waiting: q.singleActive && q.active != c,
			})
		}
	}
	return info
}
