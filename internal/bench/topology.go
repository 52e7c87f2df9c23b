package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// topology is a run's own queues and exchange. Their random names keep the run away
// from anything else on the broker.
type topology struct {
	prefix   string
	exchange string // the default exchange, unless the workload fans out
	borrowed bool   // the exchange is a topic exchange that is not the run's own
	queues   []string
	// publishes are the basic.publish frames that messages take in turn.
	publishes [][]byte
	declared  int // how many queues may exist; -1 while not even the exchange may
}

func newTopology(w *Workload) *topology {
	t := &topology{prefix: "spoor-bench-" + strings.ToLower(rand.Text()[:10]), declared: -1}
	for i := range w.Queues {
		t.queues = append(t.queues, t.prefix+"-"+strconv.Itoa(i))
	}
	keys := t.queues
	switch {
	case w.topics != "":
		t.exchange, t.borrowed, keys = w.topics, true, topicKeys()
	case w.FanOut:
		t.exchange, keys = t.prefix, []string{""}
	}
	for _, key := range keys {
		t.publishes = append(t.publishes, wire.AppendMethod(nil, channelID, &wire.BasicPublish{Exchange: t.exchange, RoutingKey: key}))
	}
	return t
}

func (t *topology) declare(ctx context.Context, target Target, queueType string) error {
	c, err := dial(ctx, target)
	if err != nil {
		return err
	}
	defer c.close()

	t.declared = 0
	if t.exchange != "" && !t.borrowed {
		if _, err := call[*wire.ExchangeDeclareOk](c, &wire.ExchangeDeclare{Exchange: t.exchange, Type: "fanout", Durable: true}); err != nil {
			return err
		}
	}
	for _, queue := range t.queues {
		t.declared++
		if _, err := call[*wire.QueueDeclareOk](c, &wire.QueueDeclare{Queue: queue, Durable: true, Arguments: queueArguments(queueType)}); err != nil {
			return err
		}
		if t.exchange != "" {
			if _, err := call[*wire.QueueBindOk](c, &wire.QueueBind{Queue: queue, Exchange: t.exchange, RoutingKey: everyTopicKey}); err != nil {
				return err
			}
		}
	}
	return nil
}

func queueArguments(queueType string) field.Table {
	if queueType == "" {
		return nil
	}
	return field.Table{{Name: "x-queue-type", Value: queueType}}
}

// remove deletes what declare made, even after ctx has ended, and notes in logs what
// each queue still held.
func (t *topology) remove(ctx context.Context, target Target, logs []queueLog) (err error) {
	if t.declared < 0 {
		return nil
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("removing %s*, which is left to delete by hand: %w", t.prefix, err)
		}
	}()
	c, err := dial(context.WithoutCancel(ctx), target)
	if err != nil {
		return err
	}
	defer c.close()

	for i, queue := range t.queues[:t.declared] {
		deleted, err := call[*wire.QueueDeleteOk](c, &wire.QueueDelete{Queue: queue})
		if err != nil {
			return err
		}
		logs[i].left = int(deleted.Messages)
	}
	if t.exchange != "" && !t.borrowed {
		_, err = call[*wire.ExchangeDeleteOk](c, &wire.ExchangeDelete{Exchange: t.exchange})
	}
	return err
}

// abandon spares remove its work, for a broker whose data is about to be deleted.
func (t *topology) abandon() { t.declared = -1 }
