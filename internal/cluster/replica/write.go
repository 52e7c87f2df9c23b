package replica

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/wal"
)

func (r *Replica) wakeWriter() { notify.Signal(r.writesDue) }

// Write syncs all pending votes and entries, and then sends the responses that waited for them. It
// reports whether any were pending. Only one goroutine may call it.
func (r *Replica) Write() bool {
	r.mu.Lock()
	writes, vote, failure := slices.Clone(r.writes), r.log.Vote(), r.status.Failure
	vote.MaybeLost = r.doubt.BlockID
	r.mu.Unlock()
	if failure != nil {
		return false
	}

	var entries []*pb.Entry
	for _, m := range writes {
		if m.Term != nil {
			vote.Term, vote.For = m.GetTerm(), m.GetVote()
		}
		entries = overwrite(entries, m.GetEntries())
	}
	// The vote is saved first, so that no block on disk has a later term than the vote.
	err := r.log.SaveVote(vote)
	if err == nil && len(entries) > 0 {
		err = r.writeBlocks(entries)
	}

	r.do(func() {
		if err != nil {
			r.fail(err)
			return
		}
		r.storage.entries = overwrite(r.storage.entries, entries)
		r.writes, r.stalled = slices.Delete(r.writes, 0, len(writes)), 0
		r.clearDoubtIfCaughtUp()
		for _, m := range writes {
			r.respond(m)
		}
		if r.term != nil {
			r.term.wake()
		}
	})
	return len(writes) > 0
}

func (r *Replica) writeBlocks(entries []*pb.Entry) (err error) {
	blocks := make([]wal.Entry, len(entries))
	for i, e := range entries {
		if blocks[i], err = blockOf(e); err != nil {
			return err
		}
	}
	return r.log.Write(blocks)
}

// overwrite appends later entries to a run, replacing any from their first index on.
func overwrite(run, later []*pb.Entry) []*pb.Entry {
	if len(run) > 0 && len(later) > 0 {
		first := run[0].GetIndex()
		run = run[:max(later[0].GetIndex(), first)-first]
	}
	return append(run, later...)
}
