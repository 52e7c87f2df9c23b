package wal

import (
	"context"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Uncommitted returns the blocks that are written but not known to be committed. It must not overlap with Write.
func (r *Replica) Uncommitted() ([]Entry, error) {
	r.reader.mu.Lock()
	uncommitted := slices.Clone(r.reader.uncommitted)
	r.reader.mu.Unlock()
	entries := make([]Entry, len(uncommitted))
	for i, b := range uncommitted {
		entries[i] = Entry{Index: b.Index, Term: b.Term, Data: make([]byte, b.Size())}
		if err := r.reader.ReadAt(b.Segment, entries[i].Data, b.HeaderAt); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// First returns the first block that retention has left.
func (r *Replica) First() uint64 { return r.reader.Current().Start.Removed.Block + 1 }

// Term returns the term of a committed block.
func (r *Replica) Term(index uint64) (uint64, error) {
	return logdir.WithVersion(r.reader.Files, func(v *logdir.Version) (uint64, error) {
		p, err := r.reader.findBlock(v, index)
		if err != nil {
			return 0, err
		}
		c, err := r.reader.contentsAt(v, p)
		if err != nil {
			return 0, err
		}
		h, err := c.PartHeader(index)
		return h.Term, err
	})
}

// Entries returns the committed blocks with indexes from from to to, fully checked, and stops after about the given number of
// bytes. Archived blocks are rebuilt in their written form, and erased payloads stay erased. A block that retention has removed,
// or stripped of a payload, gives [ErrNotKept]. With an error, it may return some of the earlier blocks.
func (r *Replica) Entries(from, to uint64, bytes int) ([]Entry, error) {
	return r.entries(from, to, bytes, logdir.Checker{})
}

// EntriesPastDamage is Entries, but includes a damaged chunk, which will fail its checksum on the receiving node too.
func (r *Replica) EntriesPastDamage(from, to uint64, bytes int) ([]Entry, error) {
	return r.entries(from, to, bytes, logdir.Checker{SkipDamagedChunks: true})
}

func (r *Replica) entries(from, to uint64, bytes int, check logdir.Checker) ([]Entry, error) {
	return logdir.WithVersion(r.reader.Files, func(v *logdir.Version) ([]Entry, error) {
		start, err := r.reader.findBlock(v, from)
		if err != nil {
			return nil, err
		}
		u := entryCollector{from: from, to: to, check: check, block: format.BlockBuilder{Packer: format.Packer{Compress: r.compress}}}
		err = r.reader.Walk(context.Background(), v, start, to, func(c *logdir.Cursor, b *logdir.Block) error {
			if err := u.add(c, b); err != nil || u.size < bytes {
				return err
			}
			return logdir.ErrStop
		})
		return u.entries, err
	})
}

// An entryCollector collects the blocks between two indexes, in the form in which they were first written.
type entryCollector struct {
	from, to uint64
	entries  []Entry
	size     int
	check    logdir.Checker

	block format.BlockBuilder
	// dropped is the last record seen whose payload retention has dropped.
	dropped uint64
}

func (u *entryCollector) add(c *logdir.Cursor, b *logdir.Block) error {
	if b.Kind != format.KindWritten {
		return u.check.Check(c, b, u.addRecord, u.endBlock)
	}
	if err := u.check.Check(c, b, nil, nil); err != nil {
		return err
	}
	data, err := c.Read(b.HeaderAt, b.Size())
	if err == nil {
		u.keep(&b.Header, slices.Clone(data))
	}
	return err
}

func (u *entryCollector) keep(h *format.Header, data []byte) {
	u.entries, u.size = append(u.entries, Entry{Index: h.Index, Term: h.Term, Data: data}), u.size+len(data)
}

func (u *entryCollector) addRecord(it *format.Item) error {
	if u.block.Add(it); it.Gone == format.CodecDropped {
		u.dropped = it.Number
	}
	return nil
}

func (u *entryCollector) endBlock(part *format.Header) error {
	if h := *part; u.from <= h.Index && h.Index <= u.to {
		if u.dropped >= h.First {
			return fmt.Errorf("the payload of record %d is %w", u.dropped, ErrNotKept)
		}
		u.keep(&h, u.block.Seal(&h))
	}
	u.block.Reset()
	return nil
}
