package replica

import (
	"crypto/rand"

	"go.etcd.io/raft/v3"
)

// A barrier is one round of Raft's ReadIndex.
type barrier struct {
	// token is random, since a response may arrive after a restart.
	token string
	// index is the leader's commit index, or 0 until the leader has responded.
	index  uint64
	passed chan struct{}
}

// Barrier returns a channel that is closed once a leader, confirmed by a majority, has reported its commit index, and this node's
// readers see the log up to there. Until then, further calls return the same channel and repeat the request, which may have been lost.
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

func (r *Replica) advanceBarrier(responses []raft.ReadState) {
	b := r.barrier
	if b == nil {
		return
	}
	for _, response := range responses {
		if string(response.RequestCtx) == b.token {
			b.index = response.Index
		}
	}
	if b.index != 0 && b.index <= r.applied {
		close(b.passed)
		r.barrier = nil
	}
}
