package broker

import (
	"fmt"
	"strings"

	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// Definitions are all in memory, and durable ones come back at each start, so blocking
// publishers would be no cure for too many. Each has a weight, which is roughly the
// bytes that it takes here and in the index.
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

	// connectionAllowance is for one connection's consumers.
	connectionAllowance = 16 << 20
)

// An allowance holds what the broker keeps in memory to its parts of the budget.
type allowance struct {
	budget                          *memory.Budget
	topology, consumers, parameters int
	congested                       bool
	transactions                    openTransactions
}

// LimitMemory gives the broker its budget. What has been declared stays, even if it is more. It may be called outside a step.
func (b *Broker) LimitMemory(budget *memory.Budget) { b.allowance.budget = budget }

// MemoryUsed returns what the broker holds of a part of the budget. It may be called outside a step.
func (b *Broker) MemoryUsed(p memory.Part) int {
	switch p {
	case memory.Topology:
		return b.allowance.topology + b.allowance.parameters
	case memory.Consumers:
		return b.allowance.consumers
	case memory.Connections:
		return b.channelsWeight()
	case memory.Transactions:
		return b.staged
	}
	return 0
}

func (a *allowance) admit(weight int) *status.Error {
	size := a.budget.Size(memory.Topology)
	if a.topology+weight <= size {
		return nil
	}
	return status.Errorf(status.Invalid,
		"queues, exchanges and bindings have used up their %d MiB of memory; delete some, or raise the broker's --memory-limit", size>>20)
}

// admitParameters gives them an eighth as much again as the topology, so that a full one leaves an operator the policies.
func (a *allowance) admitParameters(growth int) error {
	if size := a.budget.Size(memory.Topology) / 8; growth > 0 && a.parameters+growth > size {
		return fmt.Errorf("policies and other parameters have used up their %d MiB of memory; delete some, or raise the broker's --memory-limit", size>>20)
	}
	return nil
}

func (a *allowance) admitConsumer(c *Connection, weight int) *status.Error {
	switch size := a.budget.Size(memory.Consumers); {
	case c.consumerWeight+weight > connectionAllowance:
		return status.Errorf(status.Invalid,
			"this connection's consumers have used up their %d MiB of memory; cancel some, or use another connection", connectionAllowance>>20)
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
	budget := b.allowance.budget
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
