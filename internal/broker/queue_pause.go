package broker

import (
	"errors"
	"fmt"

	"github.com/spoormq/spoor/internal/record"
)

// MaxReasonBytes is the longest reason that an operator may give for a pause or a discard.
const MaxReasonBytes = 1024

// ErrNeedsUpgrade means that older nodes could not read the records of an operation.
var ErrNeedsUpgrade = errors.New("is not possible until every node of the cluster has been upgraded")

// CheckReason fails if an operator's reason is too long for the log.
func CheckReason(text string) error {
	if len(text) > MaxReasonBytes {
		return fmt.Errorf("a reason of %d bytes %w: the limit is %d", len(text), ErrInvalid, MaxReasonBytes)
	}
	return nil
}

// paused reports whether an operator has stopped q's deliveries. All its other work goes on.
func (q *queue) paused() bool { return q.indexed.Paused != 0 }

// PauseQueue stops a queue's deliveries until ResumeQueue. Its consumers stay, and may settle what they have. A Get finds it
// empty. It reports false, and logs nothing, if the queue is paused already.
func (b *Broker) PauseQueue(vhost, name, reason string, by record.Actor) (changed bool, _ error) {
	if err := CheckReason(reason); err != nil {
		return false, err
	}
	q, err := b.findQueue(vhost, name)
	if err != nil || q.paused() {
		return false, err
	}
	if b.awaitsUpgrade() {
		return false, fmt.Errorf("pausing a queue %w", ErrNeedsUpgrade)
	}
	b.emit(&record.QueuePause{Queue: q.number, Text: reason, By: by})
	// A pending Get has its answer now.
	b.markDirty(q)
	return true, nil
}

// ResumeQueue undoes PauseQueue. It reports false if the queue is not paused.
func (b *Broker) ResumeQueue(vhost, name string, by record.Actor) (changed bool, _ error) {
	q, err := b.findQueue(vhost, name)
	if err != nil || !q.paused() {
		return false, err
	}
	b.endPause(q, record.Requested, by)
	// Without this, x-expires could take the queue before a consumer comes.
	q.used = b.now
	b.markDirty(q)
	return true, nil
}

func (b *Broker) endPause(q *queue, reason record.Reason, by record.Actor) {
	if q.paused() {
		b.emit(&record.QueueResume{End: record.End{Of: q.indexed.Paused, Reason: reason, By: by}})
	}
}
