package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// ErrFrame is wrapped by every error that means the stream is not a series of valid
// frames. Nothing further can be read from such a stream.
var ErrFrame = errors.New("bad frame")

// ErrIdle is for a Reader's source to return when it has waited a while for bytes. The Reader then shrinks its buffer,
// and reads again.
var ErrIdle = errors.New("idle")

// FreeBuffer is the size that a Reader's buffer may have without asking its Quota.
const FreeBuffer = 2 << 10

// A Quota bounds the buffers of many Readers.
type Quota interface {
	Take(bytes int) bool
	Give(bytes int)
}

const (
	defaultFrameMax = 128 << 10
	largestPayload  = math.MaxInt32 - FrameOverhead

	minBuffer = 512
	maxBuffer = 256 << 10
	// shrinkAfter is how many reads in a row must leave the buffer three quarters
	// empty before it is halved.
	shrinkAfter = 64
)

// Reader cuts a stream into frames without copying them.
//
// Its buffer starts at 512 bytes and doubles whenever a read fills it: up to 256 KiB,
// or further if a single frame needs that. So memory grows with the bytes that a peer has
// sent, never a size that it claims. A run of small reads halves the buffer, and a
// heartbeat with nothing after it, the sign of an idle peer, resets it.
type Reader struct {
	src        io.Reader
	quota      Quota
	taken      int // of the quota
	payloadMax uint32

	buf        []byte
	start, end int // buf[start:end] is read but not yet returned
	smallReads int
	idle       bool // the last frame was a heartbeat
}

// NewReader reads frames from src, with a frame-max of 128 KiB. The protocol header
// must already have been consumed.
func NewReader(src io.Reader) *Reader {
	return &Reader{src: src, payloadMax: defaultFrameMax, buf: make([]byte, minBuffer)}
}

// SetFrameMax sets the size limit; 0 lifts it. As in RabbitMQ the limit applies to
// the payload, because some clients forget to count the 8 bytes around it.
func (r *Reader) SetFrameMax(frameMax uint32) {
	if frameMax == 0 {
		frameMax = largestPayload
	}
	r.payloadMax = min(frameMax, largestPayload)
}

// SetQuota lets the buffer grow past FreeBuffer only if the quota has room, or for as long as one frame needs it. Peek
// shows the caller such a frame first. The caller must call Release when it is done.
func (r *Reader) SetQuota(q Quota) { r.quota = q }

// Release returns the Reader's buffer to its quota. The Reader must not be used again.
func (r *Reader) Release() {
	if r.quota != nil {
		r.quota.Give(r.taken)
	}
	r.buf, r.taken = nil, 0
}

// Size returns the size of the buffer.
func (r *Reader) Size() int { return len(r.buf) }

// Peek returns the next frame without its payload, and the payload's size.
func (r *Reader) Peek() (Frame, int, error) {
	if err := r.fill(frameHeadSize); err != nil {
		return Frame{}, 0, err
	}
	size, err := r.frameSize()
	return Frame{Type: r.buf[r.start], Channel: binary.BigEndian.Uint16(r.buf[r.start+1:])}, size - FrameOverhead, err
}

// Stream consumes the frame that Peek has returned, without needing room for it. Its payload
// is copied to dst, which must have its size, or with nil thrown away. An error ends the stream.
// arrived, unless it is nil, is told the size of each piece of the payload.
func (r *Reader) Stream(dst []byte, arrived func(bytes int)) error {
	size, err := r.frameSize()
	if err != nil {
		return err
	}
	r.start, r.idle = r.start+frameHeadSize, false
	for done, size := 0, size-FrameOverhead; done < size && err == nil; {
		n := min(r.end-r.start, size-done)
		switch {
		case n > 0 && dst != nil:
			r.start += copy(dst[done:], r.buf[r.start:r.start+n])
		case n > 0:
			r.start += n
		case dst != nil && size-done >= len(r.buf):
			if n, err = r.src.Read(dst[done:]); errors.Is(err, ErrIdle) {
				r.resize(minBuffer, 0)
				err = nil
			}
		default:
			err = r.fill(1)
		}
		if done += n; arrived != nil {
			arrived(n)
		}
	}
	if err == nil {
		err = r.fill(1)
	}
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	r.start++
	return checkEnd(r.buf[r.start-1])
}

func checkEnd(last byte) error {
	if last != frameEnd {
		return fmt.Errorf("%w: it ends in %#02x instead of %#02x", ErrFrame, last, frameEnd)
	}
	return nil
}

// Next returns the next frame, whose payload is valid until the next call. The end
// of the stream is io.EOF between frames and io.ErrUnexpectedEOF inside one. After
// another error from the source, such as a timeout, Next may be called again.
func (r *Reader) Next() (Frame, error) {
	if err := r.fill(frameHeadSize); err != nil {
		return Frame{}, err
	}
	size, err := r.frameSize()
	if err != nil {
		return Frame{}, err
	}
	if err := r.fill(size); err != nil {
		return Frame{}, err
	}
	b := r.buf[r.start : r.start+size]
	last := size - 1
	if err := checkEnd(b[last]); err != nil {
		return Frame{}, err
	}
	r.start += size
	if r.overdrawn() {
		r.resize(FreeBuffer, 0)
	}
	r.idle = b[0] == FrameHeartbeat
	return Frame{Type: b[0], Channel: binary.BigEndian.Uint16(b[1:]), Payload: b[frameHeadSize:last:last]}, nil
}

// Buffered reports whether Next would return without reading from the source.
func (r *Reader) Buffered() bool {
	if r.end-r.start < frameHeadSize {
		return false
	}
	size, err := r.frameSize()
	return err != nil || r.end-r.start >= size
}

// frameSize checks the buffered head of the next frame and returns its whole size.
func (r *Reader) frameSize() (int, error) {
	head := r.buf[r.start:]
	switch head[0] {
	case FrameMethod, FrameHeader, FrameBody, FrameHeartbeat:
	default:
		return 0, fmt.Errorf("%w: unknown type %d", ErrFrame, head[0])
	}
	size := binary.BigEndian.Uint32(head[frameSizeOffset:])
	if size > r.payloadMax {
		return 0, fmt.Errorf("%w: its %d bytes exceed the frame-max of %d", ErrFrame, size, r.payloadMax)
	}
	return int(size) + FrameOverhead, nil
}

// fill reads until need bytes are buffered.
func (r *Reader) fill(need int) error {
	for r.end-r.start < need {
		r.makeRoom(need)
		n, err := r.src.Read(r.buf[r.end:])
		r.end += n
		if r.end > len(r.buf)/4 {
			r.smallReads = 0
		} else {
			r.smallReads++
		}
		if errors.Is(err, ErrIdle) {
			r.resize(minBuffer, need)
		} else if err != nil && r.end-r.start < need {
			if errors.Is(err, io.EOF) && r.end > r.start {
				return io.ErrUnexpectedEOF
			}
			return err
		}
	}
	return nil
}

// makeRoom moves the unread bytes, fewer than need, to the front of a buffer that
// suits the traffic and has space after them.
func (r *Reader) makeRoom(need int) {
	size := len(r.buf)
	switch {
	case r.idle && r.start == r.end:
		size = minBuffer
	case r.end == size:
		size = max(size, min(2*size, max(maxBuffer, need)))
	case r.smallReads >= shrinkAfter:
		size = max(size/2, minBuffer)
		r.smallReads = 0
	}
	r.resize(size, need)
}

// resize moves the unread bytes to the front of a buffer of about that size, which has space after them if they are fewer than need.
func (r *Reader) resize(size, need int) {
	unread := r.buf[r.start:r.end]
	if size <= len(unread) {
		size = max(len(unread), min(2*len(unread), need))
	}
	if r.quota != nil && size != len(r.buf) {
		switch wanted := max(size-FreeBuffer, 0); {
		case wanted <= r.taken:
			r.quota.Give(r.taken - wanted)
			r.taken = wanted
		case r.quota.Take(wanted - r.taken):
			r.taken = wanted
		default:
			size = max(min(size, need), FreeBuffer+r.taken, len(unread))
		}
	}
	if size != len(r.buf) {
		r.buf = make([]byte, size)
	} else if r.start == 0 {
		return
	}
	r.start, r.end = 0, copy(r.buf, unread)
}

// overdrawn reports whether the buffer has grown past its quota, for the sake of one frame.
func (r *Reader) overdrawn() bool { return r.quota != nil && len(r.buf) > FreeBuffer+r.taken }
