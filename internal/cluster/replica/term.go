package replica

import (
	"context"
	"errors"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/wal"
)

// window is how many blocks may wait for a majority. With more they would only be smaller.
const window = 2

// A Term takes a leader's records to its cluster.
type Term struct {
	Number uint64
	Group  *wal.Group

	r *Replica
	// moved holds at most one signal, that there may be room or that the term is over.
	moved chan struct{}
	// The Replica's lock guards this.
	onCommit func(wal.Position)
}

// Lead returns a Term, which must be Run, or nil unless this node leads and has applied its whole log.
func (r *Replica) Lead() (t *Term) {
	r.do(func() {
		if r.view.CanLead {
			t = &Term{Number: r.view.Term, Group: r.log.Lead(), r: r, moved: make(chan struct{}, 1)}
			r.term = t
		}
	})
	return t
}

// Run proposes blocks until ctx ends, or fails with node.ErrDeposed. It calls
// committed for each, in order, and that must not wait.
func (t *Term) Run(ctx context.Context, committed func(wal.Position)) error {
	t.r.do(func() { t.onCommit = committed })
	err := t.Group.Pump(ctx, func() error {
		err := t.propose()
		for err == nil && !t.hasRoom() {
			<-t.moved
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
			return // the Group has failed, which ends its Pump
		}
		m := &pb.Message{Type: pb.MsgProp.Enum(), From: new(r.id), Entries: []*pb.Entry{e}}
		// Raft would put an empty entry in the place of a change that comes too soon.
		if r.raft.Step(m) != nil || m.GetEntries()[0] != e {
			r.fail(errors.New("the leader's block was refused by Raft"))
		}
	})
	return nil
}

// hasRoom says that the disk is free, and the followers not far behind.
func (t *Term) hasRoom() bool {
	r := t.r
	r.mu.Lock()
	defer r.mu.Unlock()
	synced, _ := r.storage.LastIndex()
	return r.term != t || synced == r.last.Index && r.last.Index-r.applied < window
}

func (t *Term) wake() { signal(t.moved) }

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

func (r *Replica) depose() { r.endTerm(engine.ErrDeposed) }

func (r *Replica) endTerm(why error) {
	if t := r.term; t != nil {
		r.term = nil
		t.Group.Fail(why)
		t.wake()
	}
}
