package bench

import (
	"context"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/internal/record/field"
)

// deduplicationWindow outlasts any run, so that no key is forgotten.
const deduplicationWindow = 2 * maxDuration

type amqpProtocol struct{ Target }

func (p amqpProtocol) dial(ctx context.Context, setup ...wire.Method) (*client.Conn, error) {
	return client.Dial(ctx, p.URL, p.patience(), setup...)
}

func (p amqpProtocol) declare(ctx context.Context, t *Topology, queueType string) error {
	c, err := p.dial(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	t.declared = 0
	switch {
	case t.variant.Schedule.Hold == Delay:
		err = c.Do(&wire.ExchangeDeclare{
			Exchange: t.exchange, Type: "x-delayed-message", Durable: true, Arguments: field.Table{{Name: "x-delayed-type", Value: "fanout"}},
		})
	case t.variant.Schedule.Hold == TTL:
		holding := t.queueDeclare(t.prefix, queueType)
		holding.Arguments = holding.Arguments.With("x-dead-letter-exchange", "").With("x-dead-letter-routing-key", t.Queues[0])
		err = c.Do(holding)
	case t.exchange != "" && !t.external:
		err = c.Do(&wire.ExchangeDeclare{Exchange: t.exchange, Type: "fanout", Durable: true})
	}
	for ; err == nil && t.declared < len(t.Queues); t.declared++ {
		queue := t.Queues[t.declared]
		err = c.Do(t.queueDeclare(queue, queueType))
		if err == nil && t.exchange != "" {
			err = c.Do(&wire.QueueBind{Queue: queue, Exchange: t.exchange, RoutingKey: everyTopicKey})
		}
	}
	return err
}

func (t *Topology) queueDeclare(queue, queueType string) *wire.QueueDeclare {
	arguments := client.QueueArguments(queueType)
	if t.variant.Deduplicate {
		arguments = arguments.With("x-deduplication-window", int32(deduplicationWindow/time.Millisecond))
	}
	return &wire.QueueDeclare{Queue: queue, Durable: true, Arguments: arguments}
}

func (p amqpProtocol) remove(ctx context.Context, t *Topology) (left []int, err error) {
	c, err := p.dial(ctx)
	if err != nil {
		return left, err
	}
	defer c.Close()

	for _, queue := range t.Queues[:t.declared] {
		deleted, err := client.Call[*wire.QueueDeleteOk](c, &wire.QueueDelete{Queue: queue})
		if err != nil {
			return left, err
		}
		left = append(left, int(deleted.Messages))
	}
	if t.variant.Schedule.Hold == TTL {
		err = c.Do(&wire.QueueDelete{Queue: t.prefix})
	} else if t.exchange != "" && !t.external {
		err = c.Do(&wire.ExchangeDelete{Exchange: t.exchange})
	}
	return left, err
}
