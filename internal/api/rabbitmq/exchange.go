package rabbitmq

import (
	"cmp"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record/field"
)

var listExchanges, getExchange = handlersOf(func(c *call) (l listing[broker.ExchangeInfo], err error) {
	s := c.rates.span()
	err = c.survey(func(survey *broker.Survey) {
		all := survey.Exchanges(c.named("vhost"), c.named("exchange"))
		l.items = broker.Sorted(wanted(c, all, func(x *broker.ExchangeInfo) bool { return c.sees(x.VHost) }))
	})
	l.name = func(x broker.ExchangeInfo) string { return x.Name }
	l.show = func(x broker.ExchangeInfo) object {
		stats, then := object{}, s.then.Exchanges[[2]string{x.VHost, x.Name}]
		s.count(stats, "publish_in", x.In, then[0])
		s.count(stats, "publish_out", x.Out, then[1])
		o := object{
			"name": x.Name, "vhost": x.VHost, "type": x.Type, "durable": x.Durable, "auto_delete": x.AutoDelete, "internal": x.Internal,
			"arguments": showArguments(x.Arguments), "messages_delayed": x.Delayed, "message_stats": stats,
		}
		// RabbitMQ leaves it out too, and rabbitmqadmin cannot print a null.
		if x.Policy != "" {
			o["policy"] = x.Policy
		}
		return o
	}
	return l, err
})

func putExchange(c *call) (any, error) {
	var body struct {
		Type              string
		Durable, Internal flag
		AutoDelete        flag `json:"auto_delete"`
		Arguments         table
	}
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	m := &wire.ExchangeDeclare{
		Exchange: c.names["exchange"], Type: cmp.Or(body.Type, "direct"),
		Durable: bool(body.Durable), AutoDelete: bool(body.AutoDelete), Internal: bool(body.Internal), Arguments: field.Table(body.Arguments),
	}
	return c.put(func(b *broker.Broker) (bool, error) {
		isNew := b.Exchanges(c.names["vhost"], m.Exchange) == nil
		_, err := c.visit(b, m)
		return isNew, err
	})
}

func deleteExchange(c *call) (any, error) {
	m := &wire.ExchangeDelete{Exchange: c.names["exchange"]}
	if err := c.safeguards(map[string]*bool{"if-unused": &m.IfUnused}); err != nil {
		return nil, err
	}
	return nil, c.do(func(b *broker.Broker) error {
		if b.Exchanges(c.names["vhost"], m.Exchange) == nil {
			return errNotFound
		}
		_, err := c.visit(b, m)
		return err
	})
}
