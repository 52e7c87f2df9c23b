package engine

import "github.com/spoormq/spoor/internal/broker"

// SetClusterNamer has the handshake give the name that namer returns. It is called under the node's lock.
func (e *engine) SetClusterNamer(namer func(*broker.Broker) string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.clusterNamer = namer
}

// ClusterName implements amqp.Engine.
func (e *engine) ClusterName() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.clusterNamer == nil {
		return ""
	}
	return e.clusterNamer(e.broker)
}
