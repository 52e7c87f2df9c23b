package cluster

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/wake"
)

// pathCloseClients takes the address of a node that is stopping.
const pathCloseClients = "/close-clients"

const (
	// closeClientsTime bounds how long a node's clients can delay its stop.
	closeClientsTime = 2 * time.Second
	closeClientsPoll = 10 * time.Millisecond
)

// closeClients has the leader send connection.close to the clients of this node, which is
// stopping, and waits for them to go. A relay copies bytes, and cannot send a frame of its own.
func (f *front) closeClients() {
	// This node has left Raft by now, and hears no leader.
	f.mu.Lock()
	r := f.reign
	f.mu.Unlock()
	if r == nil || r.ctx.Err() != nil || !f.relays.any(r.leader) {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, closeClientsTime)
	defer cancel()
	if err := f.c.ask(ctx, r.leader, pathCloseClients, f.c.config.Address, func(io.Reader) error { return nil }); err != nil {
		f.c.logger.Warn("this node's clients are disconnected without a connection.close", "leader", r.leader, "error", err)
		return
	}
	for f.relays.any(r.leader) {
		if wake.After(ctx, closeClientsPoll) != nil {
			return
		}
	}
}

func (s *Spell) answerCloseClients(_ http.ResponseWriter, r *http.Request) error {
	var node string
	if err := json.NewDecoder(io.LimitReader(r.Body, maxNote)).Decode(&node); err != nil {
		return err
	}
	return s.Node.Do(r.Context(), func(b *broker.Broker) error {
		for _, client := range b.Clients(broker.Any) {
			if s.NodeOf(client.Address, client.Local) != node {
				continue
			}
			if err := b.Disconnect(client.Number, "this node is shutting down", record.Actor{Operator: "node " + node}); err != nil {
				return err
			}
		}
		return nil
	})
}
