package bench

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
	"github.com/spoormq/spoor/internal/record/field"
)

// stamp opens every body, so that a delivery can be judged and timed by itself. It
// takes 16 bytes, in hex inside JSON: publisher (2), sequence (4), nanoseconds since
// the start (6), and a CRC-32C of the rest of the body and then of these (4).
type stamp struct {
	publisher, sequence int
	at                  time.Duration
}

const (
	stampSize  = 16
	jsonOpen   = `{"id":"`
	persistent = 2

	// poolBytes of distinct bodies are sent before one repeats: more than the window
	// of a broker's compressor, which would otherwise have it too easy.
	poolBytes  = 8 << 20
	poolBodies = 1 << 16
)

func (b Body) headSize() int {
	if b == JSON {
		return len(jsonOpen) + hex.EncodedLen(stampSize)
	}
	return stampSize
}

func (b Body) minSize() int {
	if b == JSON {
		return 64
	}
	return stampSize
}

// catalogue holds what all of a workload's messages are made from. It is read-only.
type catalogue struct {
	kind       Body
	size       int
	tails      [][]byte // bodies without their heads
	sums       []uint32 // of the tails
	properties []byte
	crc        *crc32.Table

	// What lies before and after a body that fits one frame.
	opening []byte
	closing byte
}

func newCatalogue(w *Workload) *catalogue {
	c := &catalogue{kind: w.Body, size: w.Size, crc: crc32.MakeTable(crc32.Castagnoli)}
	c.properties = field.AppendProperties(nil, &field.Properties{
		Present: field.HasContentType | field.HasDeliveryMode, ContentType: c.contentType(), DeliveryMode: persistent,
	})
	frames := wire.AppendContent(nil, channelID, 0, c.properties, make([]byte, w.Size))
	c.opening, c.closing = bytes.Clone(frames[:len(frames)-w.Size-1]), frames[len(frames)-1]
	source := rand.NewChaCha8([32]byte{}) // every run sends the same bytes
	for range min(max(poolBytes/w.Size, 2), poolBodies, w.Messages) {
		tail := make([]byte, w.Size-w.Body.headSize())
		if w.Body == JSON {
			fillJSON(tail, rand.New(source))
		} else {
			_, _ = source.Read(tail) // it never fails
		}
		c.tails, c.sums = append(c.tails, tail), append(c.sums, crc32.Checksum(tail, c.crc))
	}
	return c
}

func (c *catalogue) contentType() string {
	if c.kind == JSON {
		return "application/json"
	}
	return "application/octet-stream"
}

// propertiesIntact allows for a broker that adds properties of its own.
func (c *catalogue) propertiesIntact(raw []byte) bool {
	if bytes.Equal(raw, c.properties) {
		return true
	}
	p, err := field.ParseProperties(raw)
	return err == nil && p.ContentType == c.contentType() && p.DeliveryMode == persistent
}

// stamper writes and checks bodies for one goroutine, without allocating.
type stamper struct {
	*catalogue
	raw [stampSize]byte
	buf []byte
}

// body is valid until the next call.
func (s *stamper) body(turn int, st stamp) []byte {
	turn %= len(s.tails)
	s.buf = append(s.head(st, s.sums[turn]), s.tails[turn]...)
	return s.buf
}

// appendContent appends a message's header and body frames. A body that fits one
// frame is copied only once.
func (s *stamper) appendContent(out []byte, frameMax uint32, turn int, st stamp) []byte {
	if s.size+wire.FrameOverhead > int(frameMax) {
		return wire.AppendContent(out, channelID, frameMax, s.properties, s.body(turn, st))
	}
	turn %= len(s.tails)
	out = append(out, s.opening...)
	out = append(out, s.head(st, s.sums[turn])...)
	out = append(out, s.tails[turn]...)
	return append(out, s.closing)
}

func (s *stamper) head(st stamp, tailSum uint32) []byte {
	binary.BigEndian.PutUint64(s.raw[4:], uint64(st.at)) // the sequence overwrites its top two bytes
	binary.BigEndian.PutUint16(s.raw[0:], uint16(st.publisher))
	binary.BigEndian.PutUint32(s.raw[2:], uint32(st.sequence))
	binary.BigEndian.PutUint32(s.raw[12:], crc32.Update(tailSum, s.crc, s.raw[:12]))
	if s.kind == JSON {
		s.buf = hex.AppendEncode(append(s.buf[:0], jsonOpen...), s.raw[:])
	} else {
		s.buf = append(s.buf[:0], s.raw[:]...)
	}
	return s.buf
}

// check returns a body's stamp, if the body is as it was sent.
func (s *stamper) check(body []byte) (st stamp, intact bool) {
	if len(body) != s.size {
		return stamp{}, false
	}
	head, tail := body[:s.kind.headSize()], body[s.kind.headSize():]
	if s.kind != JSON {
		copy(s.raw[:], head)
	} else if _, err := hex.Decode(s.raw[:], head[len(jsonOpen):]); err != nil {
		return stamp{}, false
	}
	st = stamp{
		publisher: int(binary.BigEndian.Uint16(s.raw[0:])),
		sequence:  int(binary.BigEndian.Uint32(s.raw[2:])),
		at:        time.Duration(binary.BigEndian.Uint64(s.raw[4:]) & (1<<48 - 1)),
	}
	return st, bytes.Equal(head, s.head(st, crc32.Checksum(tail, s.crc)))
}

const words = "oak steel linen copper compact folding wireless outdoor classic travel lamp chair kettle jacket " +
	"cable shelf bottle blanket speaker basket please leave deliver after before ring twice gift wrap door"

// fillJSON completes the document that a head opens: as much of an order as fits,
// then a note that takes up the remaining bytes.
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
