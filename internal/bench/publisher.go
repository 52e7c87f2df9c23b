package bench

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/notify"
)

// writeBytes is about the most that a publisher puts in one write.
const writeBytes = 64 << 10

// publisher sends its share of a load. With a window of confirms, one goroutine
// sends while another receives. One that waits for each confirm or commit does both
// in turn, which spares it a goroutine switch per message.
type publisher struct {
	*load
	*client
	id int

	// The sending side's.
	bodies stamper
	out    []byte
	stamps []pending
	lag    *histogram

	// The receiving side's.
	latency *histogram
	last    time.Duration // when the last answer came
	settled chan struct{} // signalled after each answer from the broker

	mu        sync.Mutex
	log       *publishLog
	window    []pending // from the oldest unsettled message to the last one sent
	unsettled int
}

type pending struct {
	at      time.Duration
	settled bool
}

func newPublisher(ctx context.Context, l *load, id int) (*publisher, error) {
	c, err := dial(ctx, l.target)
	if err != nil {
		return nil, err
	}
	if l.Transactions {
		_, err = call[*wire.TxSelectOk](c, &wire.TxSelect{})
	} else {
		_, err = call[*wire.ConfirmSelectOk](c, &wire.ConfirmSelect{})
	}
	if err != nil {
		c.drop()
		return nil, err
	}
	return &publisher{
		load: l, client: c, id: id, log: &l.publishLogs[id],
		bodies: stamper{catalogue: l.catalogue},
		lag:    newHistogram(), latency: newHistogram(), settled: make(chan struct{}, 1),
	}, nil
}

// run returns once every message that it sent is confirmed or refused.
func (p *publisher) run(ctx context.Context) error {
	if p.Transactions || p.Outstanding == 1 {
		return p.runInTurns(ctx)
	}
	ctx, fail := context.WithCancelCause(ctx)
	var receiver sync.WaitGroup
	receiver.Go(func() {
		for ctx.Err() == nil {
			if err := p.receive(); err != nil {
				fail(err)
				p.drop()
			}
		}
	})
	err := p.fillWindow(ctx)
	if err != nil {
		fail(err)
		p.drop()
		err = context.Cause(ctx)
	} else {
		// The close-ok, or failing that the deadline, ends the receiver.
		_ = p.socket.SetDeadline(time.Now().Add(time.Second))
		_ = p.sayGoodbye()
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
		if p.compose(ctx, room) == 0 {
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
		room := p.Outstanding - p.unsettled
		p.mu.Unlock()
		if room >= least {
			return room, nil
		}
		select {
		case <-p.settled:
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

func (p *publisher) runInTurns(ctx context.Context) error {
	for {
		for p.unsettled < p.Outstanding && p.compose(ctx, p.Outstanding-p.unsettled) > 0 {
			if p.unsettled < p.Outstanding { // the last ones share a write with the commit
				if err := p.flush(); err != nil {
					return err
				}
			}
		}
		if p.unsettled == 0 {
			p.close()
			return nil
		}
		if p.Transactions {
			p.out = wire.AppendMethod(p.out, channelID, &wire.TxCommit{})
		}
		if err := p.flush(); err != nil {
			return err
		}
		if err := p.receive(); err != nil {
			return err
		}
	}
}

// compose waits until the next message is due, and encodes up to room of those that
// are. It returns how many; 0 means that the load is over.
//
// A paced message is timed from when it was due, however late it leaves. Otherwise a
// broker that stalls would hide its stall by holding up the publisher.
func (p *publisher) compose(ctx context.Context, room int) int {
	first := p.log.sent
	room = min(room, p.quota(p.id)-first)
	if p.Rate > 0 && room > 0 {
		if p.due(first) >= p.Duration {
			return 0
		}
		sleepUntil(ctx, p.start.Add(p.due(first)))
	}
	room = p.awaitDepth(ctx, room)
	now := p.now()
	if now >= p.Duration && p.Rate == 0 || ctx.Err() != nil {
		return 0
	}

	p.stamps = p.stamps[:0]
	for sequence := first; sequence < first+room && len(p.out) < writeBytes; sequence++ {
		at := now
		if p.Rate > 0 {
			if at = p.due(sequence); at > now || at >= p.Duration {
				break
			}
			p.lag.record(now - at)
		}
		turn := p.turn(p.id, sequence)
		p.out = append(p.out, p.topology.publishes[turn%len(p.topology.publishes)]...)
		p.out = p.bodies.appendContent(p.out, p.frameMax, turn, stamp{p.id, sequence, at})
		p.stamps = append(p.stamps, pending{at: at})
	}

	p.published.Add(int64(len(p.stamps)))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.window = append(p.window, p.stamps...)
	p.unsettled += len(p.stamps)
	p.log.sent += len(p.stamps)
	return len(p.stamps)
}

// awaitDepth cuts room down to what the workload's Depth allows. It does not wait while
// this publisher has a transaction open, whose messages cannot be delivered.
func (p *publisher) awaitDepth(ctx context.Context, room int) int {
	for p.Depth > 0 && room > 0 && ctx.Err() == nil && (!p.Transactions || p.unsettled == 0) {
		if free := p.Depth - p.undelivered(); free > 0 {
			return min(room, free)
		}
		time.Sleep(time.Millisecond)
	}
	return room
}

func (p *publisher) due(sequence int) time.Duration {
	return time.Duration(p.turn(p.id, sequence)) * time.Second / time.Duration(p.Rate)
}

func (p *publisher) flush() error {
	p.progress.Add(1)
	err := p.write(p.out)
	p.out = p.out[:0]
	return err
}

// receive takes one answer from the broker.
func (p *publisher) receive() error {
	m, err := p.method()
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch m := m.(type) {
	case *wire.BasicAck:
		return p.settle(m.DeliveryTag, m.Multiple, false)
	case *wire.BasicNack:
		return p.settle(m.DeliveryTag, m.Multiple, true)
	case *wire.TxCommitOk:
		if p.Transactions {
			return p.settle(uint64(p.log.sent), true, false)
		}
	}
	return unexpected(m)
}

// settle allows answers in any order, as RabbitMQ gives them, but only one a message.
func (p *publisher) settle(tag uint64, multiple, refused bool) error {
	oldest := p.log.sent - len(p.window)
	if tag <= uint64(oldest) || tag > uint64(p.log.sent) || !multiple && p.window[int(tag)-1-oldest].settled {
		return fmt.Errorf("the broker answered publish %d, which was not awaiting an answer", tag)
	}
	last := int(tag) - 1 - oldest
	first := last
	if multiple {
		first = 0
	}
	p.last = p.now()
	for i := first; i <= last; i++ {
		m := &p.window[i]
		if m.settled {
			continue
		}
		m.settled = true
		p.unsettled--
		if refused {
			p.log.refused[oldest+i] = true
		} else {
			p.latency.record(p.last - m.at)
		}
	}
	for len(p.window) > 0 && p.window[0].settled {
		p.window = p.window[1:]
	}
	p.progress.Add(1)
	notify.Signal(p.settled)
	return nil
}
