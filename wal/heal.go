package wal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// SoundPayloads are what damaged ones should be, by record.
type SoundPayloads map[uint64][]byte

// Heal copies a file of blocks to w, with the payloads that sound has in the place of damaged ones, and returns the
// records whose payloads are still damaged. The file must have no other damage. With no sound payload, only that list is of use.
func (sound SoundPayloads) Heal(w io.Writer, file io.Reader) (left []uint64, _ error) {
	var z unzipper
	var data []byte
	for in := bufio.NewReader(file); ; {
		size, err := binary.ReadUvarint(in)
		switch {
		case errors.Is(err, io.EOF):
			return left, nil
		case err != nil:
			return nil, err
		case size > maxMergedSize:
			return nil, errChangedMeanwhile
		}
		data = slices.Grow(data[:0], int(size))[:size]
		if _, err := io.ReadFull(in, data); err != nil {
			return nil, err
		}
		healed, damaged, err := healBlock(&z, data, sound)
		if err == nil {
			_, err = w.Write(append(binary.AppendUvarint(nil, uint64(len(healed))), healed...))
		}
		if left = append(left, damaged...); err != nil {
			return nil, err
		}
	}
}

var errChangedMeanwhile = errors.New("the file has changed since it was checked")

func healBlock(z *unzipper, data []byte, sound map[uint64][]byte) (healed []byte, left []uint64, _ error) {
	h, err := decodeHeader(data)
	if err != nil || h.size() != int64(len(data)) {
		return nil, nil, errChangedMeanwhile
	}
	c, err := decodeContents(z, &block{header: h}, data[headerSize:][:int64(h.recordsSize)+h.tableSize()])
	if err != nil {
		return nil, nil, errChangedMeanwhile
	}
	var table, chunks []byte
	for i, k := range c.chunks {
		stored := data[k.offset:][:k.stored]
		var records []uint64
		if _, err := k.inflate(z, stored, nil); err != nil {
			records = c.recordsIn(uint32(i))
		}
		if !slices.ContainsFunc(records, func(n uint64) bool { return sound[n] != nil }) {
			table, chunks, left = k.appendTo(table), append(chunks, stored...), append(left, records...)
			continue
		}
		// The sound copy may end inside the chunk, so each payload gets one of its own.
		for _, n := range records {
			payload := sound[n]
			entry := chunk{payloads: 1, stored: uint32(len(payload)), sum: checksum(payload)}
			if payload == nil {
				entry, payload = lostChunk(1)
				left = append(left, n)
			}
			table, chunks = entry.appendTo(table), append(chunks, payload...)
		}
	}
	records := data[headerSize:][:h.recordsSize]
	h.chunks, h.tableSum, h.chunksSize = uint32(len(table)/chunkEntrySize), checksum(table), uint32(len(chunks))
	return appendAll(h.appendTo(nil), [][]byte{records, table, chunks}), left, nil
}
