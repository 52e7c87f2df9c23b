package cluster

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
)

// pathCloseClients takes the address of a node that is stopping.
const pathCloseClients = "/close-clients"

const (
	// closeClientsTimeout bounds how long a node's clients can delay its stop.
	closeClientsTimeout = 2 * time.Second
	closeClientsPoll    = 10 * time.Millisecond
)

// closeRelayedClients has the leader send connection.close to the clients of this node, which is
// stopping, and waits for them to go. A relay copies bytes, and cannot send a frame of its own.
func (c *Cluster) closeRelayedClients() {
	// This node has left Raft by now, and hears no leader.
	r, _ := c.leaders.last()
	if r == nil || r.ctx.Err() != nil || !c.clients.relays.any(r.leader) {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, closeClientsTimeout)
	defer cancel()
	if err := c.request(ctx, r.leader, pathCloseClients, c.config.Address, nil); err != nil {
		c.logger.Warn("this node's clients are disconnected without a connection.close", "leader", r.leader, "error", err)
		return
	}
	for c.clients.relays.any(r.leader) {
		if notify.Sleep(ctx, closeClientsPoll) != nil {
			return
		}
	}
}

func (c *Cluster) handleCloseClients(_ http.ResponseWriter, r *http.Request) error {
	var node string
	if err := json.NewDecoder(io.LimitReader(r.Body, maxSmallMessage)).Decode(&node); err != nil {
		return err
	}
	var clients []broker.ConnectionInfo
	err := c.engine.PeekSurvey(r.Context(), func(survey *broker.Survey) { clients = broker.Sorted(survey.Connections(broker.Any)) })
	if err != nil {
		return err
	}
	clients = slices.DeleteFunc(clients, func(client broker.ConnectionInfo) bool { return c.NodeOf(client.Address, client.Local) != node })
	return c.engine.Disconnect(r.Context(), clients, "this node is shutting down", record.Actor{Operator: "node " + node})
}
