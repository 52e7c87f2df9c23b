package amqp

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/message"
	"github.com/spoormq/spoor/internal/wire"
)

// flushSize is how much is gathered for one write.
const flushSize = 128 << 10

// longestHold is how long a large message stays in memory for a client that is
// slow to take it.
const longestHold = 250 * time.Millisecond

// senderLinger is the least time that a sender waits for more, before it gives up its goroutine.
const senderLinger = 100 * time.Millisecond

// heartbeat is posted like the broker's effects, but has neither method nor message.
var heartbeat = []broker.Effect{{}}

// buffers are shared, so that an idle connection holds none.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// A sender turns a connection's effects into frames.
type sender struct {
	*connection
	buffer  []byte
	memory  *share
	content message.Content
	deliver wire.BasicDeliver
	// holdUntil is when to let go of the content, if it is large.
	holdUntil time.Time
}

// send writes effects until the connection ends, or falls idle.
func (c *connection) send() {
	err := (&sender{connection: c, memory: c.share(c.outgoing)}).run()
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		// The client has gone, but its last acks may still be there to read.
		select {
		case <-c.ctx.Done():
		case <-time.After(shortCloseTimeout):
		}
	}
	if err != nil {
		c.drop(err)
	}
}

func (s *sender) run() error {
	look := time.NewTicker(senderLinger)
	defer look.Stop()
	var batches [][]broker.Effect
	for busy := false; ; {
		select {
		case <-s.outbox.filled:
			batches, busy = s.outbox.take(batches), true
			err := s.sendAll(batches)
			if s.outbox.sent(); err != nil {
				return err
			}
		case <-look.C:
			if !busy && s.outbox.leave() {
				return nil
			}
			busy = false
		case <-s.ctx.Done():
			return errClosed
		}
	}
}

func (s *sender) sendAll(batches [][]broker.Effect) error {
	pooled := buffers.Get().(*[]byte)
	s.buffer = (*pooled)[:0]
	defer func() {
		*pooled = s.buffer
		buffers.Put(pooled)
		s.buffer = nil
	}()
	for _, batch := range batches {
		for i := range batch {
			if err := s.sendOne(&batch[i]); err != nil {
				return err
			}
		}
	}
	return s.flush()
}

func (s *sender) sendOne(e *broker.Effect) error {
	if e.Message != 0 {
		err := s.sendMessage(e)
		if s.dropContent(); err != nil {
			return err
		}
		return s.flushIfFull()
	}
	if e.Method == nil {
		s.buffer = wire.AppendHeartbeat(s.buffer)
		s.nextBeat.Reset(s.heartbeat / 2)
		return nil
	}
	s.buffer = wire.AppendMethod(s.buffer, e.Channel, e.Method)
	switch e.Method.(type) {
	case *wire.ConnectionClose:
		s.beginClosing()
	case *wire.ConnectionCloseOk:
		s.beginClosing()
		defer s.closing.markAnswered()
		return s.flush()
	}
	return s.flushIfFull()
}

func (s *sender) readContent(e *broker.Effect) error {
	if err := s.memory.set(s.ctx, max(int(e.Size)-smallTransfer, 0)); err != nil {
		return err
	}
	changes := message.Changes{Delayed: e.Delayed, DeliveryCount: e.DeliveryCount, Stream: e.Stream, Offset: e.Offset}
	payload, err := s.engine.Payload(e.Message)
	if err == nil && e.Overlay != 0 {
		changes.Overlay, err = s.engine.Payload(e.Overlay)
	}
	if err == nil {
		err = s.content.Render(payload, changes)
	}
	if err != nil {
		// What follows may depend on this one, so nothing more can be sent.
		s.options.Logger.Error("cannot read a message from the log", "message", e.Message, "error", err)
		return fmt.Errorf("message %d could not be read from the log", e.Message)
	}
	if e.Size > smallTransfer {
		s.holdUntil = time.Now().Add(longestHold)
	}
	return nil
}

func (s *sender) dropContent() {
	s.content.Properties, s.content.Body = nil, nil
	s.memory.release()
}

func (s *sender) sendMessage(e *broker.Effect) error {
	c := &s.content
	if err := s.readContent(e); err != nil {
		return err
	}
	method := e.Method
	switch m := method.(type) {
	case nil:
		s.deliver = wire.BasicDeliver{
			ConsumerTag: e.Consumer, DeliveryTag: uint64(e.Tag), Redelivered: e.Redelivered,
			Exchange: c.Exchange, RoutingKey: c.RoutingKey,
		}
		method = &s.deliver
		s.celery.look(c.Properties)
	case *wire.BasicGetOk:
		m.Exchange, m.RoutingKey = c.Exchange, c.RoutingKey
	case *wire.BasicReturn:
		m.Exchange, m.RoutingKey = c.Exchange, c.RoutingKey
	}
	s.buffer = wire.AppendContentHeader(wire.AppendMethod(s.buffer, e.Channel, method), e.Channel, len(c.Body), c.Properties)
	for sent, part := 0, int(s.frameMax)-wire.FrameOverhead; sent < len(c.Body); sent += part {
		if err := s.flushWithin(e); err != nil {
			return err
		}
		s.buffer = wire.AppendBody(s.buffer, e.Channel, c.Body[sent:min(sent+part, len(c.Body))])
	}
	if e.Method == nil {
		s.owed += e.Cost()
	}
	return nil
}

// flushWithin is flushIfFull in the middle of e's body. Many clients do not read
// while they work. Such a one waits without the memory that others need, and its
// message is read from the log again when it is ready for more.
func (s *sender) flushWithin(e *broker.Effect) error {
	if e.Size <= smallTransfer || len(s.buffer) < flushSize {
		return s.flushIfFull()
	}
	// The flush uses neither the content nor its share, so the timer may have both.
	dropped := make(chan struct{})
	timer := time.AfterFunc(time.Until(s.holdUntil), func() {
		s.dropContent()
		close(dropped)
	})
	err := s.flush()
	if timer.Stop() {
		return err
	}
	if <-dropped; err != nil {
		return err
	}
	return s.readContent(e)
}

func (s *sender) flushIfFull() error {
	if len(s.buffer) < flushSize {
		return nil
	}
	return s.flush()
}

func (s *sender) flush() error {
	if err := s.write(s.buffer); err != nil {
		return err
	}
	s.buffer = s.buffer[:0]
	if s.owed >= broker.CreditWindow/4 {
		s.engine.Credit(s.peer, s.owed)
		s.owed = 0
	}
	return nil
}
