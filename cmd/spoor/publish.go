package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"
)

// messageSizeCeiling is the largest body that RabbitMQ can be configured to accept.
const messageSizeCeiling = 512 << 20

// publishFlags are the flags of publish.
type publishFlags struct {
	clientFlags
	exchange, key string
	message       amqp.Publishing
	headers       []string
	ttl           time.Duration
	transient     bool
}

func publishCommand(g *globals) *cobra.Command {
	var p publishFlags
	cmd := &cobra.Command{
		Use:   "publish (--queue NAME | --exchange NAME) [BODY]",
		Short: "Publish one message, and wait for its confirm",
		Long: `Publish one persistent message as an AMQP client, and wait for its confirm. The
body is the argument, or else all of standard input. The command fails if the broker
nacks the message or cannot route it to a queue.`,
		Example: `  spoor publish --queue jobs --declare --message-id order-7 'resize photo 7'
  spoor publish --exchange amq.topic --routing-key order.paid < order.json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := p.resolve(cmd); err != nil {
				return err
			}
			if p.message.Body, err = readBody(cmd, args); err != nil {
				return err
			}
			ctx, stop := interruptible(cmd)
			defer stop()
			// After the confirm, nothing that happens to the connection undoes the publish.
			confirmed := false
			err = p.connect(ctx, cmd, func(ch *clientChannel) error {
				err := p.send(ctx, ch)
				confirmed = err == nil
				return err
			})
			if !confirmed {
				return err
			}
			size := len(p.message.Body)
			return g.report(cmd, map[string]any{"confirmed": true, "exchange": p.exchange, "routing_key": p.key, "size": size},
				"Published %s to %s, and the broker confirmed it.", plural(uint64(size), "byte"), p.target())
		},
	}
	p.add(cmd, "publish to the queue with this `name`")
	flags := cmd.Flags()
	flags.StringVar(&p.exchange, "exchange", "", "publish to the exchange with this `name`")
	flags.StringVar(&p.key, "routing-key", "", "the routing `key`")
	flags.StringVar(&p.message.MessageId, "message-id", "", "the message's `id`")
	flags.StringVar(&p.message.CorrelationId, "correlation-id", "", "the message's correlation `id`")
	flags.StringVar(&p.message.ContentType, "content-type", "", "the body's MIME `type`")
	flags.StringArrayVar(&p.headers, "header", nil, "a text header, as `name=value`; may be repeated")
	flags.Uint8Var(&p.message.Priority, "priority", 0, "the message's priority")
	flags.DurationVar(&p.ttl, "ttl", 0, "the message's time to live")
	flags.BoolVar(&p.transient, "transient", false, "publish a transient message, which a restart may drop")
	return cmd
}

// resolve checks the flags, and fills in all of the message except its body.
func (p *publishFlags) resolve(cmd *cobra.Command) error {
	switch routed := p.exchange != "" || p.key != ""; {
	case routed == (p.queue != ""):
		return usagef("say where to publish: either --queue, or --exchange and --routing-key")
	case routed && p.declare:
		return usagef("--declare declares the queue that --queue names")
	case p.ttl < 0:
		return usagef("--ttl cannot be negative")
	}
	m := &p.message
	p.key, m.DeliveryMode, m.Headers = cmp.Or(p.queue, p.key), ifElse(p.transient, amqp.Transient, amqp.Persistent), amqp.Table{}
	if cmd.Flags().Changed("ttl") {
		m.Expiration = strconv.FormatInt(p.ttl.Milliseconds(), 10)
	}
	for _, header := range p.headers {
		name, value, ok := strings.Cut(header, "=")
		if !ok || name == "" || len(name) > maxShortString {
			return usagef("--header %q is not name=value, with a name of 1 to %d bytes", header, maxShortString)
		}
		m.Headers[name] = value
	}
	return errors.Join(
		checkShort("--exchange", p.exchange), checkShort("the routing key", p.key), checkShort("--message-id", m.MessageId),
		checkShort("--correlation-id", m.CorrelationId), checkShort("--content-type", m.ContentType),
	)
}

func readBody(cmd *cobra.Command, args []string) ([]byte, error) {
	if len(args) == 1 {
		return []byte(args[0]), nil
	}
	if isTerminal(cmd.InOrStdin()) {
		cmd.PrintErrln("Type the body, and end it with Ctrl-D.")
	}
	body, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), messageSizeCeiling+1))
	if len(body) > messageSizeCeiling {
		return nil, errors.New("the body is longer than 512 MiB, which no broker takes")
	}
	return body, err
}

func (p *publishFlags) target() string {
	if p.exchange == "" {
		return "queue " + quote(p.key)
	}
	return fmt.Sprintf("exchange %s with key %s", quote(p.exchange), quote(p.key))
}

func (p *publishFlags) send(ctx context.Context, ch *clientChannel) error {
	if err := ch.Confirm(false); err != nil {
		return err
	}
	returns := ch.NotifyReturn(make(chan amqp.Return, 1))
	confirms := ch.NotifyPublish(make(chan amqp.Confirmation, 1))
	if err := ch.PublishWithContext(ctx, p.exchange, p.key, true, false, p.message); err != nil && !ch.IsClosed() {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case confirm, open := <-confirms:
		// A return comes before its confirm.
		switch returned := len(returns) > 0; {
		case !open:
			return fmt.Errorf("the message was not confirmed: %w", ch.closeError())
		case returned && p.exchange == "":
			return fmt.Errorf("the message is unroutable, as there is no %s; create it with --declare", p.target())
		case returned:
			return fmt.Errorf("the message is unroutable, as no queue is bound to %s; bind one first", p.target())
		case !confirm.Ack:
			return errors.New("the broker refused the message, as it does when a queue is full; try again later")
		}
		return nil
	}
}
