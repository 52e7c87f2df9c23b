// Package replica replicates one node's log with etcd's Raft. A block is a Raft entry, and there is no other log.
//
// It has no socket: messages come in through Step and leave through Config.Send. Only Run has
// goroutines and a clock, so a simulation can do without them.
//
// Invariant: readers see a block only once it is synced here and on a majority. A leader decides only after
// it has applied its whole log, and is notified only of the commits of blocks that it has sealed itself.
//
// It is not a promised API.
package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

const (
	// TickEvery is the time between two heartbeats.
	TickEvery = 100 * time.Millisecond
	// DefaultTimeout is the default and the minimum of Config.Timeout.
	DefaultTimeout = time.Second

	maxMessageSize = 1 << 20
	// These limit what may be in flight to one follower.
	maxMessagesInFlight = 1024
	maxBytesInFlight    = 16 << 20
)

// ErrBehind reports that the leader no longer has the blocks that this node
// lacks. The node needs a copy of the leader's log to replace its own.
var ErrBehind = errors.New("this node's log ends before the leader's history begins")

// Config says how to run a replica.
type Config struct {
	Log *wal.Replica
	// Members is the record in force at the end of the committed log.
	Members *record.Members
	// Send must not block. It may drop a message, and may retain it.
	Send func(*pb.Message)
	// After one to two times Timeout, a follower gives up on a silent leader, and a leader on its majority.
	Timeout time.Duration
	Logger  *slog.Logger
	// BeforeSeal, if set, lets a simulation say when a leader's next block ends.
	BeforeSeal func()
}

// Replica is one node's part in the consensus. It is safe for concurrent use.
type Replica struct {
	id     uint64
	log    *wal.Replica
	send   func(*pb.Message)
	logger *slog.Logger
	// beforeSeal may be nil.
	beforeSeal func()
	// timeoutTicks is the timeout in ticks.
	timeoutTicks int
	// Each of these buffers one signal: for the goroutine that writes, and for the goroutine that reads.
	writesDue, readsDue chan struct{}

	mu      sync.Mutex
	raft    *raft.RawNode
	storage storage
	members *record.Members
	// last is the end of Raft's log, which the disk may not have reached.
	last    wal.BlockID
	applied uint64
	// writes wait for the disk, or are being written.
	writes []*pb.Message
	doubt  doubt
	// campaignIn counts down the ticks to an early election, and stalled counts the ticks that the present write has taken.
	campaignIn, stalled int
	term                *Term
	barrier             *barrier

	status  Status
	changed notify.Broadcast
}

// Status is what a node knows of its cluster.
type Status struct {
	// Leader is the id of the leader of Term, or 0 if none is known.
	Leader, Term uint64
	// CanLead says that Lead would return a Term.
	CanLead bool
	Members *record.Members
	// TornBlock is a block that this node has truncated from its log and that may be committed, or 0. See doubt.
	TornBlock uint64
	// Failure is why the replica has stopped for good.
	Failure error
}

// New returns a replica that begins as a follower.
func New(config Config) (*Replica, error) {
	log, vote := config.Log, config.Log.Vote()
	r := &Replica{
		id: vote.Node, log: log, send: config.Send, logger: config.Logger, writesDue: make(chan struct{}, 1), members: config.Members,
		last: log.Reader().Last(), applied: log.Reader().End().Block, doubt: doubt{BlockID: vote.MaybeLost},
		beforeSeal: config.BeforeSeal, readsDue: make(chan struct{}, 1),
	}
	r.timeoutTicks = int(max(config.Timeout, DefaultTimeout) / TickEvery)
	if err := r.storage.load(r); err != nil {
		return nil, err
	}
	var err error
	r.raft, err = raft.NewRawNode(&raft.Config{
		ID: r.id, Storage: &r.storage, Applied: r.applied, Logger: raftLogger{logger: r.logger},
		ElectionTick: r.timeoutTicks, HeartbeatTick: 1, PreVote: true, CheckQuorum: true,
		// A deposed leader's decisions must not be committed by its successor.
		DisableProposalForwarding: true,
		// The leader's own sync overlaps its followers'.
		AsyncStorageWrites: true,
		MaxSizePerMsg:      maxMessageSize, MaxInflightMsgs: maxMessagesInFlight, MaxInflightBytes: maxBytesInFlight,
		MaxCommittedSizePerReady: math.MaxUint64, StepDownOnRemoval: true,
	})
	if err != nil {
		return nil, err
	}
	r.do(func() { r.campaignSoon(raft.None) })
	return r, nil
}

// ID returns the node's id.
func (r *Replica) ID() uint64 { return r.id }

// Run writes, reads and ticks until ctx ends. The replica has then stopped for good.
func (r *Replica) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	for due, work := range map[chan struct{}]func() bool{r.writesDue: r.Write, r.readsDue: r.Read} {
		workers.Go(func() {
			for {
				select {
				case <-due:
					work()
				case <-ctx.Done():
					return
				}
			}
		})
	}
	ticker := time.NewTicker(TickEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.Tick()
		case <-ctx.Done():
			r.Stop()
			return
		}
	}
}

// Stop stops the replica for good. A Write that is under way goes on.
func (r *Replica) Stop() { r.do(func() { r.fail(wal.ErrClosed) }) }

// Status returns the present status.
func (r *Replica) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

// Changed returns a channel that is closed when the status next changes.
func (r *Replica) Changed() <-chan struct{} { return r.changed.Next() }

// Await returns the status once it is as wanted, the replica has stopped, or ctx ends.
func (r *Replica) Await(ctx context.Context, wanted func(Status) bool) (status Status) {
	_ = r.changed.WaitUntil(ctx, func() bool {
		status = r.Status()
		return wanted(status) || status.Failure != nil
	})
	return status
}

// Step takes a message from another node.
func (r *Replica) Step(m *pb.Message) {
	r.do(func() {
		switch m.GetType() {
		case pb.MsgProp:
			// No node forwards proposals. This message is a follower's request for an empty block.
			r.wantBlock()
			return
		case pb.MsgReadIndex:
			// Raft would forward it under the sender's id, and a stream carries only its own node's messages.
			if r.status.Leader != r.id {
				return
			}
		case pb.MsgSnap:
			r.checkBehind(m)
			return
		case pb.MsgHeartbeat:
			if !r.checkHeartbeat(m) {
				return
			}
		case pb.MsgAppResp:
			if r.deniesSynced(m) {
				return
			}
		case pb.MsgPreVote, pb.MsgVote:
			if !r.mayVoteFor(m.GetFrom(), wal.BlockID{Term: m.GetLogTerm(), Index: m.GetIndex()}) {
				return
			}
		}
		// Raft rejects only messages from a node that has been removed.
		_ = r.raft.Step(m)
		// Campaigning early against the node that has this node's vote would depose it as soon as it had won.
		if m.GetType() == pb.MsgVote && r.raft.BasicStatus().GetVote() == m.GetFrom() {
			r.campaignIn = 0
		}
	})
}

// checkBehind replaces Raft's snapshots, which would be too large for a message.
func (r *Replica) checkBehind(m *pb.Message) {
	status, at := r.raft.BasicStatus(), m.GetSnapshot().GetMetadata()
	if m.GetTerm() < status.GetTerm() || at.GetIndex() <= status.GetCommit() {
		return
	}
	if term, _ := r.storage.Term(at.GetIndex()); term != at.GetTerm() {
		r.fail(ErrBehind)
	}
}

// Unreachable reports that a message to a node may have been lost.
func (r *Replica) Unreachable(id uint64) { r.do(func() { r.raft.ReportUnreachable(id) }) }

// do runs f, and then all the work that Raft has for us that needs no disk.
func (r *Replica) do(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status.Failure != nil {
		return
	}
	for f(); r.status.Failure == nil && r.raft.HasReady(); {
		r.handle(r.raft.Ready())
	}
	if r.status.Failure != nil {
		return
	}
	status := r.raft.BasicStatus()
	r.setStatus(Status{
		Leader: status.Lead, Term: status.GetTerm(), Members: r.members, TornBlock: r.doubt.Index,
		CanLead: status.RaftState == raft.StateLeader && status.LeadTransferee == raft.None && r.applied == r.last.Index && r.term == nil,
	})
}

func (r *Replica) setStatus(v Status) {
	if v != r.status {
		r.status = v
		r.changed.Notify()
	}
}

func (r *Replica) fail(err error) {
	if r.status.Failure == nil {
		r.endTerm(err)
		r.setStatus(Status{Term: r.status.Term, Members: r.members, Failure: err})
	}
}

func (r *Replica) handle(ready raft.Ready) {
	if r.term != nil && (ready.SoftState != nil || ready.HardState != nil) {
		if status := r.raft.BasicStatus(); status.RaftState != raft.StateLeader || status.GetTerm() != r.term.Number {
			r.depose()
		}
	}
	if n := len(ready.Entries); n > 0 {
		r.last = blockIDOf(ready.Entries[n-1])
	}
	var applied *pb.Message
	for _, m := range ready.Messages {
		switch m.GetType() {
		case pb.MsgStorageAppend:
			r.writes = append(r.writes, m)
			r.wakeWriter()
		case pb.MsgStorageApply:
			applied = m
		default:
			r.transmit(m)
		}
	}
	if applied != nil {
		if err := r.apply(applied.GetEntries()); err != nil {
			r.fail(err)
			return
		}
		r.respond(applied)
	}
	r.advanceBarrier(ready.ReadStates)
}

func blockIDOf(e *pb.Entry) wal.BlockID { return wal.BlockID{Term: e.GetTerm(), Index: e.GetIndex()} }

func (r *Replica) transmit(m *pb.Message) {
	switch m.GetType() {
	case pb.MsgHeartbeat:
		// Raft leaves these two fields unused. They tell a node in doubt how much there is to catch up with.
		m.LogTerm, m.Index = new(r.last.Term), new(r.last.Index)
	case pb.MsgSnap:
		// The follower downloads a copy by itself, and is probed until it is back.
		defer r.raft.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
	}
	r.send(m)
}

// respond delivers the messages that had to wait for a write or an apply.
func (r *Replica) respond(work *pb.Message) {
	for _, m := range work.GetResponses() {
		ownVote := m.GetType() == pb.MsgVoteResp || m.GetType() == pb.MsgPreVoteResp
		switch {
		case m.GetTo() != r.id:
			r.send(m)
		case !ownVote || r.mayVoteFor(r.id, r.last):
			// A leader that has been removed rejects its own messages.
			_ = r.raft.Step(m)
		}
	}
}

// apply makes committed blocks visible to readers. The engine folds them later.
func (r *Replica) apply(entries []*pb.Entry) error {
	for _, e := range entries {
		if e.GetType() == pb.EntryConfChange {
			if err := r.applyMembers(e); err != nil {
				return fmt.Errorf("block %d: %w", e.GetIndex(), err)
			}
		}
		if r.applied = e.GetIndex(); r.term != nil {
			r.term.committed(r.log.Commit(r.applied))
		}
	}
	r.log.Commit(r.applied)
	r.storage.forget(r.applied, r.term != nil)
	return nil
}
