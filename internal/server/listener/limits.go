package listener

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/spoormq/spoor/internal/resource/memory"
)

// DefaultMaxConnections is the default limit on open connections, unless the memory limit has less than memoryPerConnection for each.
const (
	DefaultMaxConnections = 16384
	memoryPerConnection   = 128 << 10
)

const (
	// plainWeight is the memory that an open connection counts as, in bytes. That covers its goroutines, what the broker
	// knows of it and of one channel, and all that it may use without reserving: small buffers, a few events and a small transaction.
	plainWeight = 24 << 10
	// tlsWeight is added for each TLS connection that carries it.
	tlsWeight = 40 << 10
)

// Limits bound the open connections of all front ends together.
type Limits struct {
	// MaxConnections is how many may be open at once.
	MaxConnections int
	// fitMemory also rejects a connection that does not fit into the budget.
	fitMemory bool
	budget    *memory.Budget
	open      atomic.Int64
}

// NewLimits takes 0 for the default. An explicit maximum applies even if that many connections do not fit into the budget.
func NewLimits(maxConnections int, budget *memory.Budget) *Limits {
	l := &Limits{MaxConnections: cmp.Or(maxConnections, DefaultMaxConnections), fitMemory: maxConnections == 0 && budget.Limit() > 0, budget: budget}
	if l.fitMemory {
		l.MaxConnections = int(min(DefaultMaxConnections, budget.Limit()/memoryPerConnection))
	}
	return l
}

// A LimitError tells a client which limit has rejected its connection.
type LimitError string

func (e LimitError) Error() string { return "connection refused: " + string(e) }

// Admit counts c as open, until release is called.
func (l *Limits) Admit(c *Conn) (release func(), err error) {
	if l.open.Add(1) > int64(l.MaxConnections) {
		err = LimitError(fmt.Sprintf("the broker's connection limit (%d) is reached", l.MaxConnections))
	} else if release, err = l.reserve(c, plainWeight); err == nil {
		free := release
		return func() { l.open.Add(-1); free() }, nil
	}
	l.open.Add(-1)
	return nil, err
}

// AdmitRelay is Admit for a client that this node relays to the leader over TLS. Only the leader counts it towards MaxConnections.
func (l *Limits) AdmitRelay(c *Conn) (release func(), _ error) {
	return l.reserve(c, plainWeight+tlsWeight)
}

func (l *Limits) reserve(c *Conn, weight int) (release func(), _ error) {
	if c.usesTLS() {
		weight += tlsWeight
	}
	l.budget.Add(memory.Connections, weight)
	release = func() { l.budget.Add(memory.Connections, -weight) }
	if l.fitMemory && l.overBudget() {
		release()
		return nil, LimitError(fmt.Sprintf("connections and channels have used up their %d MiB of memory; "+
			"close some, or raise the broker's --memory-limit", l.budget.Size(memory.Connections)>>20))
	}
	return release, nil
}

// overBudget leaves out the channels' reserve, which they may have used when the budget was already full.
func (l *Limits) overBudget() bool {
	connections, all := l.budget.Added(memory.Connections), l.budget.Used(memory.Connections)
	return max(connections, all-l.budget.ChannelReserve()) > l.budget.Size(memory.Connections)
}
