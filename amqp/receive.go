package amqp

import (
	cryptorand "crypto/rand"
	"errors"
	"math/rand/v2"
	"sync"
	"unicode/utf8"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/message"
	"github.com/spoormq/spoor/internal/wire"
)

const (
	// maxBatch is the most commands that one connection hands over at a time,
	// which bounds how long it keeps the others waiting.
	maxBatch = 512
	// maxPartial is how many of the largest messages a connection may have half
	// sent at once, on different channels.
	maxPartial = 8
	// A table may grow by parseGrowth when it is parsed. In a frame of more than
	// largeFrame bytes, that memory is claimed first.
	parseGrowth = 32
	largeFrame  = 4 << 10
)

// A receiver turns a connection's frames into commands.
type receiver struct {
	*connection
	channels map[uint16]*inbound
	// partial is the memory that half-sent messages hold, and whole that of the
	// messages in the batch. memory is the two as a share of the server's budget.
	partial, whole int
	memory         *share
	// batch is nil while there is no command to hand over.
	batch *batch
	salts *rand.ChaCha8
	// leaving means that the client has sent connection.close.
	leaving bool
}

type batch struct{ commands []broker.Command }

// spareBatches are shared, so that an idle connection holds none.
var spareBatches = sync.Pool{New: func() any { return new(batch) }}

// inbound is what one channel is in the middle of.
type inbound struct {
	// publish is set from a basic.publish to the end of its content.
	publish *wire.BasicPublish
	// From the content header on, missing counts the body's bytes yet to come,
	// and either message takes them or they are thrown away.
	missing uint64
	message *message.Message
	// replyAddress is that of the channel's latest consumer of direct replies.
	replyAddress string
}

// receive hands commands to the broker until the connection ends, and returns why.
func (c *connection) receive() error {
	r := &receiver{connection: c, channels: map[uint16]*inbound{}, memory: c.share(c.incoming)}
	defer r.memory.release()
	for {
		// All that has arrived goes as one batch, so a busy client pays for few hand-overs.
		err := r.readFrame(r.frames.Next())
		for err == nil && !r.leaving && (r.batch == nil || len(r.batch.commands) < maxBatch) && c.frames.Buffered() {
			err = r.readFrame(r.frames.Next())
		}
		problem, isProblem := errors.AsType[*wire.Error](err)
		if isProblem {
			r.add(broker.Command{Err: problem})
		}
		if err := r.submit(); err != nil {
			return err
		}
		if isProblem || r.leaving {
			return r.finish()
		}
		if err != nil {
			return err
		}
	}
}

// finish reads the rest of a connection that the broker has closed.
func (r *receiver) finish() error {
	r.channels, r.partial = nil, 0
	r.memory.release()
	err := r.drain(func(m *wire.ConnectionClose) error {
		r.leaving = true
		r.add(broker.Command{Method: m})
		return r.submit()
	})
	if r.leaving {
		r.awaitAnswer()
	}
	return err
}

func (r *receiver) add(command broker.Command) {
	if r.batch == nil {
		r.batch = spareBatches.Get().(*batch)
	}
	r.batch.commands = append(r.batch.commands, command)
}

func (r *receiver) submit() error {
	if r.batch == nil {
		return nil
	}
	commands := r.batch.commands
	err := r.outbox.waitForRoom(r.ctx)
	if err == nil {
		err = r.memory.excused(func() error { return r.engine.Submit(r.ctx, r.peer, commands) })
	}
	for i := range commands {
		if m := commands[i].Message; m != nil {
			m.Release()
		}
	}
	clear(commands)
	r.batch.commands = commands[:0]
	spareBatches.Put(r.batch)
	r.batch, r.whole = nil, 0
	return errors.Join(err, r.account())
}

// account waits until the server can spare the memory that the connection holds.
func (r *receiver) account() error {
	return r.memory.set(r.ctx, max(r.partial+r.whole-smallTransfer, 0))
}

// readFrame returns a *wire.Error for a frame that ends the connection. Its caller
// does the waiting, since a shallow stack is small and quick to collect.
func (r *receiver) readFrame(frame wire.Frame, err error) error {
	if errors.Is(err, wire.ErrFrame) {
		r.closing.badFrame.Store(true)
		return wire.Errorf(wire.FrameError, "%v", err)
	} else if err != nil {
		return err
	}
	if frame.Type == wire.FrameHeartbeat {
		if frame.Channel != 0 {
			return wire.Errorf(wire.UnexpectedFrame, "heartbeat on channel %d", frame.Channel)
		}
		return nil
	}
	in := r.channels[frame.Channel]
	if in == nil {
		if len(r.channels) >= 2*channelMax {
			return wire.Errorf(wire.ChannelError, "frames on more channels than can be open")
		}
		in = &inbound{}
		r.channels[frame.Channel] = in
	}
	if frame.Type != wire.FrameBody && len(frame.Payload) > largeFrame {
		r.whole += parseGrowth * len(frame.Payload)
		if err := r.account(); err != nil {
			return err
		}
	}
	switch expected := in.expects(); {
	case frame.Type != expected:
		names := [...]string{wire.FrameMethod: "a method", wire.FrameHeader: "a content header", wire.FrameBody: "a content body"}
		return wire.Errorf(wire.UnexpectedFrame, "expected %s on channel %d, not a frame of type %d", names[expected], frame.Channel, frame.Type)
	case expected == wire.FrameMethod:
		return r.readMethod(in, frame)
	case expected == wire.FrameHeader:
		return r.readHeader(in, frame)
	}
	return r.readBody(in, frame.Channel, frame.Payload)
}

func (in *inbound) expects() byte {
	switch {
	case in.publish == nil:
		return wire.FrameMethod
	case in.missing == 0:
		return wire.FrameHeader
	}
	return wire.FrameBody
}

func parseMethod(payload []byte) (wire.Method, *wire.Error) {
	m, err := wire.ParseMethod(payload)
	switch {
	case errors.Is(err, wire.ErrUnknownMethod):
		return nil, wire.Errorf(wire.NotImplemented, "%v", err)
	case err != nil:
		return nil, wire.Errorf(wire.FrameError, "%v", err)
	}
	return m, nil
}

func (r *receiver) readMethod(in *inbound, frame wire.Frame) error {
	method, problem := parseMethod(frame.Payload)
	if problem != nil {
		return problem
	}
	command := broker.Command{Channel: frame.Channel, Method: method}
	switch m := method.(type) {
	case *wire.BasicPublish:
		in.publish = m
		return nil
	case *wire.BasicConsume:
		if m.Queue == message.DirectReplyTo {
			in.replyAddress = message.DirectReplyTo + "." + cryptorand.Text()
			command.ReplyAddress = in.replyAddress
		}
	case *wire.ChannelClose, *wire.ChannelCloseOk:
		delete(r.channels, frame.Channel)
	case *wire.BasicQos:
		command.ReachConsumers = r.celery.seen.Load()
	case *wire.QueueDeclare:
		command.Err = checkUTF8(m.Queue)
	case *wire.ExchangeDeclare:
		command.Err = checkUTF8(m.Exchange)
	case *wire.ConnectionClose:
		r.leaving = frame.Channel == 0
	case *wire.ConnectionCloseOk:
		if r.closing.begun.Load() {
			return errClosed
		}
	}
	r.add(command)
	return nil
}

func checkUTF8(name string) *wire.Error {
	if utf8.ValidString(name) {
		return nil
	}
	return wire.Errorf(wire.FrameError, "the name %q is not UTF-8", name)
}

func (r *receiver) readHeader(in *inbound, frame wire.Frame) error {
	size, properties, err := wire.ParseContentHeader(frame.Payload)
	if err != nil {
		return wire.Errorf(wire.FrameError, "%v", err)
	}
	var problem *wire.Error
	if limit := r.options.MaxMessageSize; size > uint64(limit) {
		problem = wire.Errorf(wire.PreconditionFailed, "message size %d is larger than configured max size %d", size, limit)
	} else if in.message, problem = message.Begin(in.publish, properties, int(size), r.salt(), in.replyAddress); problem == nil {
		problem = in.message.CheckHeaders()
	}
	if problem != nil {
		in.message = nil
		r.add(broker.Command{Channel: frame.Channel, Method: in.publish, Err: problem})
	} else {
		r.partial += memoryOf(in.message)
	}
	in.missing = size
	return r.readBody(in, frame.Channel, nil)
}

func (r *receiver) salt() (salt message.Salt) {
	if r.salts == nil {
		var seed [32]byte
		_, _ = cryptorand.Read(seed[:])
		r.salts = rand.NewChaCha8(seed)
	}
	_, _ = r.salts.Read(salt[:])
	return salt
}

func memoryOf(m *message.Message) int { return cap(m.Payload) + m.Parsed }

func (r *receiver) readBody(in *inbound, channel uint16, part []byte) error {
	if uint64(len(part)) > in.missing {
		return wire.Errorf(wire.FrameError, "the body on channel %d is longer than its header says", channel)
	}
	in.missing -= uint64(len(part))
	r.memory.advance(len(part))
	if m := in.message; m != nil {
		r.partial -= memoryOf(m)
		m.Append(part)
		if in.missing == 0 {
			m.Seal()
			r.whole += memoryOf(m)
			r.add(broker.Command{Channel: channel, Method: in.publish, Message: m})
		} else if r.partial += memoryOf(m); r.partial > maxPartial*(r.options.MaxMessageSize+2*frameMax) {
			return wire.Errorf(wire.ResourceError, "too many half-sent messages at once, of %d bytes together", r.partial)
		}
	}
	if in.missing == 0 {
		in.publish, in.message = nil, nil
	}
	return r.account()
}
