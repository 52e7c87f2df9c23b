package rabbitmq

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"iter"
	"net/url"
	"strings"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record/field"
)

var listBindings, getBinding = handlersOf(func(c *call) (l listing[broker.BindingInfo], err error) {
	l.name = func(b broker.BindingInfo) string { return b.Destination }
	l.show = func(b broker.BindingInfo) object {
		return object{
			"vhost": b.VHost, "source": b.Source, "destination": b.Destination, "destination_type": map[bool]string{true: "queue", false: "exchange"}[b.ToQueue],
			"routing_key": b.RoutingKey, "arguments": table(b.Arguments), "properties_key": propertiesKey(b.RoutingKey, b.Arguments),
		}
	}
	l.items, err = c.bindings()
	return l, err
})

// bindings returns those that the path selects, with the one that each queue has from the default exchange.
// A queue or an exchange that does not exist has none, as in RabbitMQ.
func (c *call) bindings() (all []broker.BindingInfo, err error) {
	key, keyed := c.names["key"]
	key = canonicalKey(key)
	err = c.survey(func(s *broker.Survey) {
		all = broker.Sorted(wanted(c, c.bindingsAtPath(s), func(bound *broker.BindingInfo) bool {
			return c.sees(bound.VHost) && c.asksFor("source", bound.Source) && (!keyed || key == propertiesKey(bound.RoutingKey, bound.Arguments))
		}))
	})
	return all, err
}

func (c *call) bindingsAtPath(s *broker.Survey) iter.Seq[broker.BindingInfo] {
	vhost, source, queue, exchange := c.named("vhost"), c.named("source"), c.named("queue"), c.named("exchange")
	declared := s.BindingsFrom(vhost, source)
	switch {
	case exchange != broker.Any:
		return s.BindingsTo(vhost, exchange, false)
	case queue != broker.Any:
		declared = s.BindingsTo(vhost, queue, true)
	case !c.asksFor("source", ""):
		return declared
	}
	return func(yield func(broker.BindingInfo) bool) {
		for q := range s.Queues(vhost, queue) {
			if !yield(broker.BindingInfo{VHost: q.VHost, Destination: q.Name, ToQueue: true, RoutingKey: q.Name}) {
				return
			}
		}
		declared(yield)
	}
}

// propertiesKey tells apart the bindings between the same two ends. It is
// RabbitMQ's, but for the hash of the arguments.
func propertiesKey(routingKey string, arguments field.Table) string {
	key := escapeKey(routingKey)
	if len(arguments) == 0 {
		return cmp.Or(key, "~")
	}
	sum := sha256.Sum256([]byte(message.Canonical(arguments)))
	return key + "~" + base64.RawURLEncoding.EncodeToString(sum[:12])
}

func escapeKey(routingKey string) string {
	return strings.ReplaceAll(url.QueryEscape(routingKey), "~", "%7E")
}

// canonicalKey returns the properties key that a path means. RabbitMQ unescapes
// the routing key in it once more, so x.* is found both as x.%2A and as x.%252A.
func canonicalKey(given string) string {
	key, hash, _ := strings.Cut(given, "~")
	if unescaped, err := url.QueryUnescape(key); err == nil {
		key = unescaped
	}
	if key = escapeKey(key); hash == "" {
		return cmp.Or(key, "~")
	}
	return key + "~" + hash
}

func bind(c *call) (any, error) {
	var body struct {
		RoutingKey short `json:"routing_key"`
		Arguments  table
	}
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	source, key, arguments := c.names["source"], string(body.RoutingKey), field.Table(body.Arguments)
	var m wire.Method = &wire.ExchangeBind{Source: source, Destination: c.names["exchange"], RoutingKey: key, Arguments: arguments}
	if queue, toQueue := c.names["queue"]; toQueue {
		m = &wire.QueueBind{Exchange: source, Queue: queue, RoutingKey: key, Arguments: arguments}
	}
	return c.put(func(b *broker.Broker) (bool, error) {
		_, err := c.visit(b, m)
		if err == nil {
			// The Terraform provider takes the key from here.
			c.w.Header().Set("Location", url.PathEscape(c.names["queue"]+c.names["exchange"])+"/"+url.QueryEscape(propertiesKey(key, arguments)))
		}
		return true, err
	})
}

func unbind(c *call) (any, error) {
	found, err := c.bindings()
	if err != nil || len(found) == 0 {
		return nil, cmp.Or(err, errNotFound)
	}
	bound := found[0]
	var m wire.Method = &wire.ExchangeUnbind{Source: bound.Source, Destination: bound.Destination, RoutingKey: bound.RoutingKey, Arguments: bound.Arguments}
	if bound.ToQueue {
		m = &wire.QueueUnbind{Exchange: bound.Source, Queue: bound.Destination, RoutingKey: bound.RoutingKey, Arguments: bound.Arguments}
	}
	return nil, c.do(func(b *broker.Broker) error {
		_, err := c.visit(b, m)
		return err
	})
}
