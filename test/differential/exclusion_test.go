//go:build differential

package differential

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// exclusion is a case in which the brokers are not compared, and its operation is not sent.
type exclusion struct {
	// name is a difference in docs/compatibility.md, or starts with "race-" for a case in which
	// RabbitMQ's own answer depends on how its processes are scheduled.
	name    string
	applies func(c *client, op operation) bool
}

var exclusions = []exclusion{
	{"drop-head-priority", declares(func(q *queue) bool {
		return q.prioritised() && q.limited() && !q.refuses()
	})},
	{"delivery-limit", declares(func(q *queue) bool {
		return !q.quorum() && q.argument("x-delivery-limit") != nil
	})},
	{"expiry-on-time", func(c *client, op operation) bool {
		if op.properties.Expiration != "0" {
			returning := c.requeuedBy(op)
			return slices.ContainsFunc(returning, func(d delivery) bool { return d.expired && (len(returning) > 1 || d.queue.ready > 0) })
		}
		q := c.defaultExchangeTarget(op)
		return q == nil || q.ready > 0 || c.channels[op.channel].transacted
	}},
	{"expired-and-too-long", declares(func(q *queue) bool {
		ttl, ok := field.Integer(q.argument("x-message-ttl"))
		return ok && ttl == 0 && q.limited() && q.deadLetters()
	})},
	{"expired-and-too-long", func(c *client, op operation) bool {
		q := c.defaultExchangeTarget(op)
		return op.properties.Expiration == "0" && q.limited() && q.deadLetters()
	}},
	{"death-key-order", func(c *client, op operation) bool {
		m, ok := op.method.(*wire.BasicPublish)
		return ok && len(op.keys("CC")) > 0 && c.anyQueue((*queue).deadLetters) && slices.ContainsFunc(op.keys("BCC"), func(key any) bool {
			return key == m.RoutingKey || slices.Contains(op.keys("CC"), key)
		})
	}},
	{"locked-unbind", func(c *client, op operation) bool {
		m, ok := op.method.(*wire.QueueUnbind)
		if !ok {
			return false
		}
		q := c.queueNamed(op.channel, m.Queue)
		return q != nil && q.exclusive && q.probe.connection != op.channel.connection()
	}},
	{"plain-numbers", declares(func(q *queue) bool {
		_, text := q.argument("x-delivery-limit").(string)
		return text
	})},
	{"late-ack", func(c *client, op operation) bool {
		return !op.closes() && slices.ContainsFunc(c.releasedBy(op), func(d delivery) bool {
			namesake := c.queues[d.queue.name]
			return namesake != nil && namesake != d.queue
		})
	}},
	{"one-step", (*client).takesRabbitMQSeveralSteps},
	{"dead-letter-order", func(c *client, op operation) bool {
		dying := slices.DeleteFunc(slices.Clone(c.releasedBy(op)), func(d delivery) bool { return !d.queue.deadLetters() })
		_, requeue, settles := op.settlement()
		_, acks := op.method.(*wire.BasicAck)
		_, commits := op.method.(*wire.TxCommit)
		mayDie := commits || settles && !requeue || len(dying) > 0 && dying[0].queue.quorum()
		if len(dying) < 2 || acks || !mayDie {
			return false
		}
		return c.anyQueue((*queue).prioritised) || !slices.IsSortedFunc(dying, func(a, b delivery) int { return a.place - b.place })
	}},
	{"commit-after-delete", func(c *client, op operation) bool {
		_, commits := op.method.(*wire.TxCommit)
		return commits && c.channels[op.channel].outlivedQueue
	}},
	{"commit-fits-whole", func(c *client, op operation) bool {
		_, commits := op.method.(*wire.TxCommit)
		unsent := c.channels[op.channel].unsent
		return commits && len(unsent) > 1 && c.anyQueue(func(q *queue) bool {
			var arriving []delivery
			for _, publish := range unsent {
				arriving = append(arriving, delivery{queue: q, size: publish.size})
			}
			return q.limited() && q.refuses() && c.consumersOf(q) > 0 && q.overflowsWith(arriving)
		})
	}},
	{"deliver-before-drop", func(c *client, op operation) bool {
		returning := c.requeuedBy(op)
		return slices.ContainsFunc(returning, func(d delivery) bool {
			return d.queue.limited() && !d.queue.refuses() && c.consumersOf(d.queue) > 0 && d.queue.overflowsWith(returning)
		})
	}},
	{"global-prefetch-no-ack", underGlobalPrefetch(func(all []consumer) bool {
		return slices.ContainsFunc(all, func(c consumer) bool { return c.noAck })
	})},
	{"quorum-global-prefetch", underGlobalPrefetch(func(all []consumer) bool {
		return slices.ContainsFunc(all, func(c consumer) bool { return c.queue.quorum() })
	})},
	{"quorum-overflow", declares(func(q *queue) bool { return q.quorum() && q.refuses() })},
	{"quorum-priority", func(c *client, op operation) bool {
		return op.properties.Priority > 4 && c.anyQueue((*queue).quorum)
	}},
	{"quorum-delete", func(c *client, op operation) bool {
		m, ok := op.method.(*wire.QueueDelete)
		return ok && (m.IfEmpty || m.IfUnused) && c.queueNamed(op.channel, m.Queue).quorum()
	}},
	{"quorum-consumers", func(c *client, op operation) bool {
		switch m := op.method.(type) {
		case *wire.BasicConsume:
			return m.Exclusive && c.queueNamed(op.channel, m.Queue).quorum()
		case *wire.QueueDeclare:
			q := &queue{arguments: m.Arguments}
			return q.quorum() && q.argument("x-single-active-consumer") == true
		}
		return false
	}},
	{"quorum-turns", func(c *client, op operation) bool {
		if m, ok := op.method.(*wire.BasicConsume); ok {
			return m.NoAck && c.channels[op.channel].prefetch > 0 && c.queueNamed(op.channel, m.Queue).quorum()
		}
		return !op.closes() && slices.ContainsFunc(c.releasedBy(op), func(d delivery) bool {
			return d.queue.quorum() && c.channels[op.channel].full(d.consumer) && c.hasRoom(d.queue)
		})
	}},
	{"quorum-requeue-order", func(c *client, op operation) bool { return reordersQuorumQueue(c.requeuedBy(op)) }},
	// Which of several queues gets a freed slot in a channel's prefetch window.
	{"race-global-prefetch", underGlobalPrefetch(func(all []consumer) bool {
		return slices.ContainsFunc(all, func(c consumer) bool { return c.queue != all[0].queue })
	})},
	// Whether a closing channel's other consumers briefly get the messages that it requeues to a quorum
	// queue.
	{"race-closing-channel", func(c *client, op operation) bool {
		for tag, other := range c.channels[op.channel].consumers {
			if op.closes() && other.queue.quorum() && slices.ContainsFunc(c.releasedBy(op), func(d delivery) bool {
				return d.queue == other.queue && d.consumer != tag
			}) {
				return true
			}
		}
		return false
	}},
	// In which order the dead letters of several queues arrive.
	{"race-dead-letters", func(c *client, op operation) bool {
		sources := map[*queue]bool{}
		for _, d := range c.releasedBy(op) {
			sources[d.queue] = true
		}
		if _, ok := op.method.(*wire.TxCommit); ok {
			for _, publish := range c.channels[op.channel].unsent {
				sources[c.defaultExchangeTarget(publish)] = true
			}
		}
		return len(sources) > 1 && c.anyQueue((*queue).deadLetters)
	}},
}

// excluded returns the name of the first exclusion that applies, or "".
func (c *client) excluded(op operation) string {
	for _, e := range exclusions {
		if e.applies(c, op) {
			return e.name
		}
	}
	return ""
}

// excludedIfRefused names the exclusion that applies to the consequences of op, should it close
// its channel. The refusal is still compared, and the sequence ends there.
func (c *client) excludedIfRefused(op operation) string {
	if _, ok := op.method.(*wire.TxCommit); ok && len(c.channels[op.channel].unsent) > 0 {
		return "whole-transaction"
	}
	return c.excluded(operation{channel: op.channel, method: &wire.ChannelClose{}})
}

func TestExclusionsAreDocumented(t *testing.T) {
	names := []string{"header-order", "quorum-consumer-count", "quorum-dead-letter-count", "whole-transaction", "race-delivery-tags"}
	names = append(names, "policy-tie", "policy-overflow", "checked-arguments")
	for _, e := range exclusions {
		names = append(names, e.name)
	}
	for _, name := range names {
		path := "docs/compatibility.md"
		if strings.HasPrefix(name, "race-") {
			path = "docs/contributing/compatibility-testing.md"
		}
		page, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("%s does not explain %s", path, name)
		}
	}
}

func declares(matches func(*queue) bool) func(*client, operation) bool {
	return func(_ *client, op operation) bool {
		m, ok := op.method.(*wire.QueueDeclare)
		return ok && matches(&queue{arguments: m.Arguments})
	}
}

// underGlobalPrefetch applies to an operation that would leave matching consumers under a channel-wide limit.
func underGlobalPrefetch(matches func([]consumer) bool) func(*client, operation) bool {
	return func(c *client, op operation) bool {
		ch := &c.channels[op.channel]
		var all []consumer
		for _, running := range ch.consumers {
			all = append(all, running)
		}
		switch m := op.method.(type) {
		case *wire.BasicQos:
			return m.Global && m.PrefetchCount > 0 && matches(all)
		case *wire.BasicConsume:
			return ch.globalPrefetch > 0 && matches(append(all, consumer{queue: c.queueNamed(op.channel, m.Queue), noAck: m.NoAck}))
		}
		return false
	}
}

// takesRabbitMQSeveralSteps reports whether RabbitMQ would split op's work on a queue, by consumer
// or by method of a transaction, where what the queue does between the parts can be seen.
func (c *client) takesRabbitMQSeveralSteps(op operation) bool {
	if op.closes() {
		return false
	}
	_, commits := op.method.(*wire.TxCommit)
	parts := map[*queue]map[string]bool{}
	add := func(q *queue, part string) {
		if parts[q] == nil {
			parts[q] = map[string]bool{}
		}
		parts[q][part] = true
	}
	for _, d := range c.releasedBy(op) {
		add(d.queue, fmt.Sprint(d.consumer, " ", d.settledBy))
	}
	for i, publish := range c.channels[op.channel].unsent {
		if q := c.defaultExchangeTarget(publish); commits && q.prioritised() {
			add(q, fmt.Sprint("publish ", i))
		} else if commits {
			add(q, "publishes")
		}
	}
	for q := range parts {
		if q != nil && len(parts[q]) > 1 && (c.consumersOf(q) > 0 || q.deadLetters() || q.limited()) {
			return true
		}
	}
	return false
}

// blankConsumerCount applies the difference quorum-consumer-count: RabbitMQ counts any channel with an
// unacked message of a quorum queue, also after a get or a cancel.
func (c *client) blankConsumerCount(ok *wire.QueueDeclareOk) {
	q := c.queues[ok.Queue]
	for id := range channelID(channelCount) {
		ch := &c.channels[id]
		for _, d := range ch.unsettled() {
			if _, running := ch.consumers[d.consumer]; d.queue == q && q.quorum() && !running {
				ok.Consumers = 0
			}
		}
	}
}

func (c *client) consumersOf(q *queue) (n int) {
	for id := range channelID(channelCount) {
		for _, running := range c.channels[id].consumers {
			if running.queue == q {
				n++
			}
		}
	}
	return n
}

// hasRoom reports whether any of a queue's consumers is below its own prefetch.
func (c *client) hasRoom(q *queue) bool {
	for id := range channelID(channelCount) {
		for tag, running := range c.channels[id].consumers {
			if running.queue == q && !c.channels[id].full(tag) {
				return true
			}
		}
	}
	return false
}

// overflowsWith reports whether the queue may exceed its limit once the returning deliveries that belong
// to it are requeued.
func (q *queue) overflowsWith(returning []delivery) bool {
	messages, bytes := int64(q.ready), int64(0)
	for _, d := range returning {
		if d.queue == q {
			messages, bytes = messages+1, bytes+int64(d.size)
		}
	}
	if limit, ok := field.Integer(q.argument("x-max-length")); ok {
		return messages > limit
	}
	// The size of what is Ready is not known.
	limit, _ := field.Integer(q.argument("x-max-length-bytes"))
	return q.ready > 0 || bytes > limit
}

func (q *queue) prioritised() bool { return q.argument("x-max-priority") != nil }

func (q *queue) deadLetters() bool { return q.argument("x-dead-letter-exchange") != nil }

func (q *queue) limited() bool {
	return q.argument("x-max-length") != nil || q.argument("x-max-length-bytes") != nil
}

func (q *queue) refuses() bool {
	return q.argument("x-overflow") == "reject-publish" || q.argument("x-overflow") == "reject-publish-dlx"
}

func (c *client) anyQueue(matches func(*queue) bool) bool {
	for _, q := range c.queues {
		if matches(q) {
			return true
		}
	}
	return false
}

// defaultExchangeTarget returns the queue that a publish names through the default exchange.
func (c *client) defaultExchangeTarget(op operation) *queue {
	if m, ok := op.method.(*wire.BasicPublish); ok && m.Exchange == "" {
		return c.queues[m.RoutingKey]
	}
	return nil
}

// releasedBy returns the deliveries that op settles or requeues.
func (c *client) releasedBy(op operation) []delivery {
	ch := &c.channels[op.channel]
	switch op.method.(type) {
	case *wire.ChannelClose, *wire.ConnectionClose:
		return ch.unsettled()
	case *wire.BasicRecover:
		return ch.unacked
	case *wire.TxCommit:
		return ch.uncommitted
	case *wire.BasicAck, *wire.BasicNack, *wire.BasicReject:
		covered, _ := ch.covered(op)
		return covered
	}
	return nil
}

// requeuedBy returns the deliveries that op requeues.
func (c *client) requeuedBy(op operation) []delivery {
	if _, requeue, settles := op.settlement(); settles && !requeue {
		return nil
	}
	if _, commits := op.method.(*wire.TxCommit); commits {
		return slices.DeleteFunc(slices.Clone(c.releasedBy(op)), func(d delivery) bool { return !d.requeue })
	}
	return c.releasedBy(op)
}

// reordersQuorumQueue reports whether the order of requeuing, which RabbitMQ's quorum queues keep, could
// differ from the original order. That order is undefined for the messages of several consumers.
func reordersQuorumQueue(returning []delivery) bool {
	last := map[*queue]delivery{}
	for _, d := range returning {
		if !d.queue.quorum() {
			continue
		}
		before, ok := last[d.queue]
		if ok && (before.consumer != d.consumer || d.consumer == "" || before.place > d.place) {
			return true
		}
		if slices.ContainsFunc(d.queue.returned, func(place int) bool { return place > d.place }) {
			return true
		}
		last[d.queue] = d
	}
	return false
}
