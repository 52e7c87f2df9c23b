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
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// bulkWriteBlocks is the number of blocks from which Write uses writeSegment.
const bulkWriteBlocks = 16

// Replica is one node's copy of a cluster's log. Blocks are written as they arrive from the leader, and stay hidden from readers
// until they are committed. Until then they may be replaced. Only one goroutine may write at a time.
type Replica struct {
	*Store
	vote Vote
}

// Entry is a block as it is sent between nodes.
type Entry struct {
	Index, Term uint64
	// Data is the encoded block. If it is empty, the entry stands for a block without records.
	Data []byte
}

// OpenReplica is [Open] for a node of a cluster. The log must have a block.
func OpenReplica(dir string, options Options) (*Replica, error) {
	s, err := openStore(dir, options)
	if err != nil {
		return nil, err
	}
	if s.reader.End().Block == 0 {
		err = format.DamageAt(logdir.NewSegment(dir, 1).Path, 0, "the first segment is missing")
	} else {
		err = s.disk.RemoveMatching(dir, logdir.IsReplicaTemporary)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return &Replica{Store: s, vote: s.reader.vote}, nil
}

// Write writes and syncs consecutive blocks, replacing any blocks from the first one's index on. After an error the Replica must
// not be used.
func (r *Replica) Write(entries []Entry) error {
	if r.torn {
		return errTornTail
	}
	if err := r.truncateFrom(entries[0].Index); err != nil {
		return fmt.Errorf("cut the log before block %d: %w", entries[0].Index, err)
	}
	blocks, data := make([]syncedBlock, len(entries)), make([][]byte, len(entries))
	last := r.reader.lastWritten()
	for i, e := range entries {
		var err error
		if blocks[i], data[i], err = r.validate(&last, e); err != nil {
			return fmt.Errorf("block %d of term %d does not fit this node's log: %w", e.Index, e.Term, err)
		}
		last = blocks[i]
	}
	if err := r.listErased(blocks, data); err != nil {
		return fmt.Errorf("list the erased payloads of blocks %d to %d: %w", blocks[0].Index, last.Index, err)
	}
	if len(blocks) >= bulkWriteBlocks {
		if err := r.writeSegment(blocks, data); err != nil {
			return fmt.Errorf("write blocks %d to %d to the log: %w", blocks[0].Index, last.Index, err)
		}
	} else {
		for i := range blocks {
			if err := r.write(&blocks[i], data[i]); err != nil {
				return err
			}
		}
	}
	r.reader.mu.Lock()
	defer r.reader.mu.Unlock()
	r.reader.uncommitted = append(r.reader.uncommitted, blocks...)
	return nil
}

// validate checks that an entry is a block that can follow the given one.
func (r *Replica) validate(last *syncedBlock, e Entry) (b syncedBlock, data []byte, err error) {
	want := last.Next(r.reader.LogID, last.lastTime)
	if data = e.Data; len(data) == 0 {
		if want.Term, want.Commit = e.Term, last.Commit; last.Term == 0 {
			want.Commit = last.End().Block
		}
		data = want.AppendTo(nil)
	}
	b.Header, b.lastTime, err = format.EachBody(data, func([]byte) {})
	switch {
	case err != nil:
	case b.LogID != want.LogID || b.Timeline != want.Timeline:
		err = errors.New("it belongs to another log")
	case b.Index != want.Index || b.Index != e.Index || b.Term != e.Term || b.Commit >= b.Index:
		err = fmt.Errorf("its header says block %d of term %d, but block %d is next", b.Index, b.Term, want.Index)
	case b.Time < last.lastTime:
		err = format.ErrTimeRunsBackwards
	default:
		err = b.CheckContinues(last.End())
	}
	return b, data, err
}

// EachBody visits the bodies of the entry's records.
func (e Entry) EachBody(visit func([]byte)) (err error) {
	if len(e.Data) > 0 {
		_, _, err = format.EachBody(e.Data, visit)
	}
	return err
}

// listErased writes an erasure list for the payloads that the leader had erased before it sent their blocks. This node may learn
// of that erasure much later, and its log must pass verification meanwhile.
func (r *Replica) listErased(blocks []syncedBlock, data [][]byte) error {
	var numbers []uint64
	for i := range blocks {
		erased, err := format.ErasedRecords(&blocks[i].Header, data[i])
		if err != nil {
			return err
		}
		numbers = append(numbers, erased...)
	}
	if len(numbers) == 0 {
		return nil
	}
	file, dir := format.EncodeErasure(r.reader.LogID, numbers), filepath.Join(r.reader.Path, logdir.ErasuresName)
	if err := r.disk.MakeDir(dir); err != nil {
		return err
	}
	return r.disk.WriteVia(r.temporaryPath(), r.reader.ErasurePath(file), datadir.Bytes(file))
}

// temporaryPath is the temporary file for a Replica's atomic writes. Maintenance leaves it alone.
func (r *Replica) temporaryPath() string {
	return filepath.Join(r.reader.Path, logdir.ReplicaTemporaryName)
}

// writeSegment atomically writes blocks as a new segment. A node that is catching up thus pays one sync for all of them, and still
// only the log's last block can be torn.
func (r *Replica) writeSegment(blocks []syncedBlock, data [][]byte) error {
	a, began := &r.appender, time.Now()
	if err := errors.Join(a.reset(), a.unmark()); err != nil {
		return err
	}
	a.moveTo(logdir.NewSegment(a.dir, blocks[0].Index), 0)
	var stats CommitStats
	err := r.disk.WriteVia(r.temporaryPath(), a.segment.Path, func(file io.Writer) error {
		w := bufio.NewWriterSize(file, format.ChunkSize)
		for i := range blocks {
			a.locate(&blocks[i].Block)
			a.size, stats.Records, stats.Bytes = blocks[i].EndOffset(), stats.Records+int(blocks[i].Count), stats.Bytes+len(data[i])
			// Flush reports a failure of either write.
			_, _ = w.Write(binary.AppendUvarint(w.AvailableBuffer(), uint64(len(data[i]))))
			_, _ = w.Write(data[i])
		}
		return w.Flush()
	})
	stats.Sync = time.Since(began)
	r.recordStats(stats)
	return err
}

// truncateFrom removes the blocks from an index on. It works backwards, so a crash may leave some of them, but no gap.
func (r *Replica) truncateFrom(index uint64) error {
	reader, a := r.reader, &r.appender
	reader.mu.Lock()
	i := slices.IndexFunc(reader.uncommitted, func(b syncedBlock) bool { return b.Index >= index })
	var gone []syncedBlock
	if i >= 0 {
		gone, reader.uncommitted = slices.Clone(reader.uncommitted[i:]), reader.uncommitted[:i]
	}
	reader.mu.Unlock()
	if index <= reader.End().Block {
		return errors.New("it is committed")
	}
	if len(gone) == 0 {
		return nil
	}
	if err := errors.Join(a.reset(), a.unmark()); err != nil {
		return err
	}
	first, later := gone[0], []*logdir.Segment{}
	for _, b := range gone {
		later = append(later, b.Segment)
	}
	for _, seg := range slices.Backward(slices.Compact(append(later, a.segment))[1:]) {
		reader.Retire(seg)
		if err := errors.Join(r.disk.RemoveUnsynced(seg.Path), r.disk.SyncDir(a.dir)); err != nil {
			return err
		}
	}
	path := first.Segment.Path
	if a.moveTo(first.Segment, first.Offset); a.size == 0 {
		reader.Retire(a.segment)
		a.segment = logdir.NewSegment(a.dir, index)
	}
	return r.disk.Truncate(path, a.size)
}

// Commit makes the written blocks up to an index visible to readers, and returns the end of the log.
func (r *Replica) Commit(index uint64) Position {
	r.reader.publishUpTo(index)
	return r.reader.End()
}

// StartTerm returns the Group for a term as leader. Every written block must be committed.
func (r *Replica) StartTerm() *Group {
	last := r.reader.lastWritten()
	return r.newGroup(&last)
}

// Detach turns the log into that of a single node, and commits all its blocks. It starts a new timeline, so that no node of the
// cluster mistakes the log for its own.
func (r *Replica) Detach() error {
	if r.torn {
		return errTornTail
	}
	last := r.reader.lastWritten()
	b := syncedBlock{logdir.Block{Header: last.Next(r.reader.LogID, last.lastTime)}, last.lastTime}
	b.Timeline = format.NewTimeline()
	if err := r.write(&b, b.AppendTo(nil)); err != nil {
		return err
	}
	r.Commit(last.End().Block)
	r.reader.publish(b)
	return r.disk.RemoveMatching(r.reader.Path, func(name string) bool { return name == logdir.VoteName })
}

// ReadVote returns the vote of the log in dir, even if the log is in use or damaged. It is zero outside a cluster.
func ReadVote(dir string) (Vote, error) { return logdir.ReadVote(dir, nil) }

// Vote returns the vote that the log had when it was opened. It is zero outside a cluster.
func (r *Reader) Vote() Vote { return r.vote }

// Vote returns the vote that was saved last. Like SaveVote, it is for the goroutine that writes.
func (r *Replica) Vote() Vote { return r.vote }

// SaveVote makes a vote durable.
func (r *Replica) SaveVote(v Vote) error {
	if v == r.vote {
		return nil
	}
	r.vote = v
	return r.reader.WriteVote(v)
}

// CutTornTail is [Store.CutTornTail], but first notes in the vote that the block may be lost, if it may have been synced, counted
// towards a majority, and corrupted later.
func (r *Replica) CutTornTail(keepDir string) (string, error) {
	lost, err := r.tornBlock()
	if err != nil {
		return "", err
	}
	v := r.vote
	if lost.Compare(v.MaybeLost) > 0 {
		v.MaybeLost = lost
	}
	if err := r.SaveVote(v); err != nil {
		return "", err
	}
	return r.Store.CutTornTail(keepDir)
}

// tornBlock returns the greatest term and index that the torn block may have. It returns zero if there is no torn block, or it was
// never synced.
//
// Corruption does not shorten a file, or turn bytes into filler. So if the torn bytes are too few for the block, the
// block was still being written, as when a process is killed or a disk fills, and was never acknowledged.
func (r *Replica) tornBlock() (BlockID, error) {
	tail, index := r.reader.tail, r.reader.Last().Index+1
	// The block's last few bytes can equal filler by chance.
	most := min(tail.TornBytes+int64(len(format.Filler)), r.appender.filled-tail.Offset)
	if !r.torn || most < format.FramedSize(format.HeaderSize) {
		return BlockID{}, nil
	}
	start := make([]byte, min(most, binary.MaxVarintLen32+format.HeaderSize))
	if err := r.reader.ReadAt(r.appender.segment, start, tail.Offset); err != nil {
		return BlockID{}, err
	}
	if len(format.TrimFiller(start[:len(format.Filler)], tail.Offset)) == 0 {
		return BlockID{}, nil // the block's start never reached the disk
	}
	// The length before the header has no checksum, so each possible offset of the header is tried.
	for at := range binary.MaxVarintLen32 + 1 {
		switch h, err := format.DecodeHeader(start[at:]); {
		case err != nil || h.LogID != r.reader.LogID || h.Index != index:
		case most < format.FramedSize(h.Size()):
			return BlockID{}, nil
		case tail.TornBytes <= format.FramedSize(h.Size()):
			return BlockID{Term: h.Term, Index: index}, nil
		}
	}
	return BlockID{Term: r.vote.Term, Index: index}, nil
}
