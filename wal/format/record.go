package format

import (
	"encoding/binary"
	"errors"
	"math"
)

// Record is one entry of the log.
type Record struct {
	Number uint64
	// Time is in microseconds since 1970, and never less than an earlier record's.
	Time int64
	// EndsCommand says that the log may be cut after this record.
	EndsCommand bool
	Body        []byte
	HasPayload  bool
}

// A record is stored as uvarints and its body:
//
//	len(body)<<2 | flags, time since the record before, [len(payload)], body
const (
	flagEndsCommand = 1 << iota
	flagHasPayload
	flagBits = iota

	minRecordSize = 2
)

// ErrMalformedRecord reports a records section that has the right checksum but cannot be decoded.
var ErrMalformedRecord = errors.New("a block's records are malformed")

// AppendRecord appends an encoded record. elapsed is the time since the block's previous record.
func AppendRecord(dst []byte, r *Record, elapsed int64, payloadSize int) []byte {
	lead := uint64(len(r.Body)) << flagBits
	if r.EndsCommand {
		lead |= flagEndsCommand
	}
	if r.HasPayload {
		lead |= flagHasPayload
	}
	dst = binary.AppendUvarint(dst, lead)
	dst = binary.AppendUvarint(dst, uint64(elapsed))
	if r.HasPayload {
		dst = binary.AppendUvarint(dst, uint64(payloadSize))
	}
	return append(dst, r.Body...)
}

// RecordDecoder steps through the records of one block.
type RecordDecoder struct {
	Record      Record
	payloadSize int
	Err         error

	rest []byte
	left uint32
}

// NewRecordDecoder returns a decoder for the records section of a written block.
func NewRecordDecoder(h *Header, records []byte) RecordDecoder {
	return RecordDecoder{Record: Record{Number: h.First - 1, Time: h.Time}, rest: records, left: h.Count}
}

// Next decodes a record. Once it returns false, Err is nil if the records filled their section exactly.
func (d *RecordDecoder) Next() bool {
	if d.left == 0 {
		if len(d.rest) > 0 {
			d.Err = ErrMalformedRecord
		}
		return false
	}
	rest := d.rest
	lead, at := uvarintAt(rest, 0)
	elapsed, at := uvarintAt(rest, at)
	var payloadSize uint64
	if lead&flagHasPayload != 0 {
		payloadSize, at = uvarintAt(rest, at)
	}
	size := lead >> flagBits
	if at > len(rest) || size > uint64(len(rest)-at) || payloadSize > MaxBlockSize || elapsed > uint64(math.MaxInt64-d.Record.Time) {
		d.Err = ErrMalformedRecord
		return false
	}
	end := at + int(size)
	d.left--
	d.Record.Number++
	d.Record.Time += int64(elapsed)
	d.Record.EndsCommand = lead&flagEndsCommand != 0
	d.Record.HasPayload = lead&flagHasPayload != 0
	d.Record.Body, d.rest = rest[at:end:end], rest[end:]
	d.payloadSize = int(payloadSize)
	return true
}

func (d *RecordDecoder) uvarint() uint64 {
	v, at := uvarintAt(d.rest, 0)
	if at > len(d.rest) {
		d.Err = ErrMalformedRecord
		return 0
	}
	d.rest = d.rest[at:]
	return v
}

// uvarintAt returns the uvarint at an offset, and the offset after it. That is beyond len(b) if there is none, so one check serves
// several calls.
func uvarintAt(b []byte, at int) (v uint64, _ int) {
	for shift := 0; at < len(b); shift += 7 {
		c := b[at]
		if shift == 63 && c > 1 {
			break
		}
		v |= uint64(c&0x7f) << (shift & 63)
		if at++; c < 0x80 {
			return v, at
		}
	}
	return 0, len(b) + 1
}
