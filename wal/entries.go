package wal

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Held returns the blocks that are written and not known to be committed. Call it while none is being written.
func (r *Replica) Held() ([]Entry, error) {
	r.reader.changing.Lock()
	held := slices.Clone(r.reader.held)
	r.reader.changing.Unlock()
	entries := make([]Entry, len(held))
	for i, b := range held {
		entries[i] = Entry{Index: b.index, Term: b.term, Data: make([]byte, b.size())}
		if err := r.reader.files.readAt(b.segment, entries[i].Data, b.headerAt); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// First returns the first block that retention has left.
func (r *Replica) First() uint64 { return r.reader.view().horizon.gone.Block + 1 }

// Term returns the term of a committed block.
func (r *Replica) Term(index uint64) (uint64, error) {
	return viewing(r.reader, func(v *view) (term uint64, _ error) {
		p, err := r.reader.findBlock(v, index)
		if err != nil {
			return 0, err
		}
		c, err := r.reader.contentsAt(v, p)
		if err != nil {
			return 0, err
		}
		return term, c.eachPart(c.records, func(h *header, _, _ int) error {
			if h.index == index {
				term = h.term
			}
			return nil
		})
	})
}

// Entries returns committed blocks from one index up to another, checked whole,
// until they come to about so many bytes. Those in the archive are made anew, and
// an erased payload stays erased. One that retention has dropped gives [ErrNotKept].
// With an error, it may return some of the blocks before the fault.
func (r *Replica) Entries(from, to uint64, bytes int) ([]Entry, error) {
	return r.entries(from, to, bytes, blockCheck{})
}

// EntriesPastDamage is Entries, but gives a damaged chunk as one that fails its checksum in the other node's log too.
func (r *Replica) EntriesPastDamage(from, to uint64, bytes int) ([]Entry, error) {
	return r.entries(from, to, bytes, blockCheck{pastDamage: true})
}

func (r *Replica) entries(from, to uint64, bytes int, check blockCheck) ([]Entry, error) {
	return viewing(r.reader, func(v *view) ([]Entry, error) {
		start, err := r.reader.findBlock(v, from)
		if err != nil {
			return nil, err
		}
		u := unmerger{from: from, to: to, check: check, packer: packer{compress: r.compress}}
		err = r.reader.walk(context.Background(), v, start, to, func(c *cursor, b *block) error {
			if err := u.add(c, b); err != nil || u.size < bytes {
				return err
			}
			return errEnough
		})
		if errors.Is(err, errEnough) {
			err = nil
		}
		return u.entries, err
	})
}

// An unmerger gives the blocks between two indexes the form in which they were written.
type unmerger struct {
	from, to uint64
	entries  []Entry
	size     int
	check    blockCheck

	// The block so far. Its payloads are those since the last erased or damaged one.
	packer   packer
	records  []byte
	payloads [][]byte
	lastTime int64
	dropped  uint64
}

func (u *unmerger) add(c *cursor, b *block) error {
	if b.kind != kindWritten {
		return u.check.whole(c, b, u.addRecord, u.endBlock)
	}
	if err := u.check.whole(c, b, nil, nil); err != nil {
		return err
	}
	data, err := c.read(b.headerAt, b.size())
	if err == nil {
		u.keep(&b.header, slices.Clone(data))
	}
	return err
}

func (u *unmerger) keep(h *header, data []byte) {
	u.entries, u.size = append(u.entries, Entry{Index: h.index, Term: h.term, Data: data}), u.size+len(data)
}

func (u *unmerger) addRecord(it *item) error {
	if len(u.records) == 0 {
		u.lastTime = it.Time
	}
	u.records, u.lastTime = appendRecord(u.records, &it.Record, it.Time-u.lastTime, it.payloadSize), it.Time
	switch {
	case it.gone == codecDropped:
		u.dropped = it.Number
	case it.gone == codecErased:
		u.packPayloads()
		u.packer.table = appendChunkEntry(u.packer.table, codecErased, 1, nil)
	case it.damage != nil:
		u.packPayloads()
		lost := lostPayload(it.Number)
		u.packer.table, u.packer.chunks = appendChunkEntry(u.packer.table, lost.entry.codec, 1, lost.stored), append(u.packer.chunks, lost.stored...)
		le.PutUint32(u.packer.table[len(u.packer.table)-4:], lost.entry.sum)
	case it.HasPayload:
		u.payloads = append(u.payloads, slices.Clone(it.payload))
	}
	return nil
}

func (u *unmerger) packPayloads() {
	u.packer.pack(u.payloads, true)
	u.payloads, u.packer.packed = u.payloads[:0], 0
}

func (u *unmerger) endBlock(part *header) error {
	if h := *part; u.from <= h.index && h.index <= u.to {
		if u.dropped >= h.first {
			return fmt.Errorf("the payload of record %d is %w", u.dropped, ErrNotKept)
		}
		u.packPayloads()
		u.keep(&h, u.packer.seal(nil, &h, u.records))
	}
	u.records, u.payloads, u.packer.table, u.packer.chunks = u.records[:0], u.payloads[:0], u.packer.table[:0], u.packer.chunks[:0]
	return nil
}
