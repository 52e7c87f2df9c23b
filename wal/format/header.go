// Package format encodes and decodes everything that a log stores. It opens no file. docs/format.md specifies the bytes.
//
// A written block is one group commit: a header (header.go), records (record.go), and payloads in chunks (chunk.go). A merged
// block (merged.go) contains many written blocks, recompressed, each as a part. A block of relics is a merged block whose parts are
// single records: those from before the log start that are still needed. The small files beside the blocks are in metadata.go. A
// new codec belongs in chunk.go, and a new block kind in header.go. It is not a promised API.
package format

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

// The constants of a block's header.
const (
	BlockMagic = "SPLB"
	version    = 1
	HeaderSize = 160

	KindWritten = 1
	KindMerged  = 2
	KindRelics  = 3

	FirstTimeline = 1

	// MaxBlockSize bounds a block before compression, and with it what a
	// reader can be made to allocate.
	MaxBlockSize = 1 << 30
	// MaxMergedSize is larger, since the last block that is added to a merged block may have any size.
	MaxMergedSize = MaxBlockSize + 64<<20
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// NewTimeline returns a random timeline other than the first.
func NewTimeline() (timeline uint32) {
	for timeline <= FirstTimeline {
		var random [4]byte
		rand.Read(random[:])
		timeline = le.Uint32(random[:])
	}
	return timeline
}

// Position is the end of a block. The zero value is the start of every log.
type Position struct {
	// Block is the block's index, from 1.
	Block uint64
	// Record is the number of the last record in or before the block.
	Record uint64
	// Chain is the hash of all records up to there.
	Chain [32]byte
}

// Header starts a block. Every later version keeps the magic, the version and the header's checksum at the same offsets, so that a
// newer format can be told from damage.
type Header struct {
	Kind     byte
	LogID    [16]byte
	Timeline uint32
	Count    uint32 // records in the block
	Index    uint64
	Term     uint64 // Raft's; 0 on a single node
	Commit   uint64 // the last block that was known to be committed; 0 on a single node
	First    uint64 // the number of the first record, or of the next one if there is none
	Time     int64  // the time of the first record, or of the last earlier one if there is none

	// Unless the kind is KindWritten, these two are stored instead of Term and Commit.
	Span      uint64 // the written blocks that it contains
	plainSize uint64 // of the records section, once decompressed

	RecordsSize uint32
	chunks      uint32
	ChunksSize  uint32
	recordsSum  uint32
	tableSum    uint32

	PreviousChain [32]byte
	chain         [32]byte
}

// AppendTo appends the encoded header.
func (h *Header) AppendTo(dst []byte) []byte {
	start := len(dst)
	dst = append(dst, BlockMagic...)
	dst = le.AppendUint16(dst, version)
	codec, a, b := byte(codecNone), h.Term, h.Commit
	if h.Kind != KindWritten {
		codec, a, b = CodecZstd, h.Span, h.plainSize
	}
	dst = append(dst, h.Kind, codec)
	dst = append(dst, h.LogID[:]...)
	dst = le.AppendUint32(dst, h.Timeline)
	dst = le.AppendUint32(dst, h.Count)
	for _, v := range [...]uint64{h.Index, a, b, h.First, uint64(h.Time)} {
		dst = le.AppendUint64(dst, v)
	}
	for _, v := range [...]uint32{h.RecordsSize, h.chunks, h.ChunksSize, h.recordsSum, h.tableSum} {
		dst = le.AppendUint32(dst, v)
	}
	dst = append(dst, h.PreviousChain[:]...)
	dst = append(dst, h.chain[:]...)
	return le.AppendUint32(dst, checksum(dst[start:]))
}

// DecodeHeader decodes and checks the header at the start of b.
func DecodeHeader(b []byte) (Header, error) {
	switch {
	case len(b) < HeaderSize:
		return Header{}, errors.New("the file ends inside a block header")
	case string(b[:4]) != BlockMagic:
		return Header{}, errors.New("no block starts here")
	case checksum(b[:HeaderSize-4]) != le.Uint32(b[HeaderSize-4:]):
		return Header{}, errors.New("a block header fails its checksum")
	case le.Uint16(b[4:]) != version:
		return Header{}, newerFormat("format version", int(le.Uint16(b[4:])))
	case b[6] < KindWritten || b[6] > KindRelics:
		return Header{}, newerFormat("block kind", int(b[6]))
	case b[6] == KindWritten && b[7] != codecNone, b[6] != KindWritten && b[7] != CodecZstd:
		return Header{}, newerFormat("record codec", int(b[7]))
	}
	h := Header{
		Kind:          b[6],
		LogID:         [16]byte(b[8:]),
		Timeline:      le.Uint32(b[24:]),
		Count:         le.Uint32(b[28:]),
		Index:         le.Uint64(b[32:]),
		Term:          le.Uint64(b[40:]),
		Commit:        le.Uint64(b[48:]),
		First:         le.Uint64(b[56:]),
		Time:          int64(le.Uint64(b[64:])),
		RecordsSize:   le.Uint32(b[72:]),
		chunks:        le.Uint32(b[76:]),
		ChunksSize:    le.Uint32(b[80:]),
		recordsSum:    le.Uint32(b[84:]),
		tableSum:      le.Uint32(b[88:]),
		PreviousChain: [32]byte(b[92:]),
		chain:         [32]byte(b[124:]),
	}
	if h.Span, h.plainSize = 1, uint64(h.RecordsSize); h.Kind != KindWritten {
		h.Span, h.plainSize, h.Term, h.Commit = h.Term, h.Commit, 0, 0
	}
	if h.Size() > MaxMergedSize || h.plainSize > MaxMergedSize || uint64(h.Count) > h.plainSize/minRecordSize || h.chunks > h.Count ||
		h.Span == 0 || h.Span > MaxMergedSize ||
		h.First == 0 || h.First > 1<<62 || h.Time < 0 {
		return Header{}, errors.New("a block header contains impossible numbers")
	}
	return h, nil
}

// ContentsSize is the size of the records and the chunk table, which together describe the block's contents.
func (h *Header) ContentsSize() int64 { return int64(h.RecordsSize) + int64(h.chunks)*ChunkEntrySize }

// Size is the size of the block, without the length before it.
func (h *Header) Size() int64 {
	return HeaderSize + h.ContentsSize() + int64(h.ChunksSize)
}

// End is the end of this block.
func (h *Header) End() Position {
	return Position{Block: h.Index + h.Span - 1, Record: h.First + uint64(h.Count) - 1, Chain: h.chain}
}

// Start is the end of the block before this one.
func (h *Header) Start() Position {
	return Position{Block: h.Index - 1, Record: h.First - 1, Chain: h.PreviousChain}
}

// Next returns the header of an empty block after this one. lastTime is the time of the log's last record.
func (h *Header) Next(logID [16]byte, lastTime int64) Header {
	return EmptyBlock(logID, h.Timeline, h.End(), lastTime)
}

// EmptyBlock returns the header of an empty block after end. lastTime is the time of the log's last record.
func EmptyBlock(logID [16]byte, timeline uint32, end Position, lastTime int64) Header {
	return Header{
		Kind: KindWritten, Span: 1, LogID: logID, Timeline: timeline, Index: end.Block + 1,
		First: end.Record + 1, Time: lastTime, PreviousChain: end.Chain, chain: end.Chain,
	}
}

// CheckContinues checks that the block continues the log from the given end.
func (h *Header) CheckContinues(end Position) error {
	switch {
	case h.Kind == KindRelics && h.First > end.Record:
	case h.First != end.Record+1:
		return fmt.Errorf("block %d starts at record %d, but the block before it ends at record %d", h.Index, h.First, end.Record)
	case h.PreviousChain != end.Chain:
		return fmt.Errorf("block %d does not continue the chain of the block before it", h.Index)
	}
	return nil
}

// chainAfter returns the chain after the block's records. A block without
// records leaves the chain as it is.
func (h *Header) chainAfter(records []byte) (chain [32]byte) {
	if h.Count == 0 {
		return h.PreviousChain
	}
	var lead [48]byte
	copy(lead[:], h.PreviousChain[:])
	le.PutUint64(lead[32:], h.First)
	le.PutUint64(lead[40:], uint64(h.Time))
	hash := sha256.New()
	hash.Write(lead[:])
	hash.Write(records)
	hash.Sum(chain[:0])
	return chain
}

// FramedSize returns how many bytes of a file a block of the given size takes, with the length that precedes it.
func FramedSize(size int64) int64 {
	var length [binary.MaxVarintLen64]byte
	return int64(binary.PutUvarint(length[:], uint64(size))) + size
}

// AppendFramed appends a block as tidwall/wal stores it: its length, then its bytes.
func AppendFramed(dst, block []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(block))), block...)
}

// FindHeader returns the first intact header in data that accept approves, wherever it lies.
func FindHeader(data []byte, accept func(*Header) bool) (Header, bool) {
	for {
		at := bytes.Index(data, []byte(BlockMagic))
		if at < 0 {
			return Header{}, false
		}
		if h, err := DecodeHeader(data[at:]); err == nil && accept(&h) {
			return h, true
		}
		data = data[at+1:]
	}
}

// ExtendChecksum continues a checksum over more bytes.
func ExtendChecksum(sum uint32, data []byte) uint32 { return crc32.Update(sum, castagnoli, data) }

// appendBlock sets the header's sizes and checksums from the three sections, and appends the whole block.
func (h *Header) appendBlock(dst, records, table []byte, chunks ...[]byte) []byte {
	h.RecordsSize, h.recordsSum = uint32(len(records)), checksum(records)
	h.chunks, h.tableSum, h.ChunksSize = uint32(len(table)/ChunkEntrySize), checksum(table), 0
	for _, piece := range chunks {
		h.ChunksSize += uint32(len(piece))
	}
	dst = h.AppendTo(slices.Grow(dst, int(h.Size())))
	return appendAll(append(append(dst, records...), table...), chunks)
}
