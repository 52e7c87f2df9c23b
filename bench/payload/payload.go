// Package payload makes the message bodies of a benchmark, and checks them on delivery.
//
// It is not a promised API.
package payload

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/internal/record/field"
)

// A Stamp starts every body, so that a delivery can be checked and timed without a look-up. It takes 16
// bytes, hex-encoded in a JSON body: publisher (2), sequence (4), nanoseconds since the start of the run
// (6), and a CRC-32C (4) of the rest of the body followed by those three fields.
type Stamp struct {
	Publisher, Sequence int
	At                  time.Duration
}

const (
	stampSize = 16
	jsonOpen  = `{"id":"`

	// PoolBytes of distinct bodies are sent before any repeats. That exceeds the window of a broker's
	// compressor, which would otherwise compress them unrealistically well.
	PoolBytes  = 8 << 20
	poolBodies = 1 << 16
)

// MinSize returns the size of the smallest body.
func MinSize(json bool) int {
	if json {
		return 64
	}
	return stampSize
}

// A Pool is the pregenerated bodies and properties of a workload's messages. It is read-only.
type Pool struct {
	json       bool
	size       int
	tails      [][]byte // bodies without their heads, which contain the stamps
	sums       []uint32 // the CRC of each tail
	Properties []byte
	crc        *crc32.Table

	// The encoded bytes before and after a body that fits in one frame.
	opening []byte
	closing byte
}

// NewPool returns the bodies for up to the given number of messages: JSON documents, or random bytes.
func NewPool(json bool, size, messages int) *Pool {
	p := &Pool{json: json, size: size, crc: crc32.MakeTable(crc32.Castagnoli)}
	properties := p.BaseProperties()
	p.Properties = field.AppendProperties(nil, &properties)
	frames := wire.AppendContent(nil, client.Channel, 0, p.Properties, make([]byte, size))
	p.opening, p.closing = bytes.Clone(frames[:len(frames)-size-1]), frames[len(frames)-1]
	source := rand.NewChaCha8([32]byte{}) // every run sends the same bytes
	for range min(max(PoolBytes/size, 2), poolBodies, messages) {
		tail := make([]byte, size-p.headSize())
		if json {
			fillJSON(tail, rand.New(source))
		} else {
			_, _ = source.Read(tail) // it never fails
		}
		p.tails, p.sums = append(p.tails, tail), append(p.sums, crc32.Checksum(tail, p.crc))
	}
	return p
}

// BaseProperties returns the properties that every message has.
func (p *Pool) BaseProperties() field.Properties {
	return field.Properties{Present: field.HasContentType | field.HasDeliveryMode, ContentType: p.contentType(), DeliveryMode: client.Persistent}
}

func (p *Pool) headSize() int {
	if p.json {
		return len(jsonOpen) + hex.EncodedLen(stampSize)
	}
	return stampSize
}

func (p *Pool) contentType() string {
	if p.json {
		return "application/json"
	}
	return "application/octet-stream"
}

// propertiesIntact allows for a broker that adds properties of its own.
func (p *Pool) propertiesIntact(raw []byte) bool {
	if bytes.Equal(raw, p.Properties) {
		return true
	}
	got, err := field.ParseProperties(raw)
	return err == nil && got.ContentType == p.contentType() && got.DeliveryMode == client.Persistent
}

// Stamper writes and checks bodies for one goroutine, without allocating.
type Stamper struct {
	*Pool
	raw      [stampSize]byte
	buf      []byte
	received []byte // assembles a body of several frames
}

// Body returns the pool's nth body with the given stamp. It is valid until the next call.
func (s *Stamper) Body(n int, st Stamp) []byte {
	n %= len(s.tails)
	s.buf = append(s.head(st, s.sums[n]), s.tails[n]...)
	return s.buf
}

// AppendContent appends a message's header and body frames. A body that fits one
// frame is copied only once.
func (s *Stamper) AppendContent(out []byte, frameMax uint32, n int, st Stamp) []byte {
	if s.size+wire.FrameOverhead > int(frameMax) {
		return wire.AppendContent(out, client.Channel, frameMax, s.Properties, s.Body(n, st))
	}
	return append(s.AppendBody(append(out, s.opening...), n, st), s.closing)
}

// AppendBody appends the pool's nth body with the given stamp.
func (s *Stamper) AppendBody(out []byte, n int, st Stamp) []byte {
	n %= len(s.tails)
	return append(append(out, s.head(st, s.sums[n])...), s.tails[n]...)
}

func (s *Stamper) head(st Stamp, tailSum uint32) []byte {
	binary.BigEndian.PutUint64(s.raw[4:], uint64(st.At)) // the sequence overwrites its top two bytes
	binary.BigEndian.PutUint16(s.raw[0:], uint16(st.Publisher))
	binary.BigEndian.PutUint32(s.raw[2:], uint32(st.Sequence))
	binary.BigEndian.PutUint32(s.raw[12:], crc32.Update(tailSum, s.crc, s.raw[:12]))
	if s.json {
		s.buf = hex.AppendEncode(append(s.buf[:0], jsonOpen...), s.raw[:])
	} else {
		s.buf = append(s.buf[:0], s.raw[:]...)
	}
	return s.buf
}

// Check returns a body's stamp, if the body is as it was sent.
func (s *Stamper) Check(body []byte) (st Stamp, intact bool) {
	if len(body) != s.size {
		return Stamp{}, false
	}
	head, tail := body[:s.headSize()], body[s.headSize():]
	if !s.json {
		copy(s.raw[:], head)
	} else if _, err := hex.Decode(s.raw[:], head[len(jsonOpen):]); err != nil {
		return Stamp{}, false
	}
	st = Stamp{
		Publisher: int(binary.BigEndian.Uint16(s.raw[0:])),
		Sequence:  int(binary.BigEndian.Uint32(s.raw[2:])),
		At:        time.Duration(binary.BigEndian.Uint64(s.raw[4:]) & (1<<48 - 1)),
	}
	return st, bytes.Equal(head, s.head(st, crc32.Checksum(tail, s.crc)))
}

// Read reads the body frames that follow a content header, and checks the body and the properties.
func (s *Stamper) Read(c *client.Conn, size int, properties []byte) (st Stamp, intact bool, err error) {
	propertiesIntact := s.propertiesIntact(properties) // before the next read overwrites them
	body := s.received[:0]
	for len(body) < size {
		part, err := c.ReadFrame(wire.FrameBody)
		if err != nil {
			return Stamp{}, false, err
		}
		if len(body) == 0 && len(part) == size {
			body = part
		} else {
			body = append(body, part...)
			s.received = body
		}
	}
	st, intact = s.Check(body)
	return st, intact && propertiesIntact, nil
}

const words = "oak steel linen copper compact folding wireless outdoor classic travel lamp chair kettle jacket " +
	"cable shelf bottle blanket speaker basket please leave deliver after before ring twice gift wrap door"

// fillJSON completes the document that the head starts: as much of an order as fits, then a note that pads
// it to size.
func fillJSON(tail []byte, r *rand.Rand) {
	const noteOpen, noteClose = `,"note":"`, `"}`
	vocabulary := strings.Fields(words)
	word := func() string { return vocabulary[r.IntN(len(vocabulary))] }
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }

	doc := append(tail[:0], '"')
	add := func(reserve int, format string, args ...any) bool {
		part := fmt.Sprintf(format, args...)
		fits := len(doc)+len(part)+reserve+len(noteOpen)+len(noteClose) <= len(tail)
		if fits {
			doc = append(doc, part...)
		}
		return fits
	}
	add(0, `,"type":"order.%s","created_at":"2026-03-14T09:%02d:%02d.%03dZ","trace_id":"%016x"`,
		pick("created", "paid", "shipped", "cancelled"), r.IntN(60), r.IntN(60), r.IntN(1000), r.Uint64())
	add(0, `,"customer":{"id":%d,"email":"%s.%s%d@example.com","country":"%s","returning":%t}`,
		r.IntN(1e7), word(), word(), r.IntN(100), pick("DE", "US", "BR", "JP", "IN", "FR"), r.IntN(2) == 0)
	if add(1, `,"items":[`) {
		separator := ""
		for add(1, `%s{"id":"%016x%016x","sku":"SKU-%06d","name":"%s %s","quantity":%d,"unit_price":%d.%02d,"currency":"EUR","warehouse":"%s"}`,
			separator, r.Uint64(), r.Uint64(), r.IntN(1e6), word(), word(), 1+r.IntN(5), r.IntN(300), r.IntN(100), pick("north", "south", "harbour")) {
			separator = ","
		}
		doc = append(doc, ']')
	}
	end := len(tail) - len(noteClose)
	for n := len(append(doc, noteOpen...)); n < end; {
		n += copy(tail[n:end], word()+" ")
	}
	copy(tail[end:], noteClose)
}
