package salvage

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/spoormq/spoor/wal/format"
)

// PatchPayloads copies a file of blocks to w, with the payloads that sound has in the place of damaged ones, and returns the
// records whose payloads are still damaged. The file must have no other damage. With no sound payload, only that list is of use.
func PatchPayloads(w io.Writer, file io.Reader, sound map[uint64][]byte) (left []uint64, _ error) {
	var z format.Decompressor
	var data []byte
	for in := bufio.NewReader(file); ; {
		size, err := binary.ReadUvarint(in)
		switch {
		case errors.Is(err, io.EOF):
			return left, nil
		case err != nil:
			return nil, err
		case size > format.MaxMergedSize:
			return nil, format.ErrFileChanged
		}
		data = slices.Grow(data[:0], int(size))[:size]
		if _, err := io.ReadFull(in, data); err != nil {
			return nil, err
		}
		healed, damaged, err := format.PatchBlock(&z, data, sound)
		if err == nil {
			_, err = w.Write(format.AppendFramed(nil, healed))
		}
		if left = append(left, damaged...); err != nil {
			return nil, err
		}
	}
}
