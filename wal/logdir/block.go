package logdir

import (
	"errors"

	"github.com/spoormq/spoor/wal/format"
)

// Block is a header and the place where it was found.
type Block struct {
	format.Header
	Segment  *Segment
	Offset   int64 // of the length that tidwall/wal puts before the header
	HeaderAt int64
}

func (b *Block) RecordsAt() int64 { return b.HeaderAt + format.HeaderSize }

func (b *Block) EndOffset() int64 { return b.HeaderAt + b.Size() }

func (b *Block) MarkDamaged(err error) error {
	b.Segment.suspect.Store(true)
	return format.ErrorAt(b.Segment.Path, b.Offset, err)
}

// MarkIfMalformed places the decoder's own errors, and leaves a visitor's as they are.
func (b *Block) MarkIfMalformed(err error) error {
	if errors.Is(err, format.ErrMalformedRecord) || errors.Is(err, format.ErrChainMismatch) {
		return b.MarkDamaged(err)
	}
	return err
}

// DecodedBlock is a block's contents and its location.
type DecodedBlock struct {
	format.Contents
	Segment *Segment
	Offset  int64
}

// decodeBlock decodes the records and the chunk table of a block. The result refers to data.
func (f *Files) decodeBlock(b *Block, data []byte) (*DecodedBlock, error) {
	d := &DecodedBlock{Segment: b.Segment, Offset: b.Offset}
	if err := d.Decode(&f.Decompressor, &b.Header, b.HeaderAt, data); err != nil {
		return nil, b.MarkDamaged(err)
	}
	return d, nil
}

// ReadContents reads a block's records and chunk table into a new buffer, and decodes them.
func (f *Files) ReadContents(b *Block) (*DecodedBlock, error) {
	data := make([]byte, b.ContentsSize())
	if err := f.ReadAt(b.Segment, data, b.RecordsAt()); err != nil {
		return nil, err
	}
	return f.decodeBlock(b, data)
}

// ReadChunk reads one of a block's chunks from its file, and returns the payloads end to end.
func (f *Files) ReadChunk(b *DecodedBlock, i uint32) ([]byte, error) {
	k := &b.Chunks[i]
	stored := make([]byte, k.StoredSize)
	if err := f.ReadAt(b.Segment, stored, k.Offset); err != nil {
		return nil, err
	}
	plain, err := k.Decompress(&f.Decompressor, stored, nil)
	if err != nil {
		return nil, f.chunkError(b, i, err)
	}
	return plain, nil
}
