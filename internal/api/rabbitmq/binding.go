package rabbitmq

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"iter"
	"net/url"
	"strings"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record/field"
)

func findBindings(req *request) (l listing[broker.BindingInfo], err error) {
	l.name = func(b broker.BindingInfo) string { return b.Destination }
	l.show = func(b broker.BindingInfo) object {
		return object{
			"vhost": b.VHost, "source": b.Source, "destination": b.Destination, "destination_type": map[bool]string{true: "queue", false: "exchange"}[b.ToQueue],
			"routing_key": b.RoutingKey, "arguments": table(b.Arguments), "properties_key": propertiesKey(b.RoutingKey, b.Arguments),
		}
	}
	l.items, err = req.bindings()
	return l, err
}

// bindings returns the bindings that the path selects, including each queue's binding from the default exchange. A
// queue or an exchange that does not exist has none, as in RabbitMQ.
func (req *request) bindings() (all []broker.BindingInfo, err error) {
	key, keyed := req.Params["key"]
	key = canonicalKey(key)
	err = req.scan(func(s *broker.Scan) {
		all = collect(req, req.bindingsAtPath(s), func(bound *broker.BindingInfo) bool {
			return req.CanAccess(bound.VHost) && req.pathMatches("source", bound.Source) && (!keyed || key == propertiesKey(bound.RoutingKey, bound.Arguments))
		})
	})
	return all, err
}

func (req *request) bindingsAtPath(s *broker.Scan) iter.Seq[broker.BindingInfo] {
	vhost, source, queue, exchange := req.param("vhost"), req.param("source"), req.param("queue"), req.param("exchange")
	declared := s.BindingsFrom(vhost, source)
	switch {
	case exchange != broker.Any:
		return s.BindingsTo(vhost, exchange, false)
	case queue != broker.Any:
		declared = s.BindingsTo(vhost, queue, true)
	case !req.pathMatches("source", ""):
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

// propertiesKey identifies a binding among those with the same source and destination. It is RabbitMQ's key, except
// for the hash of the arguments.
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

func bind(req *request, body struct {
	RoutingKey shortString `json:"routing_key"`
	Arguments  table
}) (any, error) {
	queue, toQueue := req.Params["queue"]
	op := &command.Bind{
		Source: req.Params["source"], Destination: cmp.Or(queue, req.Params["exchange"]), ToQueue: toQueue,
		RoutingKey: string(body.RoutingKey), Arguments: field.Table(body.Arguments),
	}
	return req.put(func(b *broker.Broker) (bool, error) {
		_, err := req.execute(b, op)
		if err == nil {
			// The Terraform provider takes the key from here.
			req.Writer.Header().Set("Location", url.PathEscape(op.Destination)+"/"+url.QueryEscape(propertiesKey(op.RoutingKey, op.Arguments)))
		}
		return true, err
	})
}

// unbinding returns the operation that removes the binding at the path.
func (req *request) unbinding() (*command.Bind, error) {
	found, err := req.bindings()
	if err != nil || len(found) == 0 {
		return nil, cmp.Or(err, httpport.ErrNotFound)
	}
	bound := found[0]
	return &command.Bind{
		Source: bound.Source, Destination: bound.Destination, ToQueue: bound.ToQueue, RoutingKey: bound.RoutingKey, Arguments: bound.Arguments, Remove: true,
	}, nil
}

func unbind(req *request) (any, error) {
	op, err := req.unbinding()
	if err != nil {
		return nil, err
	}
	return nil, req.do(func(b *broker.Broker) error {
		_, err := req.execute(b, op)
		return err
	})
}
