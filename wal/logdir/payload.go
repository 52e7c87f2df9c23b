package logdir

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/spoormq/spoor/wal/format"
)

const (
	// These many bytes are read with a block's header. They cover the stored payload index of most merged blocks, and the records
	// of a written block for which a second system call would matter.
	mergedReadAhead  = 14 << 10
	writtenReadAhead = 4 << 10
	// maxPooledBuffer keeps an unusually large block from pinning memory.
	maxPooledBuffer = 1 << 20
)

// readBuffers has buffers for bytes that are needed only during one read.
var readBuffers = sync.Pool{New: func() any { return new([]byte) }}

func borrowBuffer() *[]byte { return readBuffers.Get().(*[]byte) }

func returnBuffer(b *[]byte) {
	if cap(*b) <= maxPooledBuffer {
		readBuffers.Put(b)
	}
}

// ReadPayloadIndex reads a block's stored payload index, or makes one from its records.
func (f *Files) ReadPayloadIndex(seg *Segment, p Location) (*format.PayloadIndex, error) {
	buffer := borrowBuffer()
	c := Cursor{files: f, LogID: f.LogID, window: *buffer}
	defer func() { *buffer = c.window; returnBuffer(buffer) }()
	c.MoveTo(seg, p.Index, p.Offset, p.EndOffset)
	if c.ahead = mergedReadAhead; seg.blockKind() == format.KindWritten {
		c.ahead = writtenReadAhead
	}
	var b Block
	if err := c.Next(&b); err != nil {
		return nil, err
	}
	var stored int64
	if c.ahead = 0; b.Kind != format.KindWritten {
		lead, err := c.Read(b.RecordsAt(), min(format.IndexLeadSize, int64(b.RecordsSize)))
		if err != nil {
			return nil, err
		}
		stored = b.StoredIndexSize(lead)
	}
	data, err := c.Read(b.RecordsAt(), cmp.Or(stored, b.ContentsSize()))
	if err != nil {
		return nil, err
	}
	var index *format.PayloadIndex
	if stored > 0 {
		index, err = format.DecodePayloadIndex(&b.Header, b.HeaderAt, data)
	} else {
		index, err = format.BuildPayloadIndex(&f.Decompressor, &b.Header, b.HeaderAt, data)
	}
	if err != nil {
		return nil, b.MarkDamaged(err)
	}
	return index, nil
}

// ReadPayloads reads a chunk. If only is not 0, it keeps just that record's payload, and allocates no more. It reports false if the
// chunk cannot be decompressed: [Files.ReadChunk] then says why, and notes the damage.
func (f *Files) ReadPayloads(seg *Segment, k *format.IndexedChunk, only uint64) (_ format.Payloads, ok bool, _ error) {
	stored, plain := new([]byte), new([]byte)
	if only != 0 || k.Compressed() {
		stored = borrowBuffer()
		defer returnBuffer(stored)
	}
	if only != 0 {
		plain = borrowBuffer()
		defer returnBuffer(plain)
		*plain = slices.Grow((*plain)[:0], 2*format.ChunkSize)
	}
	*stored = slices.Grow((*stored)[:0], int(k.StoredSize))[:k.StoredSize]
	began := time.Now()
	if err := f.ReadAt(seg, *stored, k.Offset); err != nil {
		return format.Payloads{}, false, err
	}
	if time.Since(began) > cachedRead {
		f.diskWaits.Add(1)
	}
	payloads, err := k.Payloads(&f.Decompressor, *stored, *plain)
	if err == nil && only != 0 {
		payloads = payloads.Only(only)
	}
	return payloads, err == nil, nil
}

// cachedRead is longer than reading a chunk from the page cache takes, and shorter than reading it from a disk.
const cachedRead = 40 * time.Microsecond

// DiskWaits counts the calls of [Files.ReadPayloads] that took so long that they probably waited for the disk.
func (f *Files) DiskWaits() uint64 { return f.diskWaits.Load() }
