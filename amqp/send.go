package amqp

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
)

const (
	// A sender gathers its writes in a wide buffer, or in a narrow one if the budget has no other.
	wideBuffer   = 128 << 10
	narrowBuffer = 4 << 10
	// methodRoom is more than any method that the broker sends, or the beginning and the end of a frame.
	methodRoom = 1 << 10
	// leastContent is what a message keeps in memory however small it is: its chunk of the log.
	leastContent = 64 << 10
)

// longestHold is how long a message stays in memory for a client that is
// slow to take it.
const longestHold = 250 * time.Millisecond

// senderLinger is the least time that a sender waits for more, before it gives up its goroutine.
const senderLinger = 100 * time.Millisecond

// heartbeat is posted like the broker's events, but has no body.
var heartbeat = []event.Event{{}}

// The buffers are shared, so that an idle connection holds none.
var (
	wideBuffers   = sync.Pool{New: func() any { return new([wideBuffer]byte) }}
	narrowBuffers = sync.Pool{New: func() any { return new([narrowBuffer]byte) }}
)

// A sender turns a connection's effects into frames.
type sender struct {
	*connection
	// buffer never grows, and has methodRoom left between two effects.
	buffer []byte
	// memory covers a content that does not fit into it.
	memory  *memory.Share
	weight  int
	content message.Content
	// holdUntil is when to let go of the content.
	holdUntil time.Time
}

// send writes effects until the connection ends, or falls idle.
func (c *connection) send() {
	err := (&sender{connection: c, memory: c.budget.outgoing.Share(nil)}).run()
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		// The client has gone, but its last acks may still be there to read.
		select {
		case <-c.ctx.Done():
		case <-time.After(shortCloseTimeout):
		}
	}
	if u, ok := errors.AsType[unreadable](err); ok {
		// What follows may depend on this one, so nothing more can be sent.
		c.options.Logger.Error("cannot read a message from the log", "message", u.message, "error", u.cause)
	}
	if err != nil {
		c.drop(err)
	}
}

func (s *sender) run() error {
	look := time.NewTicker(senderLinger)
	defer look.Stop()
	var batches [][]event.Event
	for busy := false; ; {
		select {
		case <-s.outbox.Filled():
			batches, busy = s.outbox.Take(batches), true
			err := s.sendAll(batches)
			if s.outbox.Release(); err != nil {
				return err
			}
		case <-look.C:
			if !busy && s.outbox.Idle() {
				return nil
			}
			busy = false
		case <-s.ctx.Done():
			return errClosed
		}
	}
}

func (s *sender) sendAll(batches [][]event.Event) error {
	if quota := &s.budget.writeBuffers; quota.Take(wideBuffer) {
		pooled := wideBuffers.Get().(*[wideBuffer]byte)
		defer quota.Give(wideBuffer)
		defer wideBuffers.Put(pooled)
		s.buffer = pooled[:0]
	} else {
		pooled := narrowBuffers.Get().(*[narrowBuffer]byte)
		defer narrowBuffers.Put(pooled)
		s.buffer = pooled[:0]
	}
	defer func() { s.buffer = nil }()
	for _, batch := range batches {
		for i := range batch {
			if err := s.sendOne(&batch[i]); err != nil {
				return err
			}
		}
	}
	return s.flush()
}

func (s *sender) sendOne(e *event.Event) error {
	if e.Message != 0 {
		err := s.sendMessage(e)
		if s.dropContent(); err != nil {
			return err
		}
		return s.flushIfFull()
	}
	if e.Body == nil {
		s.buffer = wire.AppendHeartbeat(s.buffer)
		s.nextBeat.Reset(s.heartbeat / 2)
		return s.flushIfFull()
	}
	channel, method := s.session.Reply(e, nil)
	if method == nil {
		return nil
	}
	s.buffer = wire.AppendMethod(s.buffer, channel, method)
	switch method.(type) {
	case *wire.ConnectionClose:
		s.beginClosing()
	case *wire.ConnectionCloseOk:
		s.beginClosing()
		defer s.closing.markAnswered()
		return s.flush()
	}
	return s.flushIfFull()
}

// openContent reads e's message, and takes memory for it unless it fits into the buffer at once.
func (s *sender) openContent(e *event.Event) error {
	for size := int(e.Size); ; {
		if size+methodRoom > s.room() {
			if err := s.flush(); err != nil {
				return err
			}
		}
		if s.weight = 0; size+methodRoom > s.room() {
			s.weight = max(size+methodRoom, leastContent)
		}
		if err := s.readContent(e); err != nil {
			return err
		}
		// Only reading tells how large the properties are.
		size = len(s.content.Body) + len(s.content.Properties)
		size += size / int(s.frameMax-wire.FrameOverhead) * wire.FrameOverhead
		if size+methodRoom <= s.room() || s.weight > 0 && size <= s.weight+s.weight/8 {
			return nil
		}
		s.dropContent()
	}
}

func (s *sender) room() int { return cap(s.buffer) - len(s.buffer) }

// unreadable keeps its cause, which names the broker's files, out of its text.
type unreadable struct {
	message record.Number
	cause   error
}

func (u unreadable) Error() string {
	return fmt.Sprintf("message %d could not be read from the log", u.message)
}

// skip reports whether an effect whose content cannot be read may be left out, since the broker has taken it back.
// Without its return, a publisher would take the confirm that follows to mean that a queue has the message.
func (s *sender) skip(e *event.Event, err error) bool {
	u, isUnreadable := errors.AsType[unreadable](err)
	if !isUnreadable || event.Is[event.Returned](e) {
		return false
	}
	empty, ok := s.engine.ParkUnsent(s.peer, e, u.cause)
	if empty {
		channel, method := s.session.Reply(&event.Event{Channel: e.Channel, Body: event.Empty{}}, nil)
		s.buffer = wire.AppendMethod(s.buffer, channel, method)
	} else if event.Is[event.Delivery](e) {
		s.owed += e.Cost()
	}
	return ok
}

func (s *sender) readContent(e *event.Event) error {
	if s.weight > 0 {
		if err := s.memory.Set(s.ctx, s.weight); err != nil {
			return err
		}
	}
	if err := e.Load(&s.content, s.engine.Payload); err != nil {
		return unreadable{e.Message, err}
	}
	if s.weight > 0 {
		s.holdUntil = time.Now().Add(longestHold)
	}
	return nil
}

func (s *sender) dropContent() {
	s.content.Properties, s.content.Body = nil, nil
	s.memory.Release()
}

func (s *sender) sendMessage(e *event.Event) error {
	c := &s.content
	if err := s.openContent(e); err != nil {
		if s.skip(e, err) {
			return nil
		}
		return err
	}
	channel, method := s.session.Reply(e, c)
	size, part := len(c.Body), int(s.frameMax)-wire.FrameOverhead
	s.buffer = wire.BeginContentHeader(wire.AppendMethod(s.buffer, channel, method), channel, size, len(c.Properties))
	err := s.finishFrame(e, &c.Properties, 0, len(c.Properties))
	for sent := 0; sent < size && err == nil; sent += part {
		s.buffer = wire.BeginBody(s.buffer, channel, min(part, size-sent))
		err = s.finishFrame(e, &c.Body, sent, min(sent+part, size))
	}
	if event.Is[event.Delivery](e) {
		s.owed += e.Cost()
	}
	return err
}

// finishFrame copies a range of the content's body or properties, and ends the frame. It leaves room to begin the next.
func (s *sender) finishFrame(e *event.Event, source *[]byte, from, to int) error {
	const margin = 2 * wire.FrameOverhead
	for to-from > s.room()-margin {
		n := max(s.room()-margin, 0)
		s.buffer, from = append(s.buffer, (*source)[from:from+n]...), from+n
		if err := s.flushWithin(e); err != nil {
			return err
		}
	}
	s.buffer = wire.EndFrame(append(s.buffer, (*source)[from:to]...))
	return nil
}

// flushWithin is flush in the middle of e's message. Many clients do not read
// while they work. Such a one waits without the memory that others need, and its
// message is read from the log again when it is ready for more.
func (s *sender) flushWithin(e *event.Event) error {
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
	if s.room() >= methodRoom {
		return nil
	}
	return s.flush()
}

func (s *sender) flush() error {
	if err := s.write(s.buffer); err != nil {
		return err
	}
	s.buffer = s.buffer[:0]
	if s.owed >= event.CreditWindow/4 {
		s.engine.Credit(s.peer, s.owed)
		s.owed = 0
	}
	return nil
}
