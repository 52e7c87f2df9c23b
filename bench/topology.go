package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
)

// A Topology is the queues and exchange of one run. Their random names keep the run away from anything
// else on the broker.
type Topology struct {
	prefix   string
	exchange string // the default exchange, unless the workload fans out
	external bool   // the exchange is the workload's topicExchange, which the run neither declares nor deletes
	Queues   []string
	variant  Variant
	// publishes are the encoded basic.publish frames, used round-robin.
	publishes [][]byte
	declared  int // how many queues may exist on the broker; -1 if the exchange cannot exist either
}

// Messages to a topic exchange have many routing keys, so that a routing cache cannot hide the cost of
// matching. everyTopicKey matches them all.
const everyTopicKey = "*.*.reading"

func topicKeys() []string {
	keys := make([]string, 1<<16)
	for i := range keys {
		keys[i] = fmt.Sprintf("site%d.device%d.reading", i%100, i)
	}
	return keys
}

// NewTopology chooses the names for a workload.
func NewTopology(w *Workload) *Topology {
	t := &Topology{prefix: "spoor-bench-" + strings.ToLower(rand.Text()[:10]), variant: w.variant, declared: -1}
	for i := range w.Queues {
		t.Queues = append(t.Queues, t.prefix+"-"+strconv.Itoa(i))
	}
	keys := t.Queues
	switch {
	case w.topicExchange != "":
		t.exchange, t.external, keys = w.topicExchange, true, topicKeys()
	case w.FanOut || w.variant.Schedule.Hold == Delay:
		t.exchange, keys = t.prefix, []string{""}
	case w.variant.Schedule.Hold == TTL:
		keys = []string{t.prefix} // the queue in which the messages expire
	}
	for _, key := range keys {
		t.publishes = append(t.publishes, wire.AppendMethod(nil, client.Channel, &wire.BasicPublish{Exchange: t.exchange, RoutingKey: key}))
	}
	return t
}

// Declare creates the exchange, the queues and their bindings.
func (t *Topology) Declare(ctx context.Context, target Target, queueType string) error {
	return target.protocol().declare(ctx, t, queueType)
}

// Remove deletes what Declare created, even after ctx has ended. It returns how many messages each queue
// still contained.
func (t *Topology) Remove(ctx context.Context, target Target) (left []int, err error) {
	if t.declared < 0 {
		return nil, nil
	}
	if left, err = target.protocol().remove(context.WithoutCancel(ctx), t); err != nil {
		err = fmt.Errorf("removing %s*, which is left to delete by hand: %w", t.prefix, err)
	}
	return left, err
}

// Abandon makes Remove do nothing, for a broker whose data is about to be deleted.
func (t *Topology) Abandon() { t.declared = -1 }
