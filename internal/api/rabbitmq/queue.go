package rabbitmq

import (
	"slices"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

var listQueues, getQueue = handlersOf(func(c *call) (l listing[broker.QueueInfo], err error) {
	s, kept, detailed := c.rates.span(), c.replicas(), c.named("queue") != broker.Any
	owners := map[record.Number]*broker.ConnectionInfo{}
	var consuming []broker.ConnectionInfo
	err = c.survey(func(survey *broker.Survey) {
		l.items = broker.Sorted(wanted(c, survey.Queues(c.named("vhost"), c.named("queue")), func(q *broker.QueueInfo) bool { return c.sees(q.VHost) }))
		for i := range l.items {
			if owner := l.items[i].Owner; owner != 0 {
				owners[owner] = nil
			}
		}
		if len(owners) > 0 {
			for client := range survey.Connections(c.named("vhost")) {
				if _, owns := owners[client.Number]; owns {
					owners[client.Number] = &client
				}
			}
		}
		if detailed && len(l.items) > 0 && l.items[0].Consumers > 0 {
			consuming = broker.Sorted(wanted(c, survey.Clients(c.named("vhost"), nil), func(client *broker.ConnectionInfo) bool {
				return keepConsumersOf(client, c.named("queue"))
			}))
		}
	})
	l.name = func(q broker.QueueInfo) string { return q.Name }
	l.show = func(q broker.QueueInfo) object {
		o := c.showQueue(s, kept, q)
		if owner := owners[q.Owner]; owner != nil {
			o["owner_pid_details"] = connectionDetails(owner)
		}
		if detailed {
			o["consumer_details"] = c.showConsumers(channelsOf(consuming))
		}
		return o
	}
	return l, err
})

// keepConsumersOf leaves out a client's other consumers and channels, and reports whether any remain.
func keepConsumersOf(client *broker.ConnectionInfo, queue string) bool {
	var kept []broker.ChannelInfo
	for _, ch := range client.Channels {
		ch.Consumers = slices.DeleteFunc(ch.Consumers, func(consumer broker.ConsumerInfo) bool { return consumer.QueueName != queue })
		if len(ch.Consumers) > 0 {
			ch.Consumers = slices.Clone(ch.Consumers)
			kept = append(kept, ch)
		}
	}
	client.Channels = kept
	return kept != nil
}

func (a *API) showQueue(s span, kept replicas, q broker.QueueInfo) object {
	o := s.depths(object{
		"name": q.Name, "vhost": q.VHost, "type": q.Type, "node": a.name, "state": "running",
		"durable": q.Durable, "auto_delete": q.AutoDelete, "exclusive": q.Owner != 0, "arguments": showArguments(q.Arguments),
		"policy": orNull(q.Policy), "operator_policy": orNull(q.OperatorPolicy), "effective_policy_definition": q.Effective,
		"consumers": q.Consumers, "single_active_consumer_tag": orNull(q.ActiveConsumer),
		"exclusive_consumer_tag": orNull(q.ExclusiveConsumer), "internal": false, "internal_owner": false,
		"messages_delayed": q.Waiting, "messages_dlx": q.Dying, "message_bytes_ready": q.ReadyBytes,
		"message_stats": s.messageStats(q.Traffic, s.then.Queues[q.Number].Traffic),
	}, new(depth).add(s, &q))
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
	m := &wire.QueueDeclare{Queue: c.names["queue"], Durable: bool(body.Durable), AutoDelete: bool(body.AutoDelete), Arguments: field.Table(body.Arguments)}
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
