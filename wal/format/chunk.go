package format

import (
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

const (
	// ChunkSize bounds a chunk of several payloads. A larger payload is a
	// chunk of its own: no payload is ever split.
	ChunkSize = 64 << 10
	// queuedChunkSize is that bound in a written block, and in a merged one for a chunk with a payload that is still queued. Such a
	// payload may be read alone, at the cost of decompressing its chunk. History is mostly read in order, and compresses better in
	// large chunks.
	queuedChunkSize = 8 << 10
	// ChunkEntrySize is one row of the chunk table: codec, number of payloads,
	// stored size, checksum.
	ChunkEntrySize     = 13
	minCompressedChunk = 256
	// maxSkipped bounds the bytes that are stored without trying to compress them.
	maxSkipped = 1 << 20
)

// How a chunk is stored. CodecDropped and CodecErased mark payloads that are gone, and store no bytes.
const (
	codecNone    = 0
	CodecS2      = 1
	CodecZstd    = 2
	CodecDropped = 3
	CodecErased  = 4
)

// Packer turns payloads into the chunks and the chunk table of one block.
type Packer struct {
	Compress bool

	packed int // payloads of this block that are in chunks
	table  []byte
	// pieces are the chunks' bytes: parts of compressed, and payloads that are stored as they are, which only Seal copies.
	pieces     [][]byte
	compressed []byte

	gathered []byte
	// Each chunk that does not compress doubles the following bytes that are stored without trying.
	skip, nextSkip int
}

// Pack adds chunks for the payloads that are not packed yet, which must not change before Seal. Unless all is set, it leaves out a
// last chunk that is not full.
func (p *Packer) Pack(payloads [][]byte, all bool) {
	for p.packed < len(payloads) {
		rest := payloads[p.packed:]
		n, size := 1, len(rest[0])
		for n < len(rest) && size+len(rest[n]) <= queuedChunkSize {
			size += len(rest[n])
			n++
		}
		if !all && n == len(rest) && size < queuedChunkSize {
			return
		}
		if stored := p.compress(rest[:n], size); stored != nil {
			p.addChunk(CodecS2, n, stored)
		} else {
			p.addChunk(codecNone, n, rest[:n]...)
		}
		p.packed += n
	}
}

func (p *Packer) addChunk(codec byte, payloads int, stored ...[]byte) {
	k := chunk{Codec: codec, payloads: uint32(payloads)}
	for _, piece := range stored {
		k.StoredSize, k.Checksum = k.StoredSize+uint32(len(piece)), ExtendChecksum(k.Checksum, piece)
	}
	p.table, p.pieces = k.appendTo(p.table), append(p.pieces, stored...)
}

// compress returns the payloads as an S2 block, or nil unless that saves an eighth.
func (p *Packer) compress(payloads [][]byte, size int) []byte {
	if !p.Compress || size < minCompressedChunk {
		return nil
	}
	if p.skip > 0 {
		p.skip -= size
		return nil
	}
	plain := payloads[0]
	if len(payloads) > 1 {
		p.gathered = appendAll(p.gathered[:0], payloads)
		plain = p.gathered
	}
	start := len(p.compressed)
	p.compressed = slices.Grow(p.compressed, s2.MaxEncodedLen(size))
	if n := len(s2.Encode(p.compressed[start:], plain)); n <= size-size/8 {
		p.compressed, p.nextSkip = p.compressed[:start+n], 0
		return p.compressed[start:]
	}
	p.skip, p.nextSkip = p.nextSkip, min(max(size, 2*p.nextSkip), maxSkipped)
	return nil
}

// Seal completes h, appends its block to dst with the chunks so far, and starts the next block.
func (p *Packer) Seal(dst []byte, h *Header, records []byte) []byte {
	h.chain = h.chainAfter(records)
	dst = h.appendBlock(dst, records, p.table, p.pieces...)
	p.reset()
	return dst
}

func (p *Packer) reset() {
	clear(p.pieces)
	p.packed, p.table, p.pieces, p.compressed = 0, p.table[:0], p.pieces[:0], p.compressed[:0]
}

func appendAll(dst []byte, parts [][]byte) []byte {
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return dst
}

// chunk is a row of the chunk table, with the offset and size that follow from the block's records.
type chunk struct {
	Codec      byte
	payloads   uint32
	StoredSize uint32
	Checksum   uint32

	Offset int64 // in the segment
	size   int   // once decompressed
}

func isGone(codec byte) bool { return codec == CodecDropped || codec == CodecErased }

func appendChunkEntry(table []byte, codec byte, payloads int, stored []byte) []byte {
	return chunk{Codec: codec, payloads: uint32(payloads), StoredSize: uint32(len(stored)), Checksum: checksum(stored)}.appendTo(table)
}

func (c chunk) appendTo(table []byte) []byte {
	return le.AppendUint32(le.AppendUint32(le.AppendUint32(append(table, c.Codec), c.payloads), c.StoredSize), c.Checksum)
}

func decodeChunkEntry(b []byte) chunk {
	return chunk{Codec: b[0], payloads: le.Uint32(b[1:]), StoredSize: le.Uint32(b[5:]), Checksum: le.Uint32(b[9:])}
}

// Decompress checks a chunk's stored bytes and returns its payloads, end to end. The result is stored itself, or uses buffer if
// that is large enough. It is nil if the payloads are gone.
func (c *chunk) Decompress(z *Decompressor, stored, buffer []byte) ([]byte, error) {
	if checksum(stored) != c.Checksum {
		return nil, errors.New("a payload chunk fails its checksum")
	}
	switch c.Codec {
	case codecNone:
		if len(stored) == c.size {
			return stored, nil
		}
	case CodecS2:
		if n, err := s2.DecodedLen(stored); err == nil && n == c.size {
			if plain, err := s2.Decode(buffer, stored); err == nil {
				return plain, nil
			}
		}
	case CodecZstd:
		if plain, ok := z.decompress(stored, buffer, c.size); ok {
			return plain, nil
		}
	case CodecDropped, CodecErased:
		if len(stored) == 0 {
			return nil, nil
		}
	default:
		return nil, newerFormat("payload codec", int(c.Codec))
	}
	return nil, errors.New("a payload chunk does not contain what its records say")
}

// Decompressor decompresses zstd frames. The zero value is ready, and takes no memory until it is used.
type Decompressor struct {
	once    sync.Once
	decoder *zstd.Decoder
}

// decompress returns a frame's contents if they have the given size, in buffer if that is large enough.
func (z *Decompressor) decompress(frame, buffer []byte, size int) ([]byte, bool) {
	// NewReader fails only for a bad option.
	z.once.Do(func() { z.decoder, _ = zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true)) })
	var h zstd.Header
	if h.Decode(frame) != nil || h.HasFCS && h.FrameContentSize != uint64(size) {
		return nil, false
	}
	// With a little room to spare, the decoder takes its faster path.
	plain, err := z.decoder.DecodeAll(frame, slices.Grow(buffer[:0], size+16))
	return plain, err == nil && len(plain) == size
}

// ReleaseChunks frees the buffer that a very large block has grown. Call it between blocks.
func (p *Packer) ReleaseChunks() { p.compressed = nil }

// placeholderChunk returns a one-byte chunk that fails its checksum, to stand in for damaged payloads.
func placeholderChunk(payloads int) (chunk, []byte) {
	stored := []byte{0}
	return chunk{Codec: codecNone, payloads: uint32(payloads), StoredSize: 1, Checksum: ^checksum(stored)}, stored
}
