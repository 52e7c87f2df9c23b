package republish

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
)

const (
	// A batch is one step of the broker, so these bound how long a replay holds up
	// live traffic. A message that is larger goes in a batch all the same.
	batchMessages = 256
	batchBytes    = 1 << 20
	// batchesPerSecond spreads a limited rate over each second.
	batchesPerSecond = 20

	// The wait after a hindrance doubles, up to its own longest.
	shortestWait     = 5 * time.Millisecond
	longestForRoom   = 250 * time.Millisecond
	longestForBroker = 15 * time.Second
)

// A parcel is one of a job's messages on its way.
type parcel struct {
	original record.Number
	copy     *message.Message
	diedIn   string
	// skipped says why it is not sent.
	skipped record.Reason
	// confirmed means that the other broker has taken it.
	confirmed bool
}

// A courier takes parcels to a job's target, and off the job's list.
type courier interface {
	// send returns how many of the first parcels are done with: all, unless there is an error.
	send(ctx context.Context, batch []parcel) (int, error)
}

// A hindrance is an error that may pass. Any other fails the job.
type hindrance struct {
	error
	longestWait time.Duration
}

// A worker runs one job.
type worker struct {
	node    *engine.Node
	logins  logins
	fetch   Fetch
	number  record.Number
	job     record.ReplayStart
	decoder record.Decoder

	cancel   context.CancelFunc
	done     chan struct{}
	hindered atomic.Pointer[hindrance]
	// sending is held while a batch is on its way.
	sending *semaphore.Weighted
}

func (w *worker) waitingFor() string {
	if reason := w.node.Blocked(); reason != "" && w.job.Target != record.ToBroker {
		return "waiting: publishers are blocked: " + reason
	}
	if h := w.hindered.Load(); h != nil {
		return "waiting: " + h.Error()
	}
	return ""
}

// run returns nil once the job has ended.
func (w *worker) run(ctx context.Context) error {
	var c courier = local{w.node, w.number}
	if w.job.Target == record.ToBroker {
		url, err := w.login(ctx)
		if err != nil {
			return err
		}
		other := &remote{node: w.node, number: w.number, job: &w.job, url: url}
		defer other.hangUp()
		c = other
	}
	size, limit := batchMessages, rate.Inf
	if w.job.Rate > 0 {
		size, limit = int(min(max(w.job.Rate/batchesPerSecond, 1), batchMessages)), rate.Limit(w.job.Rate)
	}
	pace := rate.NewLimiter(limit, size)
	for {
		var next []index.Entry
		err := w.node.Do(ctx, func(b *broker.Broker) (err error) {
			next, err = b.NextToReplay(w.number, size)
			return err
		})
		if errors.Is(err, broker.ErrNotFound) {
			return nil
		}
		var batch []parcel
		if err == nil {
			batch, err = w.pack(next)
		}
		if err == nil {
			err = pace.WaitN(ctx, len(batch))
		}
		if err == nil {
			err = w.deliver(ctx, c, batch)
		}
		if err != nil {
			return err
		}
	}
}

// pack reads and copies messages, for as long as the batch has room.
func (w *worker) pack(next []index.Entry) (batch []parcel, err error) {
	for i, bytes := 0, 0; i < len(next) && bytes < batchBytes; i++ {
		p := parcel{original: next[i].Message}
		if w.job.Target == record.BackToSource && next[i].Overlay == 0 {
			p.skipped = record.NotReady
		} else if err := w.fill(&p, next[i].Overlay); err == nil {
			bytes += len(p.copy.Payload)
		} else if p.skipped = unsendable(err); p.skipped == 0 {
			return nil, fmt.Errorf("message %d cannot be read: %w", p.original, err)
		}
		batch = append(batch, p)
	}
	return batch, nil
}

func (w *worker) fill(p *parcel, deadLetter record.Number) error {
	log := w.node.Log()
	publish, _, err := readPublish(log, &w.decoder, p.original)
	if err != nil {
		return err
	}
	if deadLetter != 0 {
		if p.diedIn, err = lastDiedIn(log, deadLetter); err != nil {
			return err
		}
	}
	payload, err := log.Payload(uint64(p.original))
	if err != nil {
		return err
	}
	var salt message.Salt
	_, _ = rand.Read(salt[:])
	p.copy, err = message.Copy(payload, message.Lineage{Replay: w.job.Name, Of: p.original, OfCopy: publish.CopyOf != 0}, salt)
	return err
}

// deliver sends a whole batch, however long its hindrances last.
func (w *worker) deliver(ctx context.Context, c courier, batch []parcel) error {
	defer w.hindered.Store(nil)
	for wait := shortestWait; ; wait *= 2 {
		if err := w.sending.Acquire(ctx, 1); err != nil {
			return err
		}
		sent, err := c.send(ctx, batch)
		w.sending.Release(1)
		h, mayPass := errors.AsType[*hindrance](err)
		if !mayPass {
			return err
		}
		w.hindered.Store(h)
		if batch, wait = batch[sent:], min(wait, h.longestWait); sent > 0 {
			wait = shortestWait
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// local sends copies within this broker.
type local struct {
	node   *engine.Node
	number record.Number
}

func (l local) send(ctx context.Context, batch []parcel) (sent int, err error) {
	if err := l.node.WaitToPublish(ctx); err != nil {
		return 0, err
	}
	err = l.node.Do(ctx, func(b *broker.Broker) (err error) {
		for err == nil && sent < len(batch) {
			n := 1
			if p := &batch[sent]; p.skipped == 0 {
				err = b.ReplayCopy(l.number, p.original, p.copy, p.diedIn)
			} else {
				n, err = passAlike(b, l.number, batch[sent:])
			}
			if err == nil {
				sent += n
			}
		}
		return err
	})
	switch {
	case errors.Is(err, broker.ErrFull):
		err = &hindrance{err, longestForRoom}
	case errors.Is(err, broker.ErrNotFound):
		err = targetGone(err, batch[sent].original)
	}
	return sent, err
}

func targetGone(cause error, next record.Number) error {
	return fmt.Errorf("%w, so it stopped before message %d; repair the target, and replay what is left", cause, next)
}

// passAlike takes the first parcel off the job's list, and those after it that fared the same.
func passAlike(b *broker.Broker, job record.Number, batch []parcel) (int, error) {
	var messages []record.Number
	for _, p := range batch {
		if p.skipped != batch[0].skipped {
			break
		}
		messages = append(messages, p.original)
	}
	return len(messages), b.PassInReplay(job, messages, batch[0].skipped)
}
