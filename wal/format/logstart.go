package format

import (
	"errors"
	"iter"
	"slices"
)

const (
	logStartMagic = "SPHZ"
	logStartSize  = positionSize + 24
	rangeSize     = 16
)

// Kept says how much of its history a log still has. The zero value is all of it.
type Kept struct {
	// Base is the record after which history begins. Its snapshot is kept, and
	// Time is its time.
	Base uint64
	Time int64
	// Payloads is the last record whose payload may have been dropped. It is at least Base.
	Payloads uint64
}

// LogStart is the file that says where a shortened log begins.
type LogStart struct {
	Kept
	LogID [16]byte
	// Removed is the end of the last block that has been removed. It is at or before Base.
	Removed Position
	// Relics has, encoded, each range of records that a relic file must cover.
	// Without it, a lost file would pass for history that is no longer kept.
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

func (h *LogStart) Encode() []byte {
	b := le.AppendUint64(h.Removed.appendTo(nil), h.Base)
	b = le.AppendUint64(le.AppendUint64(b, uint64(h.Time)), h.Payloads)
	return encodeMetadata(logStartMagic, h.LogID, append(b, h.Relics...))
}

func DecodeLogStart(data []byte) (LogStart, error) {
	id, b, err := decodeMetadata(logStartMagic, data)
	if err != nil {
		return LogStart{}, err
	}
	if len(b) < logStartSize || (len(b)-logStartSize)%rangeSize != 0 {
		return LogStart{}, errors.New("the horizon has the wrong size")
	}
	h := LogStart{LogID: id, Removed: decodePosition(b), Relics: string(b[logStartSize:])}
	b = b[positionSize:]
	h.Base, h.Time, h.Payloads = le.Uint64(b), int64(le.Uint64(b[8:])), le.Uint64(b[16:])
	if h.Removed.Record > h.Base || h.Base > h.Payloads {
		return LogStart{}, errors.New("the horizon holds impossible numbers")
	}
	return h, nil
}
