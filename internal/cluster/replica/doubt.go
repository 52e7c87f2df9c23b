package replica

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// doubt is how far this node's log may have reached before its torn tail was cut.
//
// Raft takes a node never to lose what it has synced. A block that was cut at its full
// length may have been, and may be committed with one other node as its only witness.
// So until this node has caught up, its vote goes only to a log that would have that block.
type doubt struct {
	wal.Stamp
	// heard has the ends of the logs of those who have asked for a vote.
	heard map[uint64]wal.Stamp
	// told says that the operator has heard of it.
	told bool
}

// mayVoteFor says why not, since no leader may come of it for as long as a voter is away.
func (r *Replica) mayVoteFor(candidate uint64, last wal.Stamp) bool {
	d := &r.doubt
	admitted := d.admits(r.members, r.id, candidate, last)
	if !admitted && !d.told {
		d.told = true
		r.logger.Warn("this node has cut a torn tail that may have been committed, and withholds its vote until it hears from a node "+
			"that has that block, or from every voter; if one is lost for good and no leader comes, see spoor cluster detach", "block", d.Index)
	}
	return admitted
}

// admits reports whether a candidate with the given log may have this node's vote.
// After a power cut every node may be in doubt. Then the longest log of all has whatever is left.
func (d *doubt) admits(members *record.Members, self, candidate uint64, last wal.Stamp) bool {
	if last.Compare(d.Stamp) >= 0 {
		return true
	}
	if d.heard == nil {
		d.heard = map[uint64]wal.Stamp{}
	}
	d.heard[candidate] = last
	for _, m := range members.Voters() {
		if theirs, heard := d.heard[m.ID]; m.ID != self && (!heard || last.Compare(theirs) < 0) {
			return false
		}
	}
	return true
}

// hearLeader learns from a heartbeat that no block after the leader's last can
// have been lost. It reports whether Raft may be given the heartbeat.
func (r *Replica) hearLeader(m *pb.Message) bool {
	if m.GetTerm() < r.raft.BasicStatus().GetTerm() {
		return true
	}
	if theirs := (wal.Stamp{Term: m.GetLogTerm(), Index: m.GetIndex()}); theirs.Compare(r.doubt.Stamp) < 0 {
		r.doubt.Stamp = theirs
		r.settleDoubt()
	}
	if m.GetCommit() <= r.last.Index {
		return true
	}
	// This leader counts on a block that we have lost, and will never send it
	// again. The next one knows nothing of us, so a new term mends that.
	r.logger.Warn("this node has lost a block that it had synced, and calls an election to get it back; check its disk", "block", r.last.Index+1)
	_ = r.raft.Step(&pb.Message{Type: pb.MsgTimeoutNow.Enum(), From: m.From, Term: new(m.GetTerm() + 1), To: m.To})
	return false
}

// deniesSynced reports that a node says it lacks a block that it has said it has. Raft would
// offer it the next one again at once, and without end. A heartbeat mends it: see hearLeader.
func (r *Replica) deniesSynced(m *pb.Message) (denies bool) {
	if m.GetReject() && m.GetTerm() == r.view.Term {
		r.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
			denies = denies || id == m.GetFrom() && m.GetIndex() <= p.Match
		})
	}
	return denies
}

func (r *Replica) settleDoubt() {
	if r.doubt.Stamp != (wal.Stamp{}) && r.log.Reader().Last().Compare(r.doubt.Stamp) >= 0 {
		r.doubt = doubt{}
		r.wakeWriter()
	}
}
