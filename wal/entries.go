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
		e := entryCollector{from: from, to: to, check: check, block: format.BlockBuilder{Packer: format.Packer{Compress: r.compress}}}
		err = r.reader.Walk(context.Background(), v, start, to, func(c *logdir.Cursor, b *logdir.Block) error {
			if err := e.add(c, b); err != nil || e.size < bytes {
				return err
			}
			return logdir.ErrStop
		})
		return e.entries, err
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

func (e *entryCollector) add(c *logdir.Cursor, b *logdir.Block) error {
	if b.Kind != format.KindWritten {
		return e.check.Check(c, b, e.addRecord, e.endBlock)
	}
	if err := e.check.Check(c, b, nil, nil); err != nil {
		return err
	}
	data, err := c.Read(b.HeaderAt, b.Size())
	if err == nil {
		e.keep(&b.Header, slices.Clone(data))
	}
	return err
}

func (e *entryCollector) keep(h *format.Header, data []byte) {
	e.entries, e.size = append(e.entries, Entry{Index: h.Index, Term: h.Term, Data: data}), e.size+len(data)
}

func (e *entryCollector) addRecord(it *format.Item) error {
	if e.block.Add(it); it.Gone == format.CodecDropped {
		e.dropped = it.Number
	}
	return nil
}

func (e *entryCollector) endBlock(part *format.Header) error {
	if h := *part; e.from <= h.Index && h.Index <= e.to {
		if e.dropped >= h.First {
			return fmt.Errorf("the payload of record %d is %w", e.dropped, ErrNotKept)
		}
		e.keep(&h, e.block.Seal(&h))
	}
	e.block.Reset()
	return nil
}
