package wal

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
)

const (
	voteName  = "vote"
	voteMagic = "SPVT"
	voteSize  = 40
)

// Stamp names a block of a cluster's log. Of two logs, that with the greater
// last stamp has all that is committed of the other.
type Stamp struct{ Term, Index uint64 }

// Compare orders stamps.
func (s Stamp) Compare(t Stamp) int {
	return cmp.Or(cmp.Compare(s.Term, t.Term), cmp.Compare(s.Index, t.Index))
}

// Vote is what a node of a cluster must remember beside its blocks. It lies among
// them so that neither outlives the other: a node that has lost its log is a new node.
type Vote struct {
	// Node is this node's id. In Term, the latest that it knows of, it has voted For that one, or for none.
	Node, Term, For uint64
	// Doubt is how far the log may have reached before a torn tail was cut, or zero.
	Doubt Stamp
}

func (v Vote) save(d datadir.FS, r *Reader) error {
	var body []byte
	for _, n := range [...]uint64{v.Node, v.Term, v.For, v.Doubt.Term, v.Doubt.Index} {
		body = le.AppendUint64(body, n)
	}
	return d.Write(filepath.Join(r.dir, voteName), datadir.Bytes(wrap(voteMagic, r.id, body)))
}

// VoteIn returns the vote of the log in dir, even if that is in use or damaged. It is zero for a single node's.
func VoteIn(dir datadir.Part) (Vote, error) { return readVote(dir.String(), nil) }

// readVote takes the vote of any log if logID is nil.
func readVote(dir string, logID *[16]byte) (Vote, error) {
	path := filepath.Join(dir, voteName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Vote{}, nil
	}
	if err != nil {
		return Vote{}, err
	}
	id, b, err := unwrap(voteMagic, data)
	if err == nil && (logID != nil && id != *logID || len(b) != voteSize) {
		err = errors.New("this vote is not of the log that lies beside it")
	}
	if err != nil {
		return Vote{}, placed(path, 0, err)
	}
	return Vote{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:]), Stamp{le.Uint64(b[24:]), le.Uint64(b[32:])}}, nil
}

// Vote returns the vote that the log had when it was opened. It is zero for a single node's.
func (r *Reader) Vote() Vote { return r.vote }

// Enrol makes a log that was opened with [OpenReader] a node's of a cluster.
func Enrol(r *Reader, v Vote) error { return v.save(nil, r) }

// Vote returns the vote that was saved last. Like SaveVote, it is for the goroutine that writes.
func (r *Replica) Vote() Vote { return r.vote }

// SaveVote makes a vote durable.
func (r *Replica) SaveVote(v Vote) error {
	if v == r.vote {
		return nil
	}
	r.vote = v
	return v.save(r.disk, r.reader)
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
	framed := func(size int64) int64 { return int64(len(binary.AppendUvarint(nil, uint64(size)))) + size }
	if !r.torn || tail.TornBytes < framed(headerSize) {
		return Stamp{}, nil
	}
	start := make([]byte, min(tail.TornBytes, binary.MaxVarintLen32+headerSize))
	if err := r.reader.files.readAt(r.appender.segment, start, tail.Offset); err != nil {
		return Stamp{}, err
	}
	// The length before the header has no checksum, so it is not asked where the header begins.
	for at := range binary.MaxVarintLen32 + 1 {
		switch h, err := decodeHeader(start[at:]); {
		case err != nil || h.logID != r.reader.id || h.index != index:
		case tail.TornBytes < framed(h.size()):
			return Stamp{}, nil
		case tail.TornBytes == framed(h.size()):
			return Stamp{h.term, index}, nil
		}
	}
	return Stamp{r.vote.Term, index}, nil
}
