package link

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A batch ends at whichever of these it reaches first.
const (
	batchMessages = 100
	batchBytes    = 8 << 20
)

const (
	// sourceTimeout is how long the source gets to deliver a message that it has counted, or to deal with an ack.
	sourceTimeout = 10 * time.Second
	settlePoll    = 2 * time.Millisecond
)

// A transfer is one pass over one queue.
type transfer struct {
	*Result
	from, to *amqp.Channel
	// consumes means that the queue refuses basic.get, and largest is the largest body so far.
	consumes bool
	largest  int
	exchange string
	closed   chan *amqp.Error
	returned chan amqp.Return
}

// transfer moves as many messages as r says are left, into the target's queue of the same name.
func (m *Mover) transfer(ctx context.Context, r *Result) (err error) {
	t := &transfer{Result: r, consumes: m.refusesGet[r.Queue]}
	if t.to, err = m.Target.Channel(); err == nil {
		defer t.to.Close()
		err = t.prepare()
	}
	if err != nil {
		return fmt.Errorf("at the target: %w", err)
	}
	// If this fails, the exchange goes when the target restarts.
	defer removeExchange(m.Target, t.exchange)
	if !m.distinct && hasExchange(m.Source, t.exchange) {
		return errors.New("the source and the target are the same virtual host of the same broker")
	}
	m.distinct = true
	if err = t.run(ctx, m.Source, m.Progress); !t.consumes && errors.Is(err, errGetRefused) {
		t.consumes, m.refusesGet[r.Queue] = true, true
		err = t.run(ctx, m.Source, m.Progress)
	}
	return err
}

func (t *transfer) run(ctx context.Context, source *amqp.Connection, progress func(Result)) (err error) {
	if t.from, err = source.Channel(); err != nil {
		return fmt.Errorf("at the source: %w", err)
	}
	// Closing gives back what was taken and not acked.
	defer t.from.Close()
	for goal := t.Moved + t.Left; t.Left > 0 && t.Moved < goal; progress(*t.Result) {
		if err := ctx.Err(); err != nil {
			return err
		}
		batch, err := t.take(min(batchMessages, goal-t.Moved, t.Left))
		if err != nil {
			return fmt.Errorf("at the source: %w", err)
		}
		// What was counted may have expired.
		if len(batch) == 0 {
			return nil
		}
		if err := t.move(batch); err != nil {
			return err
		}
	}
	return nil
}

// prepare makes a fanout exchange that leads to the queue alone. Through it a
// message keeps its routing key, and a CC header sends it nowhere else. A full
// queue of Spoor's refuses it, and does not drop an older one.
func (t *transfer) prepare() error {
	t.exchange = "spoor.move." + rand.Text()[:10]
	t.closed, t.returned = t.to.NotifyClose(make(chan *amqp.Error, 1)), t.to.NotifyReturn(make(chan amqp.Return, batchMessages))
	err := t.to.Confirm(false)
	if err == nil {
		err = t.to.ExchangeDeclare(t.exchange, amqp.ExchangeFanout, false, true, false, false, amqp.Table{"x-spoor-no-drop": true})
	}
	if err == nil {
		err = t.to.QueueBind(t.Queue, "", t.exchange, false, nil)
	}
	return err
}

func removeExchange(target *amqp.Connection, name string) {
	if ch, err := target.Channel(); err == nil {
		_ = ch.ExchangeDelete(name, false, false)
		_ = ch.Close()
	}
}

func hasExchange(connection *amqp.Connection, name string) bool {
	ch, err := connection.Channel()
	if err != nil {
		return false
	}
	defer ch.Close()
	return ch.ExchangeDeclarePassive(name, amqp.ExchangeFanout, false, true, false, false, nil) == nil
}

func (t *transfer) move(batch []amqp.Delivery) error {
	confirms, sendErr := t.send(batch)
	var confirmed []uint64
	// unbroken counts those before the first refusal.
	var unbroken int
	for i, confirm := range confirms {
		if confirm.Wait() {
			if confirmed = append(confirmed, batch[i].DeliveryTag); unbroken == i {
				unbroken++
			}
		}
	}
	// A message that reached no queue is confirmed too, after its return.
	if len(t.returned) > 0 {
		return errors.New("the target's queue was deleted or unbound during the move")
	}
	// The acks go before the error: what the target has must not come a second time.
	ackErr := t.settle(confirmed, unbroken, len(batch)-len(confirmed))
	if len(confirmed) < len(batch) {
		return errors.Join(t.whyRefused(sendErr), ackErr)
	}
	return ackErr
}

func (t *transfer) send(batch []amqp.Delivery) (confirms []*amqp.DeferredConfirmation, _ error) {
	for i := range batch {
		d := &batch[i]
		confirm, err := t.to.PublishWithDeferredConfirm(t.exchange, d.RoutingKey, true, false, amqp.Publishing{
			Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
			Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId,
			Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
		})
		if err != nil {
			return confirms, fmt.Errorf("at the target: %w", err)
		}
		confirms = append(confirms, confirm)
	}
	return confirms, nil
}

// settle acks, and returns once the source has dealt with that. One ack covers the unbroken run.
//
// RabbitMQ holds back a quorum queue's acks while many are under way, and forgets them if the channel
// closes, so that their messages would be moved twice. Until then, each basic.get counts as a consumer.
func (t *transfer) settle(tags []uint64, unbroken, unconfirmed int) (err error) {
	for i := max(unbroken-1, 0); i < len(tags); i++ {
		err = cmp.Or(err, t.from.Ack(tags[i], i < unbroken))
	}
	t.Moved += len(tags)
	for deadline := time.Now().Add(sourceTimeout); err == nil; time.Sleep(settlePoll) {
		var q amqp.Queue
		if q, err = t.from.QueueDeclarePassive(t.Queue, false, false, false, false, nil); err != nil {
			break
		}
		if t.Left = q.Messages + unconfirmed; q.Consumers <= unconfirmed {
			return nil
		}
		if time.Now().After(deadline) {
			err = errors.New("the source is slow to take acks, or the queue has got a consumer")
		}
	}
	return fmt.Errorf("the last %d messages are at the target and may still be at the source too: %w", len(tags), err)
}

func (t *transfer) whyRefused(sendErr error) error {
	if !t.to.IsClosed() {
		return cmp.Or(sendErr, errors.New("the target refused messages, as a full queue does; they stay at the source"))
	}
	reason := <-t.closed
	switch {
	case reason == nil:
		return errors.New("the target closed the channel")
	case strings.Contains(reason.Reason, "user_id"):
		return fmt.Errorf("at the target: %w; to keep user-id, move as a user with the tag impersonator", reason)
	}
	return fmt.Errorf("at the target: %w", reason)
}
