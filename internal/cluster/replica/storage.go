package replica

import (
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/spoormq/spoor/wal"
)

// leaderMemory is how many bytes of committed blocks a leader keeps in memory for followers that lag a little.
const leaderMemory = 16 << 20

// storage is the log as Raft sees it. The Replica's lock guards it, so it never reads the disk.
type storage struct {
	r *Replica
	// entries are the last synced entries: all that are uncommitted, and some before.
	entries []*pb.Entry
	// before is the entry before those.
	before wal.BlockID
	// catchUps has earlier entries, by the follower that they were read for.
	catchUps map[uint64]catchUp
	// pending says that the entries which Raft has just been refused still exist, but have yet to be read from disk.
	pending bool
}

func (s *storage) load(r *Replica) (err error) {
	s.r, s.before.Index, s.catchUps = r, r.applied, map[uint64]catchUp{}
	if s.before.Term, err = r.log.Term(r.applied); err != nil {
		return err
	}
	blocks, err := r.log.Uncommitted()
	if err == nil {
		s.entries, err = entriesOf(blocks)
	}
	return err
}

// forget drops committed entries from memory.
func (s *storage) forget(committed uint64, leading bool) {
	n, size := int(committed-s.before.Index), 0
	for ; leading && n > 0; n-- {
		// Each entry has a minimum weight, so that the number of small ones is bounded too.
		if size += len(s.entries[n-1].GetData()) + leaderMemory/512; size > leaderMemory {
			break
		}
	}
	if n > 0 {
		s.before = blockIDOf(s.entries[n-1])
		s.entries = slices.Delete(s.entries, 0, n)
	}
}

// InitialState implements raft.Storage.
func (s *storage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	vote := s.r.log.Vote()
	return &pb.HardState{Term: new(vote.Term), Vote: new(vote.For), Commit: new(s.r.applied)}, confStateOf(s.r.members), nil
}

// FirstIndex implements raft.Storage, which must know the term of the entry before.
// Raft begins each look-up here, and goes no further for an entry that is gone.
func (s *storage) FirstIndex() (uint64, error) {
	s.pending = false
	return min(s.r.log.First(), s.before.Index) + 1, nil
}

// LastIndex implements raft.Storage.
func (s *storage) LastIndex() (uint64, error) { return s.before.Index + uint64(len(s.entries)), nil }

// Term implements raft.Storage.
func (s *storage) Term(i uint64) (uint64, error) {
	switch last, _ := s.LastIndex(); {
	case i > last:
		return 0, raft.ErrUnavailable
	case i > s.before.Index:
		return s.entries[i-s.before.Index-1].GetTerm(), nil
	case i == s.before.Index:
		return s.before.Term, nil
	}
	term, _, err := s.fromDisk(i + 1)
	return term, err
}

// Entries implements raft.Storage.
func (s *storage) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	if lo <= s.before.Index {
		_, entries, err := s.fromDisk(lo)
		return slices.Clone(entries[:min(uint64(len(entries)), hi-lo)]), err
	}
	entries, size := s.entries[lo-s.before.Index-1:hi-s.before.Index-1], uint64(0)
	for i, e := range entries {
		if size += uint64(len(e.GetData())); size > maxSize && i > 0 {
			entries = entries[:i]
			break
		}
	}
	return slices.Clone(entries), nil
}

// Snapshot implements raft.Storage. It contains no state: it only tells a node to copy the log.
func (s *storage) Snapshot() (*pb.Snapshot, error) {
	if s.pending {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	term, err := s.Term(s.r.applied)
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: new(s.r.applied), Term: new(term)}}, err
}
