package bench

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/spoormq/spoor/bench/payload"
	"github.com/spoormq/spoor/internal/notify"
)

// writeBytes is about the most that a publisher puts in one write.
const writeBytes = 64 << 10

// publisher sends its share of a load. With a window of confirms, one goroutine sends while another
// receives. A publisher that waits for each confirm or commit uses one goroutine, which saves a goroutine
// switch per message.
type publisher struct {
	*Load
	conn publisherConn
	id   int

	// Used by the sending goroutine.
	pacer *pacer // if the load is paced
	out   []byte
	batch []pending
	lag   *Histogram

	// Used by the receiving goroutine.
	latency  *Histogram
	last     time.Duration // when the last ack or nack came
	answered chan struct{} // signalled after each ack, nack or commit-ok

	mu          sync.Mutex
	log         *publishLog
	window      []pending // from the oldest unconfirmed message to the last one sent
	unconfirmed int
}

type pending struct {
	at       time.Duration
	answered bool
}

func newPublisher(ctx context.Context, l *Load, id int) (*publisher, error) {
	c, err := l.target.protocol().dialPublisher(ctx, l)
	if err != nil {
		return nil, err
	}
	var pace *pacer
	if l.Rate > 0 {
		if pace, err = newPacer(ctx); err != nil {
			return nil, err
		}
	}
	l.publishLogs[id].refused = map[int]bool{}
	return &publisher{
		Load: l, conn: c, id: id, pacer: pace, log: &l.publishLogs[id],
		lag: NewHistogram(), latency: NewHistogram(), answered: make(chan struct{}, 1),
	}, nil
}

// run returns once every message that it sent is confirmed or refused.
func (p *publisher) run(ctx context.Context) error {
	if p.Transactions || p.Outstanding == 1 {
		return p.runSynchronously(ctx)
	}
	ctx, fail := context.WithCancelCause(ctx)
	var receiver sync.WaitGroup
	receiver.Go(func() {
		for ctx.Err() == nil {
			if err := p.receive(); err != nil {
				fail(err)
				p.conn.Abort()
			}
		}
	})
	err := p.fillWindow(ctx)
	if err != nil {
		fail(err)
		p.conn.Abort()
		err = context.Cause(ctx)
	} else {
		p.conn.stopReading()
	}
	receiver.Wait()
	fail(nil)
	return err
}

func (p *publisher) fillWindow(ctx context.Context) error {
	for {
		room, err := p.awaitRoom(ctx, 1)
		if err != nil {
			return err
		}
		if p.encodeBatch(ctx, room) == 0 {
			_, err := p.awaitRoom(ctx, p.Outstanding)
			return err
		}
		if err := p.flush(); err != nil {
			return err
		}
	}
}

func (p *publisher) awaitRoom(ctx context.Context, least int) (int, error) {
	for {
		p.mu.Lock()
		room := p.Outstanding - p.unconfirmed
		p.mu.Unlock()
		if room >= least {
			return room, nil
		}
		select {
		case <-p.answered:
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

func (p *publisher) runSynchronously(ctx context.Context) error {
	for {
		for p.unconfirmed < p.Outstanding && p.encodeBatch(ctx, p.Outstanding-p.unconfirmed) > 0 {
			if p.unconfirmed < p.Outstanding { // the last ones share a write with the commit
				if err := p.flush(); err != nil {
					return err
				}
			}
		}
		if p.unconfirmed == 0 {
			p.conn.Close()
			return nil
		}
		if p.Transactions {
			p.out = p.conn.appendCommit(p.out)
		}
		if err := p.flush(); err != nil {
			return err
		}
		if err := p.receive(); err != nil {
			return err
		}
	}
}

// encodeBatch waits until the next message is due, and encodes up to room messages that are due. It
// returns their number; 0 means that the load is over.
//
// A paced message is timed from when it was due, however late it is sent. Otherwise a broker could hide a
// stall by blocking the publisher (coordinated omission).
func (p *publisher) encodeBatch(ctx context.Context, room int) int {
	first := p.log.sent
	room = min(room, p.quota(p.id)-first)
	if p.Rate > 0 && room > 0 {
		if p.due(first) >= p.Duration {
			return 0
		}
		p.pacer.sleepUntil(p.start.Add(p.due(first)))
	}
	room = p.awaitDepth(ctx, room)
	now := p.now()
	if now >= p.Duration && p.Rate == 0 || ctx.Err() != nil {
		return 0
	}

	p.batch = p.batch[:0]
	for sequence := first; sequence < first+room && len(p.out) < writeBytes; sequence++ {
		at := now
		if p.Rate > 0 {
			if at = p.due(sequence); at > now || at >= p.Duration {
				break
			}
			p.lag.Record(now - at)
		}
		n := p.ordinal(p.id, sequence)
		p.out = p.conn.appendMessage(p.out, n, payload.Stamp{Publisher: p.id, Sequence: sequence, At: p.deliverableAt(n, at)})
		p.batch = append(p.batch, pending{at: at})
	}

	p.published.Add(int64(len(p.batch)))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.window = append(p.window, p.batch...)
	p.unconfirmed += len(p.batch)
	p.log.sent += len(p.batch)
	return len(p.batch)
}

// awaitDepth reduces room to what the workload's Depth allows. It does not wait while this publisher has a
// transaction open, whose messages cannot be delivered yet.
func (p *publisher) awaitDepth(ctx context.Context, room int) int {
	for p.Depth > 0 && room > 0 && ctx.Err() == nil && (!p.Transactions || p.unconfirmed == 0) {
		if free := p.Depth - p.Undelivered(); free > 0 {
			return min(room, free)
		}
		time.Sleep(time.Millisecond)
	}
	return room
}

func (p *publisher) due(sequence int) time.Duration {
	return time.Duration(p.ordinal(p.id, sequence)) * time.Second / time.Duration(p.Rate)
}

func (p *publisher) flush() error {
	p.progress.Add(1)
	err := p.conn.send(p.out)
	p.out = p.out[:0]
	return err
}

func (p *publisher) receive() error {
	c, err := p.conn.readConfirm()
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.handleConfirm(c.tag, c.multiple, c.refused)
}

// handleConfirm accepts confirms in any order, as RabbitMQ sends them, but only one for each message.
func (p *publisher) handleConfirm(tag uint64, multiple, refused bool) error {
	oldest := p.log.sent - len(p.window)
	if tag <= uint64(oldest) || tag > uint64(p.log.sent) || !multiple && p.window[int(tag)-1-oldest].answered {
		return fmt.Errorf("the broker answered publish %d, which was not awaiting a confirm", tag)
	}
	last := int(tag) - 1 - oldest
	first := last
	if multiple {
		first = 0
	}
	p.last = p.now()
	for i := first; i <= last; i++ {
		m := &p.window[i]
		if m.answered {
			continue
		}
		m.answered = true
		p.unconfirmed--
		if refused {
			p.log.refused[oldest+i] = true
		} else {
			p.latency.Record(p.last - m.at)
		}
	}
	for len(p.window) > 0 && p.window[0].answered {
		p.window = p.window[1:]
	}
	p.progress.Add(1)
	notify.Signal(p.answered)
	return nil
}
