package broker

import (
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker/message"
)

// A Router routes messages by the bindings of one state, without a running broker. It is not safe for concurrent use.
type Router struct{ b *Broker }

// NewRouter returns the router of a state, which must not change meanwhile. Call it inside index.Guard.
func NewRouter(state *index.State) Router {
	b := New(state, nil, [32]byte{})
	b.restore()
	for _, v := range b.vhosts {
		for _, x := range v.exchanges {
			x.delays = false
		}
	}
	return Router{b}
}

// Queues returns the names of the queues that a replay's copy reaches through its exchange, after any delay.
func (r Router) Queues(vhost string, m *message.Message) (names []string) {
	if v := r.b.vhosts[vhost]; v != nil {
		for _, q := range r.b.findPath(v.exchanges[m.Exchange], m).queues {
			names = append(names, q.name)
		}
	}
	return names
}
