package wal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
)

const (
	// runLength is the number of blocks that are worth a segment of their own.
	runLength = 16
	// runName is that segment, or a list of erasures, until it is whole.
	runName = "run.part"
)

// isReplicaDraft says that a file is one that a Replica writes while an Upkeep goes on, which must leave it alone.
func isReplicaDraft(name string) bool {
	return name == runName || name == voteName+datadir.TemporarySuffix
}

// Replica is one node's copy of a cluster's log. Blocks are written as they come
// from a leader, and stay hidden from readers until they are committed. Until then
// they may be replaced. Only one goroutine may write at a time.
type Replica struct {
	*Store
	vote Vote
}

// Entry is a block on its way between nodes.
type Entry struct {
	Index, Term uint64
	// Data is the block. Without it, the entry stands for a block without records.
	Data []byte
}

// OpenReplica is [Open] for a node of a cluster. The log must have a block.
func OpenReplica(dir datadir.Part, options Options) (*Replica, error) {
	s, err := openStore(dir.String(), options)
	if err != nil {
		return nil, err
	}
	if s.reader.End().Block == 0 {
		err = damaged(newSegment(dir.String(), 1).path, 0, "the first segment is missing")
	} else {
		err = s.disk.RemoveMatching(dir.String(), isReplicaDraft)
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return &Replica{Store: s, vote: s.reader.vote}, nil
}

// Write syncs consecutive blocks. They replace any from the first one's index on.
// After an error the Replica is of no further use.
func (r *Replica) Write(entries []Entry) error {
	if r.torn {
		return errTornTail
	}
	if err := r.cut(entries[0].Index); err != nil {
		return fmt.Errorf("cut the log before block %d: %w", entries[0].Index, err)
	}
	blocks, data := make([]written, len(entries)), make([][]byte, len(entries))
	last := r.reader.lastWritten()
	for i, e := range entries {
		var err error
		if blocks[i], data[i], err = r.admit(&last, e); err != nil {
			return fmt.Errorf("block %d of term %d does not fit this node's log: %w", e.Index, e.Term, err)
		}
		last = blocks[i]
	}
	if err := r.listErased(blocks, data); err != nil {
		return fmt.Errorf("list what is erased of blocks %d to %d: %w", blocks[0].index, last.index, err)
	}
	if len(blocks) >= runLength {
		if err := r.writeRun(blocks, data); err != nil {
			return fmt.Errorf("write blocks %d to %d to the log: %w", blocks[0].index, last.index, err)
		}
	} else {
		for i := range blocks {
			if err := r.write(&blocks[i], data[i]); err != nil {
				return err
			}
		}
	}
	r.reader.changing.Lock()
	defer r.reader.changing.Unlock()
	r.reader.held = append(r.reader.held, blocks...)
	return nil
}

// admit checks that an entry is a block that can follow the given one.
func (r *Replica) admit(last *written, e Entry) (b written, data []byte, err error) {
	want := last.next(r.reader.id, last.lastTime)
	if data = e.Data; len(data) == 0 {
		if want.term, want.commit = e.Term, last.commit; last.term == 0 {
			want.commit = last.position().Block
		}
		data = want.appendTo(nil)
	}
	b.header, b.lastTime, err = eachBody(data, func([]byte) {})
	switch {
	case err != nil:
	case b.logID != want.logID || b.timeline != want.timeline:
		err = errors.New("it belongs to another log")
	case b.index != want.index || b.index != e.Index || b.term != e.Term || b.commit >= b.index:
		err = fmt.Errorf("it calls itself block %d of term %d, and block %d is next", b.index, b.term, want.index)
	case b.time < last.lastTime:
		err = errTimeRunsBackwards
	default:
		err = b.follows(last.position())
	}
	return b, data, err
}

// EachBody visits the bodies of the entry's records.
func (e Entry) EachBody(visit func([]byte)) (err error) {
	if len(e.Data) > 0 {
		_, _, err = eachBody(e.Data, visit)
	}
	return err
}

func eachBody(data []byte, visit func([]byte)) (h header, lastTime int64, err error) {
	if h, err = decodeHeader(data); err != nil {
		return h, 0, err
	}
	if h.kind != kindWritten || h.size() != int64(len(data)) {
		return h, 0, errors.New("a block's length does not match its header")
	}
	records, err := (&block{header: h}).openRecords(nil, data[headerSize:][:h.recordsSize], nil)
	if err != nil {
		return h, 0, err
	}
	d := newRecordDecoder(&h, records)
	for d.next() {
		visit(d.record.Body)
	}
	return h, d.record.Time, d.err
}

// listErased accounts for the payloads that a leader has erased before it sent their blocks.
// This node may hear of that erasure much later, and its log must pass verification meanwhile.
func (r *Replica) listErased(blocks []written, data [][]byte) error {
	var numbers []uint64
	for i := range blocks {
		erased, err := erasedIn(&blocks[i].block, data[i])
		if err != nil {
			return err
		}
		numbers = append(numbers, erased...)
	}
	if len(numbers) == 0 {
		return nil
	}
	file, dir := encodeErasure(r.reader.id, numbers), filepath.Join(r.reader.dir, erasuresName)
	if err := r.disk.MakeDir(dir); err != nil {
		return err
	}
	return r.disk.WriteVia(r.runPath(), filepath.Join(dir, erasureName(file)), datadir.Bytes(file))
}

// erasedIn returns the records of an admitted block whose payloads are erased.
func erasedIn(b *block, data []byte) (numbers []uint64, _ error) {
	described, some := data[headerSize:][:int(b.recordsSize)+int(b.chunks)*chunkEntrySize], false
	for entry := range slices.Chunk(described[b.recordsSize:], chunkEntrySize) {
		some = some || decodeChunkEntry(entry).codec == codecErased
	}
	if !some {
		return nil, nil
	}
	c, err := decodeContents(nil, b, described)
	if err != nil {
		return nil, err
	}
	for i, s := range c.slots {
		if s.hasPayload && c.chunks[s.chunk].codec == codecErased {
			numbers = append(numbers, b.first+uint64(i))
		}
	}
	return numbers, nil
}

// runPath is the temporary file for a Replica's atomic writes. An Upkeep leaves it alone.
func (r *Replica) runPath() string { return filepath.Join(r.reader.dir, runName) }

// writeRun writes blocks as a segment that appears whole or not at all. So a node
// that is behind pays one sync for them, and still only a last block can be torn.
func (r *Replica) writeRun(blocks []written, data [][]byte) error {
	a, began := &r.appender, time.Now()
	if err := errors.Join(a.forget(), a.unmark()); err != nil {
		return err
	}
	a.segment, a.size = newSegment(a.dir, blocks[0].index), 0
	var stats CommitStats
	err := r.disk.WriteVia(r.runPath(), a.segment.path, func(file io.Writer) error {
		w := bufio.NewWriterSize(file, chunkSize)
		for i := range blocks {
			a.place(&blocks[i].block)
			a.size, stats.Records, stats.Bytes = blocks[i].end(), stats.Records+int(blocks[i].count), stats.Bytes+len(data[i])
			// Flush reports a failure of either.
			_, _ = w.Write(binary.AppendUvarint(w.AvailableBuffer(), uint64(len(data[i]))))
			_, _ = w.Write(data[i])
		}
		return w.Flush()
	})
	stats.Sync = time.Since(began)
	r.wrote(stats)
	return err
}

// cut removes the blocks from an index on. A crash leaves some of them, and no gap.
func (r *Replica) cut(index uint64) error {
	reader, a := r.reader, &r.appender
	reader.changing.Lock()
	i := slices.IndexFunc(reader.held, func(b written) bool { return b.index >= index })
	var gone []written
	if i >= 0 {
		gone, reader.held = slices.Clone(reader.held[i:]), reader.held[:i]
	}
	reader.changing.Unlock()
	if index <= reader.End().Block {
		return errors.New("it is committed")
	}
	if len(gone) == 0 {
		return nil
	}
	if err := errors.Join(a.forget(), a.unmark()); err != nil {
		return err
	}
	first, later := gone[0], []*segment{}
	for _, b := range gone {
		later = append(later, b.segment)
	}
	for _, seg := range slices.Backward(slices.Compact(append(later, a.segment))[1:]) {
		reader.files.retire(seg)
		if err := errors.Join(r.disk.RemoveUnsynced(seg.path), r.disk.SyncDir(a.dir)); err != nil {
			return err
		}
	}
	path := first.segment.path
	if a.segment, a.size = first.segment, first.offset; a.size == 0 {
		reader.files.retire(a.segment)
		a.segment = newSegment(a.dir, index)
	}
	return r.disk.Truncate(path, a.size)
}

// Commit shows readers the written blocks up to an index, and returns the end of the log.
func (r *Replica) Commit(index uint64) Position {
	r.reader.showHeld(index)
	return r.reader.End()
}

// Lead returns the Group for a term as leader. Every written block must be committed.
func (r *Replica) Lead() *Group {
	last := r.reader.lastWritten()
	return r.newGroup(&last)
}

// Detach makes the log a single node's, with all blocks that it has, on a
// timeline of its own so that no node of the cluster takes it for theirs.
func (r *Replica) Detach() error {
	if r.torn {
		return errTornTail
	}
	last := r.reader.lastWritten()
	b := written{block{header: last.next(r.reader.id, last.lastTime)}, last.lastTime}
	b.timeline = newTimeline()
	if err := r.write(&b, b.appendTo(nil)); err != nil {
		return err
	}
	r.Commit(last.position().Block)
	r.reader.show(b)
	return r.disk.RemoveMatching(r.reader.dir, func(name string) bool { return name == voteName })
}

// MarkCleanStop notes beside the segments how far the log is committed. Nothing may be written after it.
func (r *Replica) MarkCleanStop() error { return r.markCleanStop() }

// Close releases the files and the lock.
func (r *Replica) Close() error { return r.close() }
