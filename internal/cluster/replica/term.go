package replica

import (
	"context"
	"errors"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/wal"
)

// maxBlocksInFlight is how many blocks may wait for a majority. With more they would only be smaller.
const maxBlocksInFlight = 2

// A Term proposes a leader's blocks to its cluster.
type Term struct {
	Number uint64
	Group  *wal.Group

	r *Replica
	// deposed is as in Lead.
	deposed error
	// progress buffers one signal: there may be room for another block, or the term is over.
	progress chan struct{}
	// The Replica's lock guards this.
	onCommit func(wal.Position)
}

// Lead returns a Term, which must be Run, or nil unless this node leads and has applied its whole log.
// If the node loses leadership, the Term and its Group fail with deposed.
func (r *Replica) Lead(deposed error) (t *Term) {
	r.do(func() {
		if r.status.CanLead {
			t = &Term{Number: r.status.Term, Group: r.log.StartTerm(), r: r, deposed: deposed, progress: make(chan struct{}, 1)}
			r.term = t
		}
	})
	return t
}

// Run proposes blocks until ctx ends, or the Term fails. It calls committed for each
// block, in order. committed must not block.
func (t *Term) Run(ctx context.Context, committed func(wal.Position)) error {
	t.r.do(func() { t.onCommit = committed })
	err := t.Group.RunSealLoop(ctx, func() error {
		err := t.propose()
		for err == nil && !t.hasRoom() {
			<-t.progress
		}
		return err
	})
	t.r.do(func() {
		if t.r.term == t {
			t.r.endTerm(wal.ErrClosed)
		}
	})
	return err
}

func (t *Term) propose() error {
	r := t.r
	if r.beforeSeal != nil {
		r.beforeSeal()
	}
	// Raft copies the entry, so the block's buffer is free again afterwards.
	e, err := entryOf(wal.Entry{Data: t.Group.Seal(t.Number)})
	if err != nil {
		return err
	}
	r.do(func() {
		if r.term != t {
			return // the Group has failed, which ends RunSealLoop
		}
		m := &pb.Message{Type: pb.MsgProp.Enum(), From: new(r.id), Entries: []*pb.Entry{e}}
		// Raft would replace a configuration change that comes too soon with an empty entry.
		if r.raft.Step(m) != nil || m.GetEntries()[0] != e {
			r.fail(errors.New("the leader's block was refused by Raft"))
		}
	})
	return nil
}

// hasRoom reports whether the disk is idle, and the followers are not far behind.
func (t *Term) hasRoom() bool {
	r := t.r
	r.mu.Lock()
	defer r.mu.Unlock()
	synced, _ := r.storage.LastIndex()
	return r.term != t || synced == r.last.Index && r.last.Index-r.applied < maxBlocksInFlight
}

func (t *Term) wake() { notify.Signal(t.progress) }

func (t *Term) committed(end wal.Position) {
	t.Group.Committed(end)
	t.onCommit(end)
	t.wake()
}

func (r *Replica) wantBlock() {
	if r.term != nil {
		r.term.Group.WantBlock()
	}
}

func (r *Replica) depose() {
	if r.term != nil {
		r.endTerm(r.term.deposed)
	}
}

func (r *Replica) endTerm(why error) {
	if t := r.term; t != nil {
		r.term = nil
		t.Group.Fail(why)
		t.wake()
	}
}
