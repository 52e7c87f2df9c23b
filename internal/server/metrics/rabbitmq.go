package metrics

import (
	"cmp"

	"github.com/spoormq/spoor/internal/server/listener"
	"github.com/spoormq/spoor/replay"
)

// The series here are those that RabbitMQ's overview dashboard reads.
//
// The dashboard adds and subtracts series with matching labels, so all message counters have the same labels, whether they come
// from the broker's statistics or from counting records.
const (
	messages                = "rabbitmq_global_messages_"
	protocolLabel, protocol = "protocol", "amqp091"
)

func (c *brokerStats) writeRabbitMQ(out samples) {
	all := c.sum(c.queues...)
	out.gauge("rabbitmq_queue_messages_ready", "Messages that are ready, in all queues.", float64(all.ready))
	out.gauge("rabbitmq_queue_messages_unacked", "Deliveries that wait for their ack.", float64(all.unacked))
	out.gauge("rabbitmq_queues", "Queues.", float64(len(c.queues)))
	out.gauge("rabbitmq_consumers", "Consumers of queues.", float64(all.consumers))
	out.gauge("rabbitmq_channels", "Open channels.", float64(c.channels))
	out.gauge("rabbitmq_connections", "Open AMQP connections.", float64(c.connections))
	out.gauge("rabbitmq_process_open_tcp_sockets", "Open AMQP connections.", float64(c.connections))
	out.gauge("rabbitmq_global_publishers", "Open channels that have published.", float64(c.publishers), protocolLabel, protocol)

	count := func(name, help string, n uint64) { out.counter(messages+name, help, n, protocolLabel, protocol) }
	t := &c.traffic
	count("received_total", "Publishes.", t.Published)
	count("confirmed_total", "Publishes that were confirmed with an ack.", t.Confirmed)
	count("unroutable_dropped_total", "Publishes that went nowhere and were dropped.", t.Unroutable)
	count("unroutable_returned_total", "Publishes that went nowhere and were returned.", t.Returned)
	count("delivered_total", "Deliveries from queues.", deliveries(t))
	count("delivered_consume_manual_ack_total", "Deliveries to consumers that ack.", t.Delivered)
	count("delivered_consume_auto_ack_total", "Deliveries to consumers that do not ack.", t.DeliveredAutoAck)
	count("delivered_get_manual_ack_total", "Deliveries by basic.get that need an ack.", t.Got)
	count("delivered_get_auto_ack_total", "Deliveries by basic.get that need no ack.", t.GotAutoAck)
	count("get_empty_total", "Times that basic.get found no message.", t.GotNothing)
	count("redelivered_total", "Deliveries that were not a message's first.", t.Redelivered)
	count("acknowledged_total", "Deliveries that a client has acked.", t.Acked)
}

// writeRabbitMQCounters writes the leader's series that come from counting records.
func (m *Metrics) writeRabbitMQCounters(out samples, from *Sources) {
	out.counter(messages+"routed_total", "Publishes, once for each queue that they were routed to.", m.routed.Load(), protocolLabel, protocol)
	// Each such publish is confirmed in the step that receives it, so the two counts are equal.
	out.counter(messages+"received_confirm_total", "Publishes on channels in confirm mode.", m.Events(replay.Confirm), protocolLabel, protocol)
	out.counter("rabbitmq_queues_created_total", "Queues created.", m.Events(replay.QueueDeclare))
	out.counter("rabbitmq_queues_deleted_total", "Queues deleted.", m.Events(replay.QueueDelete))
	out.counter("rabbitmq_channels_opened_total", "Channels opened.", m.Events(replay.ChannelOpen))
	out.counter("rabbitmq_channels_closed_total", "Channels closed.", m.Events(replay.ChannelClose))
	out.counter("rabbitmq_connections_opened_total", "Connections opened.", m.Events(replay.ConnectionOpen))
	out.counter("rabbitmq_connections_closed_total", "Connections closed.", m.Events(replay.ConnectionClose))
	out.gauge("rabbitmq_process_max_tcp_sockets", "The most AMQP connections that may be open.",
		float64(cmp.Or(from.MaxConnections, listener.DefaultMaxConnections)))
}

// writeRabbitMQNode writes the series that every node has.
func writeRabbitMQNode(out samples, from *Sources) {
	name, cluster, rabbitVersion := from.Identity()
	// Each of the dashboard's queries is joined with this one series, which has to be 1.
	out.gauge("rabbitmq_identity_info", "1, with the names of the node and its cluster.", 1,
		"rabbitmq_node", name, "rabbitmq_cluster", cluster, "rabbitmq_endpoint", "aggregated")
	out.gauge("rabbitmq_build_info", "1, with Spoor's version and the RabbitMQ version that it reports.", 1,
		"rabbitmq_version", rabbitVersion, "product_name", "Spoor", "product_version", from.Version)
	out.gauge("rabbitmq_disk_space_available_bytes", "Free space on the data directory's disk.", float64(from.Retention.Stats().Free))
	if mark := from.Retention.MemoryWatermark(); mark > 0 {
		out.gauge("rabbitmq_resident_memory_limit_bytes", "The use of memory above which publishers are blocked.", float64(mark))
	}
}
