package engine

import (
	"context"
	"errors"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

var (
	// ErrFollower reports that only the leader can do what was asked.
	ErrFollower = errors.New("this node is not the cluster's leader")
	// ErrDeposed ends a leader's Term.
	ErrDeposed = errors.New("the cluster's leader has lost its majority")
)

// A Term is a spell as the leader of a cluster.
type Term struct {
	// Node is the leader's address, and Number is Raft's.
	Node   string
	Number uint64
	// Group takes the records after the end of the log, and Run commits them as a wal.Writer's does.
	Group *wal.Group
	Run   func(ctx context.Context, committed func(wal.Position)) error
}

// Lead starts the broker for a term. Unless the last leader stopped cleanly, this is
// crash recovery: the same state, and the same consequences. It ends the term even if it fails.
func Lead(ctx context.Context, store *wal.Store, term Term, config Config) (*Node, error) {
	log := store.Reader()
	state, report, err := recovery.Resume(ctx, datadir.At(config.DataDir), log, config.Recovery())
	if err != nil {
		term.Group.Fail(err)
		return nil, term.Run(ctx, nil)
	}
	run := broker.Beginning{Start: record.Start{Node: term.Node, Term: term.Number}}
	if !endsWithStop(log, state) {
		run.Recovery = &record.Recovery{Last: state.Record(), Rebuilt: report.Rebuilt}
		reportCrash(config.logger(), "took over from a leader that was lost", state, report)
	}
	return newNode(store, term.Group, state, &config).start(ctx, run, term.Run, &config)
}

// endsWithStop takes a record that cannot be read for a crash, which costs only a record that says so.
func endsWithStop(log *wal.Reader, state *index.State) bool {
	last, _ := log.Record(uint64(state.Record()))
	r, _ := record.Decode(last.Body)
	_, stopped := r.(*record.Stop)
	return stopped
}

// Follow starts a node that decides nothing. It folds what a leader has committed, and answers questions.
func Follow(store *wal.Store, state *index.State, config Config) *Node {
	n := newNode(store, nil, state, &config)
	n.mu.Lock()
	n.broker = broker.Mirror(state)
	n.mu.Unlock()
	if !config.Manual {
		n.startChores(n.keepUp, n.watchDamage, n.takeCheckpoints)
	}
	return n
}

// Follows reports whether the node is a follower.
func (e *engine) Follows() bool { return e.log == nil }

func (e *engine) lookAsFollower(ctx context.Context, f func(*broker.Broker)) error {
	if err := e.catchUp(ctx); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.failState(index.Guard(func() { f(e.broker) }))
}
