package broker

import (
	"fmt"
	"strings"

	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// Definitions are all in memory, and durable ones come back at each start, so blocking publishers would not help if
// there were too many. Each has a weight, which is roughly the bytes that it takes here and in the index.
const (
	queueWeight     = 4096
	parameterWeight = 512
	exchangeWeight  = 2048
	bindingWeight   = 768
	consumerWeight  = 768
	channelWeight   = 1000
	// wordWeight is for each word of a topic pattern.
	wordWeight = 384
	// argumentWeight is for each byte of arguments, which may grow that much when parsed.
	argumentWeight = 32
	// valueWeight is for each byte of a parameter, and termWeight for each term of a policy's pattern.
	valueWeight = 4
	termWeight  = 64

	// consumerMemoryPerConnection limits the weight of one connection's consumers.
	consumerMemoryPerConnection = 16 << 20
)

// memoryUse keeps the broker's own structures within their parts of the memory budget.
type memoryUse struct {
	budget                          *memory.Budget
	topology, consumers, parameters int
	congested                       bool
	transactions                    openTransactions
}

// LimitMemory gives the broker its budget. Existing definitions stay, even if they exceed it. It may be called outside a
// step.
func (b *Broker) LimitMemory(budget *memory.Budget) { b.memory.budget = budget }

// MemoryUsed returns how much of a part of the budget the broker uses. It may be called outside a step.
func (b *Broker) MemoryUsed(p memory.Part) int {
	switch p {
	case memory.Topology:
		return b.memory.topology + b.memory.parameters
	case memory.Consumers:
		return b.memory.consumers
	case memory.Connections:
		return b.channelsWeight()
	case memory.Transactions:
		return b.staged
	}
	return 0
}

func (a *memoryUse) admit(weight int) *status.Error {
	size := a.budget.Size(memory.Topology)
	if a.topology+weight <= size {
		return nil
	}
	return status.Errorf(status.Invalid,
		"queues, exchanges and bindings have used up their %d MiB of memory; delete some, or raise the broker's --memory-limit", size>>20)
}

// admitParameters allows parameters an eighth of the topology's budget in addition, so that an operator can still set
// policies when the topology is full.
func (a *memoryUse) admitParameters(growth int) error {
	if size := a.budget.Size(memory.Topology) / 8; growth > 0 && a.parameters+growth > size {
		return fmt.Errorf("policies and other parameters have used up their %d MiB of memory; delete some, or raise the broker's --memory-limit", size>>20)
	}
	return nil
}

func (a *memoryUse) admitConsumer(c *Connection, weight int) *status.Error {
	switch size := a.budget.Size(memory.Consumers); {
	case c.consumerWeight+weight > consumerMemoryPerConnection:
		return status.Errorf(status.Invalid,
			"this connection's consumers have used up their %d MiB of memory; cancel some, or use another connection", consumerMemoryPerConnection>>20)
	case a.consumers+weight > size:
		return status.Errorf(status.Invalid,
			"consumers have used up their %d MiB of memory; cancel some, or raise the broker's --memory-limit", size>>20)
	}
	return nil
}

// maxChannels is how many may be open on all connections together.
const maxChannels = 100_000

// channelsWeight leaves out one channel for each connection, whose own weight covers that.
func (b *Broker) channelsWeight() int { return channelWeight * max(b.channels-len(b.connections), 0) }

// admitChannel lets channels have an eighth of the connections' part, and more while that leaves
// an eighth for new connections. A connection's first channel is never refused for the sake of others.
func (b *Broker) admitChannel(c *Connection) *status.Error {
	budget := b.memory.budget
	switch size, weight := budget.Size(memory.Connections), b.channelsWeight(); {
	case len(c.channels) == 0:
	case b.channels >= maxChannels:
		return status.Errorf(status.NotAllowed, "the broker's channel limit (%d) is reached", maxChannels)
	case weight >= budget.ChannelReserve() && weight+budget.Added(memory.Connections) >= size-size/8:
		return status.Errorf(status.NotAllowed,
			"connections and channels have used up their %d MiB of memory; close some, or raise the broker's --memory-limit", size>>20)
	}
	return nil
}

func weigh(base int, arguments record.Arguments) int { return base + argumentWeight*len(arguments) }

func weighParameter(r *record.Parameter) int {
	weight := parameterWeight + valueWeight*len(r.Value)
	if r.Component == Policy || r.Component == OperatorPolicy {
		weight += termWeight * patternTerms(r)
	}
	return weight
}

func weighBinding(source *exchange, r *record.Bind) int {
	weight := weigh(bindingWeight, r.Arguments) + 2*len(r.RoutingKey)
	if source.matching == "topic" {
		weight += wordWeight * (1 + strings.Count(r.RoutingKey, "."))
	}
	return weight
}
