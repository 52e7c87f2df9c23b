package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/broker"
)

func connectionName(client *broker.ConnectionInfo) string {
	return client.Address + " -> " + client.Local
}

func connectionDetails(client *broker.ConnectionInfo) object {
	host, port := splitAddress(client.Address)
	return object{"name": connectionName(client), "peer_host": host, "peer_port": port}
}

func (c *call) seesClient(client *broker.ConnectionInfo) bool {
	return client.User == c.user.Name || c.is(monitoring)
}

var errNotYours = unauthorised("User not authorised to access object")

// selectsClient reports whether the path selects a connection, and the user may see it.
func (c *call) selectsClient(client *broker.ConnectionInfo) bool {
	if channel, named := c.names["channel"]; named && !strings.HasPrefix(channel, connectionName(client)+" (") {
		return false
	}
	return c.seesClient(client) && c.asksFor("user", client.User) && c.asksFor("connection", connectionName(client))
}

// clients returns the connections that the path selects, if need be with their channels.
func (c *call) clients(withChannels bool) (all []broker.ConnectionInfo, err error) {
	if !c.asksFor("user", c.user.Name) && !c.is(monitoring) {
		return nil, errNotYours
	}
	err = c.survey(func(s *broker.Survey) {
		found := s.Connections(c.named("vhost"))
		if withChannels {
			found = s.Clients(c.named("vhost"), c.selectsClient)
		}
		all = broker.Sorted(wanted(c, found, c.selectsClient))
	})
	if err == nil && len(all) == 0 && c.named("connection") != broker.Any {
		err = errNotFound
	}
	return all, err
}

var listConnections, getConnection = handlersOf(func(c *call) (listing[broker.ConnectionInfo], error) {
	all, err := c.clients(false)
	return listing[broker.ConnectionInfo]{all, func(client broker.ConnectionInfo) string { return connectionName(&client) }, c.showConnection}, err
})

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
func closeConnections(c *call) (any, error) {
	all, err := c.clients(false)
	if err != nil {
		return nil, err
	}
	others := slices.ContainsFunc(all, func(client broker.ConnectionInfo) bool { return client.User != c.user.Name })
	if (others || !c.asksFor("user", c.user.Name)) && !c.is(administrator) {
		return nil, errNotYours
	}
	return nil, c.node.Disconnect(context.WithoutCancel(c.r.Context()), all, cmp.Or(c.r.Header.Get("X-Reason"), "Closed via management plugin"), c.by())
}

type channelInfo struct {
	*broker.ChannelInfo
	of *broker.ConnectionInfo
}

func (ch channelInfo) name() string { return fmt.Sprintf("%s (%d)", connectionName(ch.of), ch.ID) }

func channelsOf(clients []broker.ConnectionInfo) (all []channelInfo) {
	for i := range clients {
		for j := range clients[i].Channels {
			all = append(all, channelInfo{&clients[i].Channels[j], &clients[i]})
		}
	}
	return all
}

var listChannels, getChannel = handlersOf(func(c *call) (listing[channelInfo], error) {
	s := c.rates.span()
	clients, err := c.clients(true)
	all := slices.DeleteFunc(channelsOf(clients), func(ch channelInfo) bool { return !c.asksFor("channel", ch.name()) })
	return listing[channelInfo]{all, channelInfo.name, func(ch channelInfo) object {
		o := c.showChannel(s, ch)
		// Monitoring sees every channel, but not the queues of every virtual host.
		if c.named("channel") != broker.Any && c.sees(ch.of.VHost) {
			o["consumer_details"] = c.showConsumers([]channelInfo{ch})
		}
		return o
	}}, err
})

func (a *API) showChannel(s span, ch channelInfo) object {
	return object{
		"name": ch.name(), "number": ch.ID, "node": a.nodeOf(ch.of), "user": ch.of.User, "vhost": ch.of.VHost, "state": "running",
		"confirm": ch.Confirms, "transactional": ch.Transactions, "prefetch_count": ch.Prefetch, "global_prefetch_count": ch.SharedPrefetch,
		"consumer_count": len(ch.Consumers), "messages_unacknowledged": ch.Unacked, "messages_uncommitted": ch.Uncommitted, "acks_uncommitted": ch.UncommittedAcks,
		// An answer waits for the commit that confirms every publish before it.
		"messages_unconfirmed": 0,
		"connection_details":   connectionDetails(ch.of),
		"message_stats":        s.messageStats(ch.Traffic, s.then.Channels[ch.Number]),
	}
}

type consumerInfo struct {
	*broker.ConsumerInfo
	on channelInfo
}

func consumersOf(channels []channelInfo) (all []consumerInfo) {
	for _, ch := range channels {
		for i := range ch.Consumers {
			all = append(all, consumerInfo{&ch.Consumers[i], ch})
		}
	}
	return all
}

var listConsumers, _ = handlersOf(func(c *call) (listing[consumerInfo], error) {
	var clients []broker.ConnectionInfo
	seen := func(client *broker.ConnectionInfo) bool { return c.sees(client.VHost) }
	err := c.survey(func(s *broker.Survey) { clients = broker.Sorted(wanted(c, s.Clients(c.named("vhost"), seen), seen)) })
	return listing[consumerInfo]{consumersOf(channelsOf(clients)), func(consumerInfo) string { return "" }, c.showConsumer}, err
})

func (a *API) showConsumers(channels []channelInfo) []object {
	all := []object{}
	for _, consumer := range consumersOf(channels) {
		all = append(all, a.showConsumer(consumer))
	}
	return all
}

func (a *API) showConsumer(consumer consumerInfo) object {
	ch := consumer.on
	peerHost, peerPort := splitAddress(ch.of.Address)
	return object{
		"consumer_tag": consumer.Tag, "queue": object{"name": consumer.QueueName, "vhost": ch.of.VHost},
		"ack_required": !consumer.AutoAck, "exclusive": consumer.Exclusive, "prefetch_count": consumer.Limit,
		"active": !consumer.Waiting, "activity_status": map[bool]string{true: "waiting", false: "up"}[consumer.Waiting],
		"consumer_timeout": consumer.AckTimeout, "arguments": showArguments(consumer.Arguments),
		"channel_details": object{
			"name": ch.name(), "number": ch.ID, "connection_name": connectionName(ch.of), "node": a.nodeOf(ch.of),
			"user": ch.of.User, "peer_host": peerHost, "peer_port": peerPort,
		},
	}
}
