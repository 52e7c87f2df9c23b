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

// A batch ends at whichever limit it reaches first.
const (
	batchMessages = 100
	batchBytes    = 8 << 20
)

const (
	// sourceTimeout is how long the source gets to deliver a message that it has counted, or to deal with an ack.
	sourceTimeout = 10 * time.Second
	ackPoll       = 2 * time.Millisecond
)

// A transfer is one pass over one queue.
type transfer struct {
	*Result
	from, to *amqp.Channel
	// The queue is known to refuse basic.get, or to survive a cancelled consumer. largest is the largest body so far.
	refusesGet, survivesCancel bool
	largest                    int
	exchange                   string
	closed                     chan *amqp.Error
	returned                   chan amqp.Return
}

// transfer moves as many messages as r says are left, into the target's queue of the same name.
func (m *Mover) transfer(ctx context.Context, r *Result) (err error) {
	t := &transfer{Result: r, refusesGet: m.refusesGet[r.Queue]}
	t.survivesCancel = r.Left > batchMessages && m.API != nil && m.API.survivesCancel(ctx, r.Queue)
	if t.to, err = m.Target.Channel(); err == nil {
		defer t.to.Close()
		err = t.declareExchange()
	}
	if err != nil {
		return fmt.Errorf("at the target: %w", err)
	}
	// If the removal fails, the exchange is transient and disappears when the target restarts.
	defer removeExchange(m.Target, t.exchange)
	if !m.distinct && hasExchange(m.Source, t.exchange) {
		return errors.New("the source and the target are the same virtual host of the same broker")
	}
	m.distinct = true
	if err = t.run(ctx, m.Source, m.Progress); !t.refusesGet && errors.Is(err, errGetRefused) {
		t.refusesGet, m.refusesGet[r.Queue] = true, true
		err = t.run(ctx, m.Source, m.Progress)
	}
	return err
}

func (t *transfer) run(ctx context.Context, source *amqp.Connection, progress func(Result)) (err error) {
	if t.from, err = source.Channel(); err != nil {
		return fmt.Errorf("at the source: %w", err)
	}
	// Closing requeues any fetched messages that were not acked.
	defer t.from.Close()
	for end := t.Moved + t.Left; t.Left > 0 && t.Moved < end; progress(*t.Result) {
		if err := ctx.Err(); err != nil {
			return err
		}
		batch, err := t.fetch(min(batchMessages, end-t.Moved, t.Left))
		if err != nil {
			return fmt.Errorf("at the source: %w", err)
		}
		// The counted messages may have expired.
		if len(batch) == 0 {
			return nil
		}
		if err := t.moveBatch(batch); err != nil {
			return err
		}
	}
	return nil
}

// declareExchange binds the target queue alone to a new fanout exchange. Publishing through it keeps a
// message's routing key, and stops a CC header from routing it elsewhere. With x-spoor-no-drop, a full
// Spoor queue nacks the message instead of dropping an older one.
func (t *transfer) declareExchange() error {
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

func (t *transfer) moveBatch(batch []amqp.Delivery) error {
	confirms, sendErr := t.send(batch)
	var confirmed []uint64
	// prefix counts the messages confirmed before the first nack.
	var prefix int
	for i, confirm := range confirms {
		if confirm.Wait() {
			if confirmed = append(confirmed, batch[i].DeliveryTag); prefix == i {
				prefix++
			}
		}
	}
	// A message that reached no queue is confirmed too, after its return.
	if len(t.returned) > 0 {
		return errors.New("the target's queue was deleted or unbound during the move")
	}
	// Ack before returning an error, so that a rerun does not duplicate what the target confirmed.
	ackErr := t.ack(confirmed, prefix, len(batch)-len(confirmed))
	if len(confirmed) < len(batch) {
		return errors.Join(t.refusalError(sendErr), ackErr)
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

// ack acks the tags, the first prefix of them with one multiple ack, and waits until the source has
// applied the acks.
//
// RabbitMQ buffers a quorum queue's acks while many are in flight, and drops them if the channel closes,
// so their messages would be moved twice. Until an ack is applied, its basic.get counts as a consumer.
func (t *transfer) ack(tags []uint64, prefix, unconfirmed int) (err error) {
	for i := max(prefix-1, 0); i < len(tags); i++ {
		err = cmp.Or(err, t.from.Ack(tags[i], i < prefix))
	}
	t.Moved += len(tags)
	for deadline := time.Now().Add(sourceTimeout); err == nil; time.Sleep(ackPoll) {
		var q amqp.Queue
		if q, err = t.from.QueueDeclarePassive(t.Queue, false, false, false, false, nil); err != nil {
			break
		}
		if t.Left = q.Messages + unconfirmed; q.Consumers <= unconfirmed {
			return nil
		}
		if time.Now().After(deadline) {
			err = errors.New("the source is slow to apply acks, or the queue has gained a consumer")
		}
	}
	return fmt.Errorf("the last %d messages are at the target and may still be at the source too: %w", len(tags), err)
}

func (t *transfer) refusalError(sendErr error) error {
	if !t.to.IsClosed() {
		return cmp.Or(sendErr, errors.New("the target refused messages, as a full queue does; they stay at the source"))
	}
	reason := <-t.closed
	switch {
	case reason == nil:
		return errors.New("the target closed the channel")
	case strings.Contains(reason.Reason, "user_id"):
		return fmt.Errorf("at the target: %w; to keep user-id, move as a user with the impersonator tag", reason)
	}
	return fmt.Errorf("at the target: %w", reason)
}

// errGetRefused comes from a quorum queue with a single active consumer.
var errGetRefused = errors.New("the queue refuses basic.get")

// fetch returns the next messages, which the source keeps until they are acked.
//
// A consumer saves a round trip for each message, but cancelling it would delete an auto-delete queue with its
// remaining messages. A queue that refuses basic.get is a quorum queue, and so never auto-delete. The last batch
// uses basic.get, since a consumer would wait for counted messages that have expired.
func (t *transfer) fetch(limit int) ([]amqp.Delivery, error) {
	if t.refusesGet || t.survivesCancel && t.Left > batchMessages {
		return t.consume(limit)
	}
	var batch []amqp.Delivery
	for size := 0; len(batch) < limit && size < batchBytes; {
		d, ok, err := t.from.Get(t.Queue, false)
		if refusal, is := errors.AsType[*amqp.Error](err); is && refusal.Code == amqp.ResourceLocked {
			return nil, fmt.Errorf("%w: %w", errGetRefused, err)
		}
		if !ok {
			return batch, err
		}
		batch, size = append(batch, d), size+len(d.Body)
	}
	return batch, nil
}

// consume subscribes for one batch only. A longer subscription would have prefetched messages when it
// ends, and requeuing them counts towards their delivery limit.
func (t *transfer) consume(limit int) (batch []amqp.Delivery, _ error) {
	// Prefetch limits messages and not bytes, so derive the limit from the largest message so far.
	if limit = min(limit, max(1, batchBytes/max(1, t.largest))); t.largest == 0 {
		limit = 1
	}
	if err := t.from.Qos(limit, 0, false); err != nil {
		return nil, err
	}
	tag := fmt.Sprint(t.exchange, ".", t.Moved)
	deliveries, err := t.from.Consume(t.Queue, tag, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	for more := true; more && len(batch) < limit; {
		select {
		case d, open := <-deliveries:
			if more = open; open {
				batch = append(batch, d)
			}
		case <-time.After(sourceTimeout):
			more = false
		}
	}
	if err := t.from.Cancel(tag, false); err != nil {
		return nil, err
	}
	for d := range deliveries {
		batch = append(batch, d)
	}
	for i := range batch {
		t.largest = max(t.largest, len(batch[i].Body), 1)
	}
	return batch, nil
}
