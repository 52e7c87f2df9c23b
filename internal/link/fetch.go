package link

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// errGetRefused comes from a quorum queue with a single active consumer.
var errGetRefused = errors.New("the queue refuses basic.get")

// fetch returns the next messages, which the source keeps until they are acked.
//
// It uses basic.get where it can. A consumer is faster, but cancelling it would delete an auto-delete
// queue with its remaining messages. The fallback is safe, since a quorum queue is never auto-delete.
func (t *transfer) fetch(limit int) ([]amqp.Delivery, error) {
	if t.useConsumer {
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
		var d amqp.Delivery
		select {
		case d, more = <-deliveries:
		case <-time.After(sourceTimeout):
			more = false
		}
		if more {
			batch = append(batch, d)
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
