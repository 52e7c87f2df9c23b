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
	// stallTimeouts is how many timeouts a leader waits for its own disk before it steps down.
	stallTimeouts = 3
	// Each bytesPerTick being written add a tick to that wait, or a large message would depose every leader that it is sent to.
	bytesPerTick = 1 << 20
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
		// Otherwise its heartbeats would keep a leader that can commit nothing.
		if status.RaftState == raft.StateLeader && r.diskStalls() && r.successor() != raft.None {
			r.logger.Warn("the disk does not respond, so this node gives up leadership; check the disk, or raise cluster-timeout",
				"waited", time.Duration(r.stalled)*TickEvery)
			r.depose()
			r.raft.TransferLeader(r.successor())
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
	return r.stalled >= stallTimeouts*r.timeoutTicks+size/bytesPerTick
}

// Disconnected reports that a node has closed its stream, as when its process has died. If that node is the leader, the others need
// not wait for their timeouts, and campaign one after another. If it is alive after all, a majority still hears it and rejects them.
func (r *Replica) Disconnected(id uint64) {
	r.do(func() {
		if r.raft.BasicStatus().Lead != id {
			return
		}
		_ = r.raft.ForgetLeader()
		r.campaignSoon(id)
	})
}

// Connected reports that a node has connected, which may restore a majority.
func (r *Replica) Connected() { r.do(func() { r.campaignSoon(raft.None) }) }

// campaignSoon has this node campaign if there is no leader by its turn. The voters take turns in order, leaving out one.
func (r *Replica) campaignSoon(without uint64) {
	rest := slices.DeleteFunc(r.members.Voters(), func(m record.Member) bool { return m.ID == without })
	if i := slices.IndexFunc(rest, func(m record.Member) bool { return m.ID == r.id }); i >= 0 {
		r.campaignIn = 1 + 2*i
	}
}

// Campaign starts an election now.
func (r *Replica) Campaign() { r.do(func() { _ = r.raft.Campaign() }) }

// HandOver asks a voter to take over from a leader whose Term has ended: with 0, the voter with the longest log.
// It reports whether there is one to ask. If that voter does not take over in time, this node can lead again.
func (r *Replica) HandOver(to uint64) (asked bool) {
	r.do(func() {
		if to = cmp.Or(to, r.successor()); to != raft.None && r.term == nil && r.status.Leader == r.id {
			r.raft.TransferLeader(to)
			asked = true
		}
	})
	return asked
}

// Resign ends a leader's Term as the loss of its majority would, and cancels a handover. Raft's own
// state stays, so what has been proposed may still be committed.
func (r *Replica) Resign() {
	r.do(func() {
		if r.status.Leader == r.id {
			r.depose()
			// A transfer to the leader itself only cancels the transfer that is under way.
			r.raft.TransferLeader(r.id)
		}
	})
}

func (r *Replica) successor() (best uint64) {
	var most uint64
	r.raft.WithProgress(func(id uint64, kind raft.ProgressType, p tracker.Progress) {
		if id != r.id && kind == raft.ProgressTypePeer && p.State == tracker.StateReplicate && p.Match > most {
			best, most = id, p.Match
		}
	})
	return best
}

// Synced returns, on the leader, the last block that each node is known to have. It leaves out nodes
// that are not being streamed new blocks.
func (r *Replica) Synced() map[uint64]uint64 {
	synced := map[uint64]uint64{}
	r.do(func() {
		r.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
			if r.status.Leader == r.id && p.State == tracker.StateReplicate {
				synced[id] = p.Match
			}
		})
	})
	return synced
}
