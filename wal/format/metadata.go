package format

import (
	"encoding/binary"
	"errors"
)

const positionSize = 48

var errMetadataChecksum = errors.New("the file fails its checksum")

// encodeMetadata makes a small file of a body: magic, version, log id, body, checksum.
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

// CleanStop is the mark that a Writer leaves beside the segments. It proves
// that the last block was committed, so a fault in that block is damage and
// not a torn tail. The next Writer removes it before its first write.
type CleanStop struct {
	LogID [16]byte
	End   Position
}

func (m *CleanStop) Encode() []byte {
	return encodeMetadata(cleanStopMagic, m.LogID, m.End.appendTo(nil))
}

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

func DecodeErasure(file []byte, logID [16]byte) (numbers []uint64, _ error) {
	id, body, err := decodeMetadata(erasureMagic, file)
	if err == nil && id != logID {
		err = errors.New("this list of erasures belongs to another log")
	}
	d := recordDecoder{rest: body, Err: err}
	for n := uint64(0); d.Err == nil && len(d.rest) > 0; {
		n += d.uvarint()
		numbers = append(numbers, n)
	}
	return numbers, d.Err
}

// CheckErasureList checks the checksum and version of an erasure list of any log.
func CheckErasureList(file []byte) error {
	_, _, err := decodeMetadata(erasureMagic, file)
	return err
}
