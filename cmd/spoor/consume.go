package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"
)

const (
	consumerTag     = "spoor-consume"
	consumePrefetch = 100
)

// consumeFlags are the flags of consume.
type consumeFlags struct {
	clientFlags
	count     uint64
	timeout   time.Duration
	noNewline bool
}

func consumeCommand(g *globals) *cobra.Command {
	var c consumeFlags
	cmd := &cobra.Command{
		Use:   "consume --queue NAME",
		Short: "Consume messages from a queue, and print them",
		Long: `Consume messages from a queue as an AMQP client, and print each body followed by a
line break. A message is acked only after it has been written out. To look at a
queue without consuming from it, use spoor state --messages.`,
		Example: `  spoor consume --queue jobs --count 1
  spoor consume --queue jobs --timeout 2s --json > jobs.jsonl`,
		Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case c.queue == "":
				return usagef("name the queue with --queue")
			case c.count == 0 && cmd.Flags().Changed("count"):
				return usagef("--count must be at least 1")
			case c.timeout < 0:
				return usagef("--timeout cannot be negative")
			}
			ctx, stop := interruptible(cmd)
			defer stop()
			write := c.writer(cmd.OutOrStdout(), g.json)
			return c.connect(ctx, cmd, func(ch *clientChannel) error { return c.receive(ctx, ch, write) })
		},
	}
	c.add(cmd, "consume from the queue with this `name`")
	flags := cmd.Flags()
	flags.Uint64Var(&c.count, "count", 0, "stop after this `number` of messages, and prefetch none beyond them")
	flags.DurationVar(&c.timeout, "timeout", 0, "stop when no message has arrived for this long; the exit status is 1 if --count is not reached")
	flags.BoolVar(&c.noNewline, "no-newline", false, "print no line break after a body")
	return cmd
}

func (c *consumeFlags) receive(ctx context.Context, ch *clientChannel, write func(*amqp.Delivery) error) (err error) {
	prefetch, err := c.prefetch(ch)
	if err == nil {
		err = ch.Qos(int(prefetch), 0, false)
	}
	if err != nil {
		return err
	}
	deliveries, err := ch.Consume(c.queue, consumerTag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	// Each ack lets one more message in, and one beyond the count would be requeued as redelivered. So the last messages are
	// acked only after the consumer is cancelled.
	var lastUnacked uint64
	defer func() {
		if lastUnacked > 0 && (ch.Cancel(consumerTag, false) != nil || ch.Ack(lastUnacked, true) != nil) {
			err = errAckLost
		}
	}()
	for taken := uint64(0); c.count == 0 || taken < c.count; taken++ {
		d, err := c.next(ctx, ch, deliveries)
		switch {
		case err != nil:
			return err
		case d == nil && c.count > 0:
			return fmt.Errorf("only %d of %d messages arrived", taken, c.count)
		case d == nil:
			return nil
		}
		if err := write(d); err != nil {
			return fmt.Errorf("%w; the message stays in the queue", err)
		}
		if c.count > 0 && taken+prefetch >= c.count {
			lastUnacked = d.DeliveryTag
		} else if d.Ack(false) != nil {
			return errAckLost
		}
	}
	return nil
}

var errAckLost = errors.New("the connection was lost before the last messages were acked, so they will be delivered again")

// prefetch returns the prefetch count. With a count, that many messages stay unacked until the last has arrived, so it is 1 unless
// they are all waiting for this consumer.
func (c *consumeFlags) prefetch(ch *clientChannel) (uint64, error) {
	if c.count == 0 {
		return consumePrefetch, nil
	}
	prefetch := min(consumePrefetch, c.count/10)
	if prefetch <= 1 {
		return 1, nil
	}
	q, err := ch.QueueDeclarePassive(c.queue, true, false, false, false, nil)
	if err != nil || uint64(q.Messages) < c.count || q.Consumers > 0 {
		return 1, err
	}
	return prefetch, nil
}

// next returns the next delivery, or nil when it is time to stop.
func (c *consumeFlags) next(ctx context.Context, ch *clientChannel, deliveries <-chan amqp.Delivery) (*amqp.Delivery, error) {
	var idle <-chan time.Time
	if c.timeout > 0 {
		idle = time.After(c.timeout)
	}
	select {
	case <-ctx.Done():
		return nil, nil
	case <-idle:
		return nil, nil
	case d, open := <-deliveries:
		switch {
		case open:
			return &d, nil
		case ch.IsClosed():
			return nil, ch.closeError()
		}
		return nil, errors.New("the broker cancelled the consumer, as it does when the queue is deleted")
	}
}

// writer returns a function that prints a message, unbuffered. A file or a pipe gets the body's exact bytes, and a terminal gets
// escaped text.
func (c *consumeFlags) writer(out io.Writer, asJSON bool) func(*amqp.Delivery) error {
	lines, terminal := newJSONLines(out), isTerminal(out)
	return func(d *amqp.Delivery) error {
		if asJSON {
			return lines.write(consumedFrom(d))
		}
		body := string(d.Body)
		if terminal {
			body = printableLines(body)
		}
		if !c.noNewline {
			body += "\n"
		}
		_, err := io.WriteString(out, body)
		return err
	}
}

// consumed is a message as consume --json prints it.
type consumed struct {
	Exchange        string `json:"exchange"`
	RoutingKey      string `json:"routing_key"`
	Redelivered     bool   `json:"redelivered"`
	Persistent      bool   `json:"persistent"`
	MessageID       string `json:"message_id,omitempty"`
	CorrelationID   string `json:"correlation_id,omitempty"`
	ContentType     string `json:"content_type,omitempty"`
	ContentEncoding string `json:"content_encoding,omitempty"`
	Priority        uint8  `json:"priority,omitempty"`
	ReplyTo         string `json:"reply_to,omitempty"`
	Expiration      string `json:"expiration,omitempty"`
	Timestamp       int64  `json:"timestamp,omitempty"`
	Type            string `json:"type,omitempty"`
	UserID          string `json:"user_id,omitempty"`
	AppID           string `json:"app_id,omitempty"`
	Headers         any    `json:"headers,omitempty"`
	// A body that is not UTF-8 is in BodyBase64 instead.
	Body       *string `json:"body,omitempty"`
	BodyBase64 []byte  `json:"body_base64,omitempty"`
}

func consumedFrom(d *amqp.Delivery) *consumed {
	c := &consumed{
		Exchange: d.Exchange, RoutingKey: d.RoutingKey, Redelivered: d.Redelivered, Persistent: d.DeliveryMode == amqp.Persistent,
		MessageID: d.MessageId, CorrelationID: d.CorrelationId, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		Priority: d.Priority, ReplyTo: d.ReplyTo, Expiration: d.Expiration, Type: d.Type, UserID: d.UserId, AppID: d.AppId,
	}
	if !d.Timestamp.IsZero() {
		c.Timestamp = d.Timestamp.Unix()
	}
	if len(d.Headers) > 0 {
		c.Headers = encodable(d.Headers)
	}
	if utf8.Valid(d.Body) {
		c.Body = new(string(d.Body))
	} else {
		c.BodyBase64 = d.Body
	}
	return c
}

// encodable replaces, in place, the header values that JSON cannot represent. One such header would otherwise keep its message in
// the queue for good.
func encodable(v any) any {
	switch v := v.(type) {
	case amqp.Table:
		for name := range v {
			v[name] = encodable(v[name])
		}
	case []any:
		for i := range v {
			v[i] = encodable(v[i])
		}
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case float32:
		if name, ok := encodable(float64(v)).(string); ok {
			return name
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
	}
	return v
}
