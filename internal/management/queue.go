package management

import (
	"slices"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/wire"
)

var listQueues, getQueue = handlersOf(func(c *call) (l listing[broker.QueueInfo], err error) {
	s, kept, detailed := c.rates.span(), c.replicas(), c.named("queue") != broker.Any
	var clients []broker.ConnectionInfo
	err = c.look(func(b *broker.Broker) {
		l.items = b.Queues(c.named("vhost"), c.named("queue"))
		if slices.ContainsFunc(l.items, func(q broker.QueueInfo) bool { return q.Owner != 0 || detailed && q.Consumers > 0 }) {
			clients = b.Clients(c.named("vhost"))
		}
	})
	owners := map[record.Number]*broker.ConnectionInfo{}
	for i := range clients {
		owners[clients[i].Number] = &clients[i]
	}
	l.items = slices.DeleteFunc(l.items, func(q broker.QueueInfo) bool { return !c.sees(q.VHost) })
	l.name = func(q broker.QueueInfo) string { return q.Name }
	l.show = func(q broker.QueueInfo) object {
		o := c.showQueue(s, kept, q)
		if owner := owners[q.Owner]; owner != nil {
			o["owner_pid_details"] = connectionDetails(owner)
		}
		if detailed {
			o["consumer_details"] = c.showConsumers(channelsOf(clients), q.Name)
		}
		return o
	}
	return l, err
})

func (a *API) showQueue(s span, kept replicas, q broker.QueueInfo) object {
	o := s.depths(object{
		"name": q.Name, "vhost": q.VHost, "type": q.Type, "node": a.name, "state": "running",
		"durable": q.Durable, "auto_delete": q.AutoDelete, "exclusive": q.Owner != 0, "arguments": showArguments(q.Arguments),
		"policy": orNull(q.Policy), "operator_policy": orNull(q.OperatorPolicy), "effective_policy_definition": q.Effective,
		"consumers": q.Consumers, "single_active_consumer_tag": orNull(q.ActiveConsumer),
		"exclusive_consumer_tag": orNull(q.ExclusiveConsumer), "internal": false, "internal_owner": false,
		"messages_delayed": q.Waiting, "messages_dlx": q.Dying, "message_bytes_ready": q.ReadyBytes,
		"message_stats": s.messageStats(q.Traffic, s.then.Queues[q.Number].Traffic),
	}, q)
	if q.Type != "classic" {
		o["leader"], o["members"], o["online"] = a.name, kept.members, kept.online
	}
	if q.DeliveryLimit >= 0 {
		o["delivery_limit"] = q.DeliveryLimit
	} else if q.Type == "quorum" {
		o["delivery_limit"] = "unlimited"
	}
	return o
}

func putQueue(c *call) (any, error) {
	var body struct {
		Durable    flag
		AutoDelete flag `json:"auto_delete"`
		Exclusive  flag
		Arguments  table
	}
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if body.Exclusive {
		return nil, badRequest("an exclusive queue would end with this request; declare it over AMQP")
	}
	m := &wire.QueueDeclare{Queue: c.names["queue"], Durable: bool(body.Durable), AutoDelete: bool(body.AutoDelete), Arguments: wire.Table(body.Arguments)}
	return c.put(func(b *broker.Broker) (bool, error) {
		isNew := b.Queues(c.names["vhost"], m.Queue) == nil
		_, err := c.visit(b, m)
		return isNew, err
	})
}

func deleteQueue(c *call) (any, error) {
	m := &wire.QueueDelete{Queue: c.names["queue"]}
	if err := c.safeguards(map[string]*bool{"if-empty": &m.IfEmpty, "if-unused": &m.IfUnused}); err != nil {
		return nil, err
	}
	return c.onQueue(m)
}

func purgeQueue(c *call) (any, error) { return c.onQueue(&wire.QueuePurge{Queue: c.names["queue"]}) }

func (c *call) onQueue(m wire.Method) (any, error) {
	return nil, c.do(func(b *broker.Broker) error {
		if b.Queues(c.names["vhost"], c.names["queue"]) == nil {
			return errNotFound
		}
		_, err := c.visit(b, m)
		return err
	})
}
