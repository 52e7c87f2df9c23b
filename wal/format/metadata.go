package format

import (
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
)

const positionSize = 48

var errMetadataChecksum = errors.New("the file fails its checksum")

// encodeMetadata returns the bytes of a metadata file: magic, version, log id, body, checksum.
func encodeMetadata(magic string, logID [16]byte, body []byte) []byte {
	b := le.AppendUint16([]byte(magic), version)
	b = append(append(b, logID[:]...), body...)
	return le.AppendUint32(b, checksum(b))
}

func decodeMetadata(magic string, b []byte) (logID [16]byte, body []byte, _ error) {
	n := len(b) - 4
	switch {
	case n < 6 || string(b[:4]) != magic || checksum(b[:n]) != le.Uint32(b[n:]):
		return logID, nil, errMetadataChecksum
	case le.Uint16(b[4:]) != version:
		return logID, nil, newerFormat("format version", int(le.Uint16(b[4:])))
	case n < 22:
		return logID, nil, errMetadataChecksum
	}
	return [16]byte(b[6:]), b[22:n], nil
}

func (p Position) appendTo(b []byte) []byte {
	return append(le.AppendUint64(le.AppendUint64(b, p.Block), p.Record), p.Chain[:]...)
}

func decodePosition(b []byte) Position {
	return Position{Block: le.Uint64(b), Record: le.Uint64(b[8:]), Chain: [32]byte(b[16:])}
}

const cleanStopMagic = "SPCS"

// CleanStop is the mark that a writer leaves beside the segments when it stops. It proves that the last block was committed, so a
// fault in that block is damage and not a torn tail. The next writer removes it before its first write.
type CleanStop struct {
	LogID [16]byte
	End   Position
}

// Encode returns the bytes of the mark's file.
func (m *CleanStop) Encode() []byte {
	return encodeMetadata(cleanStopMagic, m.LogID, m.End.appendTo(nil))
}

// DecodeCleanStop decodes and checks a clean-stop mark.
func DecodeCleanStop(b []byte) (*CleanStop, error) {
	id, body, err := decodeMetadata(cleanStopMagic, b)
	switch {
	case errors.Is(err, errMetadataChecksum):
		return nil, errors.New("the clean-stop mark fails its checksum (without this file, the log opens as after a crash)")
	case err != nil:
		return nil, err
	case len(body) != positionSize:
		return nil, errors.New("the clean-stop mark has the wrong size")
	}
	return &CleanStop{LogID: id, End: decodePosition(body)}, nil
}

const erasureMagic = "SPER"

// EncodeErasure returns an erasure list of record numbers, which must be in ascending order.
func EncodeErasure(logID [16]byte, numbers []uint64) []byte {
	var body []byte
	var previous uint64
	for _, n := range numbers {
		body, previous = binary.AppendUvarint(body, n-previous), n
	}
	return encodeMetadata(erasureMagic, logID, body)
}

// DecodeErasure decodes and checks an erasure list, which must belong to the given log unless logID is nil.
func DecodeErasure(file []byte, logID *[16]byte) (numbers []uint64, _ error) {
	id, body, err := decodeMetadata(erasureMagic, file)
	if err == nil && logID != nil && id != *logID {
		err = errors.New("this erasure list belongs to another log")
	}
	d := RecordDecoder{rest: body, Err: err}
	for n := uint64(0); d.Err == nil && len(d.rest) > 0; {
		n += d.uvarint()
		numbers = append(numbers, n)
	}
	return numbers, d.Err
}

const (
	logStartMagic = "SPHZ"
	logStartSize  = positionSize + 24
	rangeSize     = 16
)

// Kept says how much of its history a log still has. The zero value is all of it.
type Kept struct {
	// Base is the record after which history begins. Its snapshot is kept. Time is that record's time.
	Base uint64
	Time int64
	// Payloads is the last record whose payload may have been dropped. It is at least Base.
	Payloads uint64
}

// LogStart says where a truncated log begins. Its file is named "horizon", since it has the two horizons of retention: see [Kept].
type LogStart struct {
	Kept
	LogID [16]byte
	// Removed is the end of the last block that has been removed. It is at or before Base.
	Removed Position
	// Relics encodes each range of records that a relic file must cover. Without it, a lost relic file would look like history
	// that retention had removed.
	Relics string
}

// AppendRelicRange appends one range of records in the form of [LogStart.Relics].
func AppendRelicRange(dst []byte, first, last uint64) []byte {
	return le.AppendUint64(le.AppendUint64(dst, first), last)
}

// RelicRanges yields the first and last record of each range that a relic file must cover.
func (h *LogStart) RelicRanges() iter.Seq2[uint64, uint64] {
	return func(yield func(first, last uint64) bool) {
		for r := range slices.Chunk([]byte(h.Relics), rangeSize) {
			if !yield(le.Uint64(r), le.Uint64(r[8:])) {
				return
			}
		}
	}
}

// Encode returns the bytes of the log start file.
func (h *LogStart) Encode() []byte {
	b := le.AppendUint64(h.Removed.appendTo(nil), h.Base)
	b = le.AppendUint64(le.AppendUint64(b, uint64(h.Time)), h.Payloads)
	return encodeMetadata(logStartMagic, h.LogID, append(b, h.Relics...))
}

// DecodeLogStart decodes and checks a log start file.
func DecodeLogStart(data []byte) (LogStart, error) {
	id, b, err := decodeMetadata(logStartMagic, data)
	if err != nil {
		return LogStart{}, err
	}
	if len(b) < logStartSize || (len(b)-logStartSize)%rangeSize != 0 {
		return LogStart{}, errors.New("the horizon file has the wrong size")
	}
	h := LogStart{LogID: id, Removed: decodePosition(b), Relics: string(b[logStartSize:])}
	b = b[positionSize:]
	h.Base, h.Time, h.Payloads = le.Uint64(b), int64(le.Uint64(b[8:])), le.Uint64(b[16:])
	if h.Removed.Record > h.Base || h.Base > h.Payloads {
		return LogStart{}, errors.New("the horizon file contains impossible numbers")
	}
	return h, nil
}

const (
	voteMagic = "SPVT"
	voteSize  = 40
)

// BlockID identifies a block of a cluster's log by Raft term and index. Of two logs, the one whose last BlockID is greater has all
// of the other's committed blocks.
type BlockID struct{ Term, Index uint64 }

// Compare orders by term, and then by index.
func (s BlockID) Compare(t BlockID) int {
	return cmp.Or(cmp.Compare(s.Term, t.Term), cmp.Compare(s.Index, t.Index))
}

// Vote is the Raft state that a node must remember. It is stored in the log's directory, so that the two are only lost together: a
// node that has lost its log is a new node.
type Vote struct {
	// Node is this node's id, Term the latest term that it knows of, and For the node that it voted for in that term, or 0.
	Node, Term, For uint64
	// MaybeLost is the last block that the log may have had before a torn tail was cut, or zero.
	MaybeLost BlockID
}

// Encode returns the bytes of the vote file.
func (v Vote) Encode(logID [16]byte) []byte {
	var body []byte
	for _, n := range [...]uint64{v.Node, v.Term, v.For, v.MaybeLost.Term, v.MaybeLost.Index} {
		body = le.AppendUint64(body, n)
	}
	return encodeMetadata(voteMagic, logID, body)
}

// DecodeVote decodes a vote file, which must belong to the given log unless logID is nil.
func DecodeVote(data []byte, logID *[16]byte) (Vote, error) {
	id, b, err := decodeMetadata(voteMagic, data)
	if err == nil && (logID != nil && id != *logID || len(b) != voteSize) {
		err = errors.New("this vote file does not belong to the log in its directory")
	}
	if err != nil {
		return Vote{}, err
	}
	return Vote{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:]), BlockID{le.Uint64(b[24:]), le.Uint64(b[32:])}}, nil
}
