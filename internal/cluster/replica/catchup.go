package replica

import (
	"errors"
	"maps"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/format"
)

const (
	// repairTicks is how long a follower waits for this node to repair a damaged chunk. Then it is sent the chunk as it is.
	repairTicks = 50
	// retryTicks is the pause after any other failed read.
	retryTicks = 10
)

// A catchUp is for a follower that lacks blocks which the leader has only on disk. Raft requests them
// under the lock, and is told to wait until Read has loaded them.
type catchUp struct {
	batch
	// age counts the ticks since the batch was read, and stuck the ticks for which damage has delayed the follower.
	age, stuck int
	// warned says that the batch's error has been logged.
	warned bool
}

// A batch is the outcome of one read: consecutive entries, or why there are none.
type batch struct {
	before  wal.BlockID
	entries []*pb.Entry
	err     error
}

// from returns the term of the entry before an index, and the entries from the index on. ok says that the batch covers that index.
func (b *batch) from(index uint64) (term uint64, entries []*pb.Entry, ok bool) {
	switch skip := index - 1 - b.before.Index; {
	case skip == 0:
		return b.before.Term, b.entries, b.err != nil || len(b.entries) > 0
	case skip < uint64(len(b.entries)):
		return b.entries[skip-1].GetTerm(), b.entries[skip:], true
	}
	return 0, nil, false
}

// fromDisk is batch.from for whichever batch has the index. Otherwise it returns the error that Raft expects.
func (s *storage) fromDisk(index uint64) (term uint64, entries []*pb.Entry, _ error) {
	s.pending = true
	notify.Signal(s.r.readsDue)
	// Several batches may have the index. A fixed order lets a simulation's seed replay exactly.
	for _, id := range slices.Sorted(maps.Keys(s.catchUps)) {
		c := s.catchUps[id]
		switch term, entries, ok := c.from(index); {
		case ok && c.err == nil:
			return term, entries, nil
		case ok && errors.Is(c.err, wal.ErrNotKept):
			s.pending = false
		}
	}
	return 0, nil, raft.ErrCompacted
}

// lagging returns, on the leader, the followers whose next block is not in memory.
func (r *Replica) lagging() map[uint64]tracker.Progress {
	found := map[uint64]tracker.Progress{}
	if r.raft.BasicStatus().RaftState == raft.StateLeader {
		r.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
			if id != r.id && p.Next <= r.storage.before.Index {
				found[id] = p
			}
		})
	}
	return found
}

// Read reads, without the lock, the next blocks of each follower that lags, and sends them.
// It reports whether there were any to read. Only one goroutine may call it.
func (r *Replica) Read() (read bool) {
	var lagging map[uint64]tracker.Progress
	r.do(func() { lagging = r.lagging() })
	for _, id := range slices.Sorted(maps.Keys(lagging)) {
		read = r.readFor(id, lagging[id]) || read
	}
	return read
}

func (r *Replica) readFor(id uint64, p tracker.Progress) bool {
	r.mu.Lock()
	c, last := r.storage.catchUps[id], r.storage.before.Index
	r.mu.Unlock()
	if _, _, ok := c.from(p.Next); ok || !p.RecentActive || p.Next <= r.log.First() {
		return false
	}
	c.batch, c.age = r.readBatch(p.Next, last, c.stuck >= repairTicks), 0
	failed := c.err != nil && !errors.Is(c.err, wal.ErrNotKept) && !errors.Is(c.err, wal.ErrClosed)
	if failed && !c.warned {
		r.logger.Warn("a follower has to wait for blocks that this node cannot read; will try again", "block", p.Next, "error", c.err)
	}
	c.warned = failed
	r.do(func() {
		r.storage.catchUps[id] = c
		// A heartbeat response makes Raft send, and changes nothing else for a follower that is active and not paused.
		if now := r.lagging()[id]; now.RecentActive && !now.IsPaused() {
			_ = r.raft.Step(&pb.Message{Type: pb.MsgHeartbeatResp.Enum(), From: new(id), To: new(r.id), Term: new(r.status.Term)})
		}
	})
	return true
}

// readBatch reads only committed blocks, which never change.
func (r *Replica) readBatch(from, to uint64, pastDamage bool) (b batch) {
	b.before.Index = from - 1
	if b.before.Term, b.err = r.log.Term(from - 1); b.err != nil {
		return b
	}
	read := r.log.Entries
	if pastDamage {
		read = r.log.EntriesPastDamage
	}
	blocks, err := read(from, to, maxMessageSize)
	if b.err = err; len(blocks) > 0 {
		b.entries, b.err = entriesOf(blocks)
	}
	return b
}

// tickCatchUps frees the batches that no follower waits for, and clears errors that are due for a retry.
func (r *Replica) tickCatchUps() {
	if len(r.storage.catchUps) == 0 {
		return
	}
	lagging := r.lagging()
	for id, c := range r.storage.catchUps {
		if _, damaged := errors.AsType[*format.ChunkError](c.err); damaged {
			c.stuck++
		}
		if c.age++; c.err != nil && c.age >= retryTicks {
			c.batch = batch{}
		}
		r.storage.catchUps[id] = c
		if p, lags := lagging[id]; !lags || !p.RecentActive && c.age > 2*r.timeoutTicks {
			delete(r.storage.catchUps, id)
		}
	}
}
