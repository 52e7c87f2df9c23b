package wal

import (
	"encoding/binary"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// VoteIn returns the vote of the log in dir, even if that is in use or damaged. It is zero for a single node's.
func VoteIn(dir datadir.Part) (Vote, error) { return logdir.ReadVote(dir.String(), nil) }

// Vote returns the vote that the log had when it was opened. It is zero for a single node's.
func (r *Reader) Vote() Vote { return r.vote }

// Enrol makes a log that was opened with [OpenReader] a node's of a cluster.
func Enrol(r *Reader, v Vote) error { return r.WriteVote(nil, v) }

// Vote returns the vote that was saved last. Like SaveVote, it is for the goroutine that writes.
func (r *Replica) Vote() Vote { return r.vote }

// SaveVote makes a vote durable.
func (r *Replica) SaveVote(v Vote) error {
	if v == r.vote {
		return nil
	}
	r.vote = v
	return r.reader.WriteVote(r.disk, v)
}

// CutTornTail is the Store's, but first puts the block in doubt if it may have been
// synced and counted towards a majority, and have decayed since.
func (r *Replica) CutTornTail(keepDir string) (string, error) {
	lost, err := r.tornBlock()
	if err != nil {
		return "", err
	}
	v := r.vote
	if lost.Compare(v.Doubt) > 0 {
		v.Doubt = lost
	}
	if err := r.SaveVote(v); err != nil {
		return "", err
	}
	return r.Store.CutTornTail(keepDir)
}

// tornBlock returns the latest stamp that the torn block may have, or zero if there is none or it was never synced.
//
// A sync makes a file's length durable, and decay changes bytes and not lengths. So a block that the file
// has no room for was still being written, as when a process is killed or a disk fills, and nobody was told of it.
func (r *Replica) tornBlock() (Stamp, error) {
	tail, index := r.reader.tail, r.reader.Last().Index+1
	if !r.torn || tail.TornBytes < format.FramedSize(format.HeaderSize) {
		return Stamp{}, nil
	}
	start := make([]byte, min(tail.TornBytes, binary.MaxVarintLen32+format.HeaderSize))
	if err := r.reader.ReadAt(r.appender.segment, start, tail.Offset); err != nil {
		return Stamp{}, err
	}
	// The length before the header has no checksum, so it is not asked where the header begins.
	for at := range binary.MaxVarintLen32 + 1 {
		switch h, err := format.DecodeHeader(start[at:]); {
		case err != nil || h.LogID != r.reader.LogID || h.Index != index:
		case tail.TornBytes < format.FramedSize(h.Size()):
			return Stamp{}, nil
		case tail.TornBytes == format.FramedSize(h.Size()):
			return Stamp{Term: h.Term, Index: index}, nil
		}
	}
	return Stamp{Term: r.vote.Term, Index: index}, nil
}
