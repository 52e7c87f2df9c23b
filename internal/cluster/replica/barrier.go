package replica

import (
	"crypto/rand"

	"go.etcd.io/raft/v3"
)

// A barrier is one round of Raft's ReadIndex.
type barrier struct {
	// token is random, since an answer may arrive after a restart.
	token string
	// index is the leader's commit index, or 0 until that has answered.
	index  uint64
	passed chan struct{}
}

// Barrier returns a channel that is closed once a leader, with a majority behind it, has said what is
// committed, and this node's readers see all of that. Until then further calls return the same
// channel and ask again, since the question may be lost.
func (r *Replica) Barrier() (passed <-chan struct{}) {
	r.do(func() {
		if r.barrier == nil {
			r.barrier = &barrier{token: rand.Text(), passed: make(chan struct{})}
		}
		if passed = r.barrier.passed; r.barrier.index == 0 {
			r.raft.ReadIndex([]byte(r.barrier.token))
		}
	})
	return passed
}

func (r *Replica) advanceBarrier(answers []raft.ReadState) {
	b := r.barrier
	if b == nil {
		return
	}
	for _, answer := range answers {
		if string(answer.RequestCtx) == b.token {
			b.index = answer.Index
		}
	}
	if b.index != 0 && b.index <= r.applied {
		close(b.passed)
		r.barrier = nil
	}
}
