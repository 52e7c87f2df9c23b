// Package wire encodes and decodes the frames and methods of AMQP 0-9-1 as RabbitMQ
// speaks it, in both directions. Package field has the values inside them, and the rules
// for parsers and Append functions. It is not a promised API.
package wire

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/spoormq/spoor/internal/record/field"
)

// ProtocolHeader is what a client sends before its first frame.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

// Frame is the unit on the wire: type, channel, payload size, payload, end byte.
type Frame struct {
	Type    byte
	Channel uint16
	Payload []byte
}

// The frame types.
const (
	FrameMethod    = 1
	FrameHeader    = 2
	FrameBody      = 3
	FrameHeartbeat = 8
)

const (
	frameSizeOffset = 3
	frameHeadSize   = 7
	frameEnd        = 0xCE
	// contentHeaderSize counts the class, the weight and the body size.
	contentHeaderSize = 12
	// classBasic is the only class whose methods have content.
	classBasic = 60
)

// FrameOverhead is what a frame takes besides its payload.
const FrameOverhead = frameHeadSize + 1

// AppendContent appends a header frame and the body, cut into frames of at most
// frameMax bytes. The protocol cannot cut a header frame, so that one may be larger.
// A frameMax with no room for a payload, such as 0, means no limit.
func AppendContent(dst []byte, channel uint16, frameMax uint32, rawProperties, body []byte) []byte {
	dst = AppendContentHeader(dst, channel, len(body), rawProperties)
	room := math.MaxInt32
	if frameMax > FrameOverhead {
		room = int(min(frameMax-FrameOverhead, math.MaxInt32))
	}
	for part := range slices.Chunk(body, room) {
		dst = EndFrame(append(BeginBody(dst, channel, len(part)), part...))
	}
	return dst
}

// AppendContentHeader appends the header frame for a body of bodySize bytes.
func AppendContentHeader(dst []byte, channel uint16, bodySize int, rawProperties []byte) []byte {
	return EndFrame(append(BeginContentHeader(dst, channel, bodySize, len(rawProperties)), rawProperties...))
}

// BeginContentHeader appends a header frame up to its properties. The caller appends those, and calls EndFrame.
func BeginContentHeader(dst []byte, channel uint16, bodySize, propertiesSize int) []byte {
	dst = append(beginSized(dst, FrameHeader, channel, contentHeaderSize+propertiesSize), 0, classBasic, 0, 0)
	return binary.BigEndian.AppendUint64(dst, uint64(bodySize))
}

// BeginBody appends the beginning of a body frame. The caller appends size bytes, and calls EndFrame.
func BeginBody(dst []byte, channel uint16, size int) []byte {
	return beginSized(dst, FrameBody, channel, size)
}

// EndFrame appends a frame's last byte.
func EndFrame(dst []byte) []byte { return append(dst, frameEnd) }

func beginSized(dst []byte, frameType byte, channel uint16, size int) []byte {
	return binary.BigEndian.AppendUint32(append(dst, frameType, byte(channel>>8), byte(channel)), uint32(size))
}

// AppendHeartbeat appends a heartbeat frame.
func AppendHeartbeat(dst []byte) []byte { return EndFrame(beginSized(dst, FrameHeartbeat, 0, 0)) }

// ParseContentHeader splits the payload of a header frame. rawProperties aliases it,
// and is checked only by ParseProperties.
func ParseContentHeader(payload []byte) (bodySize uint64, rawProperties []byte, err error) {
	if len(payload) < contentHeaderSize+2 {
		return 0, nil, fmt.Errorf("content header: %w", field.ErrTruncated)
	}
	if class := binary.BigEndian.Uint16(payload); class != classBasic {
		return 0, nil, fmt.Errorf("content header: class is %d, but only class %d has content", class, classBasic)
	}
	return binary.BigEndian.Uint64(payload[4:]), payload[contentHeaderSize:], nil
}
