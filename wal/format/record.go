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
	lead, elapsed := d.uvarint(), d.uvarint()
	var payloadSize uint64
	if lead&flagHasPayload != 0 {
		payloadSize = d.uvarint()
	}
	size := lead >> flagBits
	if d.Err != nil || size > uint64(len(d.rest)) || payloadSize > MaxBlockSize || elapsed > uint64(math.MaxInt64-d.Record.Time) {
		d.Err = ErrMalformedRecord
		return false
	}
	d.left--
	d.Record.Number++
	d.Record.Time += int64(elapsed)
	d.Record.EndsCommand = lead&flagEndsCommand != 0
	d.Record.HasPayload = lead&flagHasPayload != 0
	d.Record.Body, d.rest = d.rest[:size:size], d.rest[size:]
	d.payloadSize = int(payloadSize)
	return true
}

func (d *RecordDecoder) uvarint() uint64 {
	if b := d.rest; len(b) >= 2 {
		if b[0] < 0x80 {
			d.rest = b[1:]
			return uint64(b[0])
		}
		if b[1] < 0x80 {
			d.rest = b[2:]
			return uint64(b[0]&0x7f) | uint64(b[1])<<7
		}
	}
	v, n := binary.Uvarint(d.rest)
	if n <= 0 {
		d.Err = ErrMalformedRecord
		return 0
	}
	d.rest = d.rest[n:]
	return v
}
