package replica

import (
	"cmp"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/spoormq/spoor/internal/record"
)

const (
	// stallTimeouts is for how many timeouts a leader waits for its own disk before it gives way.
	stallTimeouts = 3
	// Each slowBytes add a tick to that, or a large message would depose every leader that it is sent to.
	slowBytes = 1 << 20
)

// Tick tells the replica that TickEvery has passed.
func (r *Replica) Tick() {
	r.do(func() {
		r.raft.Tick()
		status := r.raft.BasicStatus()
		if r.campaignIn > 0 {
			if r.campaignIn--; r.campaignIn == 0 && status.Lead == raft.None && status.RaftState != raft.StateCandidate {
				_ = r.raft.Campaign()
			}
		}
		if len(r.writes) > 0 {
			r.stalled++
		}
		// Its heartbeats would keep a leader in office that can commit nothing.
		if status.RaftState == raft.StateLeader && r.diskStalls() && r.heir() != raft.None {
			r.logger.Warn("the disk does not answer, so this node gives up the lead; check the disk, or raise cluster-timeout",
				"waited", time.Duration(r.stalled)*TickEvery)
			r.depose()
			r.raft.TransferLeader(r.heir())
			r.stalled = 0
		}
		r.tickCatchUps()
		if r.log.WantsBlock() {
			r.wantBlock()
			if status.Lead != raft.None && status.Lead != r.id {
				r.send(&pb.Message{Type: pb.MsgProp.Enum(), From: new(r.id), To: new(status.Lead)})
			}
		}
	})
}

func (r *Replica) diskStalls() bool {
	size := 0
	for _, m := range r.writes {
		for _, e := range m.GetEntries() {
			size += len(e.GetData())
		}
	}
	return r.stalled >= stallTimeouts*r.patience+size/slowBytes
}

// Lost is told that a node has hung up, as when its process has died. If that is
// the leader, the others need not wait out their time, and stand one after another.
// Should it be alive after all, a majority still hears it and refuses them.
func (r *Replica) Lost(id uint64) {
	r.do(func() {
		if r.raft.BasicStatus().Lead != id {
			return
		}
		_ = r.raft.ForgetLeader()
		r.standSoon(id)
	})
}

// Met is told that a node has connected, which may make up a majority again.
func (r *Replica) Met() { r.do(func() { r.standSoon(raft.None) }) }

// standSoon has this node stand in its turn among the voters but one, if there is no leader by then.
func (r *Replica) standSoon(without uint64) {
	rest := slices.DeleteFunc(r.members.Voters(), func(m record.Member) bool { return m.ID == without })
	if i := slices.IndexFunc(rest, func(m record.Member) bool { return m.ID == r.id }); i >= 0 {
		r.campaignIn = 1 + 2*i
	}
}

// Campaign stands for election now.
func (r *Replica) Campaign() { r.do(func() { _ = r.raft.Campaign() }) }

// HandOver asks a voter to take over from a leader whose Term has ended: with 0,
// the one that has most of the log. It reports whether there is one to ask. If that
// does not take over in time, this node can lead again.
func (r *Replica) HandOver(to uint64) (asked bool) {
	r.do(func() {
		if to = cmp.Or(to, r.heir()); to != raft.None && r.term == nil && r.view.Leader == r.id {
			r.raft.TransferLeader(to)
			asked = true
		}
	})
	return asked
}

// Resign ends a leader's Term as the loss of its majority would, and gives up a handover.
// Raft's own state stays, so what has been proposed may still be committed.
func (r *Replica) Resign() {
	r.do(func() {
		if r.view.Leader == r.id {
			r.depose()
			// A transfer to the leader itself only ends the one that is under way.
			r.raft.TransferLeader(r.id)
		}
	})
}

func (r *Replica) heir() (best uint64) {
	var most uint64
	r.raft.WithProgress(func(id uint64, kind raft.ProgressType, p tracker.Progress) {
		if id != r.id && kind == raft.ProgressTypePeer && p.State == tracker.StateReplicate && p.Match > most {
			best, most = id, p.Match
		}
	})
	return best
}

// Synced returns, on the leader, the last block that each node is known to have.
// It leaves out those that are not being sent blocks as they come.
func (r *Replica) Synced() map[uint64]uint64 {
	synced := map[uint64]uint64{}
	r.do(func() {
		r.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
			if r.view.Leader == r.id && p.State == tracker.StateReplicate {
				synced[id] = p.Match
			}
		})
	})
	return synced
}
