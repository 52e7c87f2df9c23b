package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
)

func connectionName(client *broker.ConnectionInfo) string {
	return client.Address + " -> " + client.Local
}

func connectionDetails(client *broker.ConnectionInfo) object {
	host, port := splitAddress(client.Address)
	return object{"name": connectionName(client), "peer_host": host, "peer_port": port}
}

func (req *request) canSeeConnection(client *broker.ConnectionInfo) bool {
	return client.User == req.User.Name || req.HasRole(httpport.Monitoring)
}

var errNotOwner = httpport.Unauthorized("User not authorised to access object")

// selectsConnection reports whether the path selects a connection, and the user may see it.
func (req *request) selectsConnection(client *broker.ConnectionInfo) bool {
	if channel, named := req.Params["channel"]; named && !strings.HasPrefix(channel, connectionName(client)+" (") {
		return false
	}
	return req.canSeeConnection(client) && req.pathMatches("user", client.User) && req.pathMatches("connection", connectionName(client))
}

// connections returns the connections that the path selects, optionally with their channels.
func (req *request) connections(withChannels bool) (all []broker.ConnectionInfo, err error) {
	if !req.pathMatches("user", req.User.Name) && !req.HasRole(httpport.Monitoring) {
		return nil, errNotOwner
	}
	err = req.scan(func(s *broker.Scan) {
		found := s.Connections(req.param("vhost"))
		if withChannels {
			found = s.Clients(req.param("vhost"), req.selectsConnection)
		}
		all = collect(req, found, req.selectsConnection)
	})
	if err == nil && len(all) == 0 && req.param("connection") != broker.Any {
		err = httpport.ErrNotFound
	}
	return all, err
}

func findConnections(req *request) (listing[broker.ConnectionInfo], error) {
	all, err := req.connections(false)
	return listing[broker.ConnectionInfo]{all, func(client broker.ConnectionInfo) string { return connectionName(&client) }, req.showConnection}, err
}

func (a *API) showConnection(client broker.ConnectionInfo) object {
	host, port := splitAddress(client.Local)
	peerHost, peerPort := splitAddress(client.Address)
	return object{
		"name": connectionName(&client), "user_provided_name": orNull(client.Name), "node": a.nodeOf(&client), "user": client.User, "vhost": client.VHost,
		"state": map[bool]string{true: "blocked", false: "running"}[client.Blocked], "type": "network", "protocol": "AMQP 0-9-1",
		"host": host, "port": port, "peer_host": peerHost, "peer_port": peerPort, "connected_at": client.Since.UTC().UnixMilli(),
		"auth_mechanism": client.Mechanism, "ssl": client.TLS != "", "ssl_protocol": orNull(strings.Replace(client.TLS, "TLS ", "tlsv", 1)),
		"timeout": client.Heartbeat, "frame_max": client.FrameMax, "channel_max": client.ChannelMax, "channels": client.ChannelCount,
		"client_properties": showArguments(client.Properties),
	}
}

// closeConnections lets only an administrator close another user's.
func closeConnections(req *request) (any, error) {
	all, err := req.connections(false)
	if err != nil {
		return nil, err
	}
	others := slices.ContainsFunc(all, func(client broker.ConnectionInfo) bool { return client.User != req.User.Name })
	if (others || !req.pathMatches("user", req.User.Name)) && !req.HasRole(httpport.Administrator) {
		return nil, errNotOwner
	}
	return nil, req.engine.Disconnect(context.WithoutCancel(req.Context()), all, cmp.Or(req.Header.Get("X-Reason"), "Closed via management plugin"), req.actor())
}

type channelInfo struct {
	*broker.ChannelInfo
	connection *broker.ConnectionInfo
}

func (ch channelInfo) name() string {
	return fmt.Sprintf("%s (%d)", connectionName(ch.connection), ch.ID)
}

func channelsOf(clients []broker.ConnectionInfo) (all []channelInfo) {
	for i := range clients {
		for j := range clients[i].Channels {
			all = append(all, channelInfo{&clients[i].Channels[j], &clients[i]})
		}
	}
	return all
}

func findChannels(req *request) (listing[channelInfo], error) {
	s := req.rates.period()
	clients, err := req.connections(true)
	all := slices.DeleteFunc(channelsOf(clients), func(ch channelInfo) bool { return !req.pathMatches("channel", ch.name()) })
	return listing[channelInfo]{all, channelInfo.name, func(ch channelInfo) object {
		o := req.showChannel(s, ch)
		// A monitoring user sees every channel, but not the queues of every virtual host.
		if req.param("channel") != broker.Any && req.CanAccess(ch.connection.VHost) {
			o["consumer_details"] = req.showConsumers([]channelInfo{ch})
		}
		return o
	}}, err
}

func (a *API) showChannel(s ratePeriod, ch channelInfo) object {
	return object{
		"name": ch.name(), "number": ch.ID, "node": a.nodeOf(ch.connection), "user": ch.connection.User, "vhost": ch.connection.VHost, "state": "running",
		"confirm": ch.Confirms, "transactional": ch.Transactions, "prefetch_count": ch.Prefetch, "global_prefetch_count": ch.SharedPrefetch,
		"consumer_count": len(ch.Consumers), "messages_unacknowledged": ch.Unacked, "messages_uncommitted": ch.Uncommitted, "acks_uncommitted": ch.UncommittedAcks,
		// A response waits for the commit that confirms every earlier publish.
		"messages_unconfirmed": 0,
		"connection_details":   connectionDetails(ch.connection),
		"message_stats":        s.messageStats(ch.Traffic, s.start.Channels[ch.Number]),
	}
}

type consumerInfo struct {
	*broker.ConsumerInfo
	channel channelInfo
}

func consumersOf(channels []channelInfo) (all []consumerInfo) {
	for _, ch := range channels {
		for i := range ch.Consumers {
			all = append(all, consumerInfo{&ch.Consumers[i], ch})
		}
	}
	return all
}

func findConsumers(req *request) (listing[consumerInfo], error) {
	var clients []broker.ConnectionInfo
	seen := func(client *broker.ConnectionInfo) bool { return req.CanAccess(client.VHost) }
	err := req.scan(func(s *broker.Scan) {
		clients = collect(req, s.Clients(req.param("vhost"), seen), seen)
	})
	return listing[consumerInfo]{consumersOf(channelsOf(clients)), func(consumerInfo) string { return "" }, req.showConsumer}, err
}

func (a *API) showConsumers(channels []channelInfo) []object {
	all := []object{}
	for _, consumer := range consumersOf(channels) {
		all = append(all, a.showConsumer(consumer))
	}
	return all
}

func (a *API) showConsumer(consumer consumerInfo) object {
	ch := consumer.channel
	peerHost, peerPort := splitAddress(ch.connection.Address)
	return object{
		"consumer_tag": consumer.Tag, "queue": object{"name": consumer.QueueName, "vhost": ch.connection.VHost},
		"ack_required": !consumer.AutoAck, "exclusive": consumer.Exclusive, "prefetch_count": consumer.Limit,
		"active": !consumer.Waiting, "activity_status": map[bool]string{true: "waiting", false: "up"}[consumer.Waiting],
		"consumer_timeout": consumer.AckTimeout, "arguments": showArguments(consumer.Arguments),
		"channel_details": object{
			"name": ch.name(), "number": ch.ID, "connection_name": connectionName(ch.connection), "node": a.nodeOf(ch.connection),
			"user": ch.connection.User, "peer_host": peerHost, "peer_port": peerPort,
		},
	}
}
