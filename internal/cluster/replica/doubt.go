package replica

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// doubt is how far this node's log may have reached before its torn tail was truncated.
//
// Raft assumes that a node never loses what it has synced. A full-length block that was truncated may
// have been synced, and may be committed with only one other node still having it. So until this node
// has caught up, it votes only for a candidate whose log would contain that block.
type doubt struct {
	wal.BlockID
	// candidates has the last entry of each node that has requested a vote.
	candidates map[uint64]wal.BlockID
	// warned says that the withheld vote has been logged.
	warned bool
}

// mayVoteFor logs its first refusal, since the cluster may stay without a leader for as long as a voter is down.
func (r *Replica) mayVoteFor(candidate uint64, last wal.BlockID) bool {
	d := &r.doubt
	admitted := d.allows(r.members, r.id, candidate, last)
	if !admitted && !d.warned {
		d.warned = true
		r.logger.Warn("this node has cut a torn tail that may have been committed, and withholds its vote until it hears from a node "+
			"that has that block, or from every voter; if one is lost for good and no leader comes, see spoor cluster detach", "block", d.Index)
	}
	return admitted
}

// allows reports whether a candidate with the given log may have this node's vote. After a power cut
// every node may be in doubt. Then the longest log of all has whatever is left, and gets the vote.
func (d *doubt) allows(members *record.Members, self, candidate uint64, last wal.BlockID) bool {
	if last.Compare(d.BlockID) >= 0 {
		return true
	}
	if d.candidates == nil {
		d.candidates = map[uint64]wal.BlockID{}
	}
	d.candidates[candidate] = last
	for _, m := range members.Voters() {
		if theirs, heard := d.candidates[m.ID]; m.ID != self && (!heard || last.Compare(theirs) < 0) {
			return false
		}
	}
	return true
}

// checkHeartbeat learns from a heartbeat that no block after the leader's last can have been lost. It
// reports whether to pass the heartbeat to Raft.
func (r *Replica) checkHeartbeat(m *pb.Message) bool {
	if m.GetTerm() < r.raft.BasicStatus().GetTerm() {
		return true
	}
	if theirs := (wal.BlockID{Term: m.GetLogTerm(), Index: m.GetIndex()}); theirs.Compare(r.doubt.BlockID) < 0 {
		r.doubt.BlockID = theirs
		r.clearDoubtIfCaughtUp()
	}
	if m.GetCommit() <= r.last.Index {
		return true
	}
	// This leader relies on a block that this node has lost, and will never send it again. A new leader
	// starts with no record of this node's progress, so a new term repairs that.
	r.logger.Warn("this node has lost a block that it had synced, and calls an election to get it back; check its disk", "block", r.last.Index+1)
	_ = r.raft.Step(&pb.Message{Type: pb.MsgTimeoutNow.Enum(), From: m.From, Term: new(m.GetTerm() + 1), To: m.To})
	return false
}

// deniesSynced reports that a follower rejects a block that it has acknowledged. Raft would offer it
// the next block again at once, and forever. A heartbeat repairs this: see checkHeartbeat.
func (r *Replica) deniesSynced(m *pb.Message) (denies bool) {
	if m.GetReject() && m.GetTerm() == r.status.Term {
		r.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
			denies = denies || id == m.GetFrom() && m.GetIndex() <= p.Match
		})
	}
	return denies
}

func (r *Replica) clearDoubtIfCaughtUp() {
	if r.doubt.BlockID != (wal.BlockID{}) && r.log.Reader().Last().Compare(r.doubt.BlockID) >= 0 {
		r.doubt = doubt{}
		r.wakeWriter()
	}
}
