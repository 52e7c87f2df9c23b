package rabbitmq

import (
	"cmp"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record/field"
)

func findExchanges(req *request) (l listing[broker.ExchangeInfo], err error) {
	s := req.rates.period()
	err = req.scan(func(scan *broker.Scan) {
		all := scan.Exchanges(req.param("vhost"), req.param("exchange"))
		l.items = collect(req, all, func(x *broker.ExchangeInfo) bool { return req.CanAccess(x.VHost) })
	})
	l.name = func(x broker.ExchangeInfo) string { return x.Name }
	l.show = func(x broker.ExchangeInfo) object {
		stats, then := object{}, s.start.Exchanges[[2]string{x.VHost, x.Name}]
		s.addCounter(stats, "publish_in", x.In, then[0])
		s.addCounter(stats, "publish_out", x.Out, then[1])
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
}

func putExchange(req *request, body struct {
	Type              string
	Durable, Internal lenientBool
	AutoDelete        lenientBool `json:"auto_delete"`
	Arguments         table
}) (any, error) {
	op := &command.DeclareExchange{
		Exchange: req.Params["exchange"], Type: cmp.Or(body.Type, "direct"),
		Durable: bool(body.Durable), AutoDelete: bool(body.AutoDelete), Internal: bool(body.Internal), Arguments: field.Table(body.Arguments),
	}
	return req.declare(op, req.exchangeExists)
}

func deleteExchange(req *request) (any, error) {
	op := &command.DeleteExchange{Exchange: req.Params["exchange"]}
	if err := req.parseFlags(map[string]*bool{"if-unused": &op.IfUnused}); err != nil {
		return nil, err
	}
	_, err := req.executeIfExists(op, req.exchangeExists)
	return nil, err
}

func (req *request) exchangeExists(b *broker.Broker) bool {
	return b.Exchanges(req.Params["vhost"], req.Params["exchange"]) != nil
}
