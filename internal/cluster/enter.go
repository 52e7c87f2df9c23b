package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// retryEvery is the pause between two tries at what needs another node.
const retryEvery = 200 * time.Millisecond

// claim keeps other nodes out of a data directory. The log's own lock cannot,
// since a node that is joining has no log, and a copy takes the place of any.
func claim(dataDir string) (release func(), _ error) {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, err
	}
	// Should root leave the file, the directory's owner can still lock it.
	lock := flock.New(filepath.Join(dataDir, datadir.NodeLockName), flock.SetPermissions(0o644))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = fmt.Errorf("another node is running on %s; stop that one, or give this node its own data directory", dataDir)
	}
	// A directory that is otherwise empty must stay fit for a restore.
	return func() { _ = errors.Join(os.Remove(lock.Path()), lock.Close()) }, err
}

// A holding is what a data directory has.
type holding struct {
	// log is "" unless there is one with records.
	log  string
	vote wal.Vote
	last wal.Stamp
}

func inspect(dataDir string) (holding, error) {
	log, err := wal.OpenReader(datadir.At(dataDir).Log())
	if errors.Is(err, fs.ErrNotExist) {
		return holding{}, nil
	}
	if err != nil {
		return holding{}, err
	}
	defer log.Close()
	if log.End().Record == 0 {
		return holding{}, nil
	}
	return holding{logName(log), log.Vote(), log.Last()}, nil
}

// newID is below 2^53, so that it survives any reader of JSON.
func newID() uint64 { return 1 + rand.Uint64N(1<<53-1) }

// A hopeless error is one that waiting will not mend.
type hopeless struct{ error }

// retry calls try until that succeeds or is hopeless, and logs each new reason for waiting.
func (c *Cluster) retry(ctx context.Context, what string, try func() error) error {
	for last := ""; ; {
		err := try()
		if given, ok := errors.AsType[hopeless](err); ok {
			return given.error
		}
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		if err.Error() != last {
			last = err.Error()
			c.logger.Info(what, "why", last)
		}
		_ = notify.Sleep(ctx, retryEvery)
	}
}

// enter returns once the data directory has a log of the cluster's.
//
// A cluster is founded only when every peer says that it is in none, so that a
// node which has lost its disk cannot found a second one while the others are away.
func (c *Cluster) enter(ctx context.Context) error {
	own, err := inspect(c.dataDir)
	if err != nil || own.vote != (wal.Vote{}) {
		return err
	}
	waiting := Report{Role: Waiting, ID: newID()}
	return c.retry(ctx, "waiting to join a cluster", func() error {
		// A command or a single broker may have made a log meanwhile.
		if own.log == "" {
			if own, err = inspect(c.dataDir); err != nil {
				c.apply(Report{Role: Starting}, "is waiting for its data directory")
				return err
			}
		}
		waiting.Log = own.log
		c.apply(waiting, "is waiting to join its cluster")
		answers := c.survey(ctx, c.config.Peers, answerTime)
		for _, a := range answers {
			switch {
			case len(a.Members) == 0:
			case own.log != "":
				return hopeless{fmt.Errorf("%s has a log of its own, and %s is in a cluster already; if this log is the one to keep, "+
					"as after a detach or a restore, stop that node and empty its data directory, and else empty this one", c.dataDir, a.address)}
			case a.Leader != "":
				return c.join(ctx, a.Leader, waiting.ID)
			}
		}
		founder, err := founderOf(answers)
		if err != nil {
			return err
		}
		if founder != c.config.Address {
			return fmt.Errorf("%s is to found it", founder)
		}
		if err := c.found(ctx, waiting.ID); err != nil {
			return hopeless{err}
		}
		return nil
	})
}

// founderOf returns the one peer that has a log, or else the first. Each of them comes to the same answer.
func founderOf(answers []answer) (string, error) {
	var withLogs, all []string
	for _, a := range answers {
		all = append(all, a.address)
	}
	for _, a := range answers {
		switch {
		case a.err != nil:
			return "", fmt.Errorf("%s does not answer: %w", a.address, a.err)
		case len(a.Members) > 0:
			return "", fmt.Errorf("the cluster of %s has no leader", a.address)
		case a.Role != Waiting:
			return "", fmt.Errorf("%s is %s", a.address, a.Role)
		case !slices.Equal(a.Peers, all):
			return "", fmt.Errorf("%s has other cluster-peers, %v; give each node the same addresses, its own among them", a.address, a.Peers)
		case a.Log != "":
			withLogs = append(withLogs, a.address)
		}
	}
	if len(withLogs) > 1 {
		return "", fmt.Errorf("%v each have a log, and a cluster can grow from only one; start the others with empty data directories", withLogs)
	}
	return append(withLogs, all[0])[0], nil
}

// found makes this node the only voter of a new cluster, to which its peers are invited.
func (c *Cluster) found(ctx context.Context, id uint64) error {
	c.apply(Report{Role: Starting}, "is founding its cluster")
	self := record.Member{Address: c.config.Address, ID: id, Voter: true}
	members := &record.Members{Changed: self}
	for _, address := range c.config.Peers {
		m := record.Member{Address: address}
		if address == self.Address {
			m = self
		}
		members.Nodes = append(members.Nodes, m)
	}
	if err := c.engine.Start(ctx); err != nil {
		return err
	}
	// A log that was restored or detached still names its old cluster.
	c.engine.PeekState(func(state *index.State) { _, members.Replaces = replica.MembersIn(state) })
	if err := errors.Join(c.engine.Do(ctx, func(b *broker.Broker) error { b.Note(members); return nil }), c.engine.Close()); err != nil {
		return err
	}
	log, err := wal.OpenReader(datadir.At(c.dataDir).Log())
	if err != nil {
		return err
	}
	c.logger.Info("founding a cluster", "log", logName(log), "peers", c.config.Peers)
	return errors.Join(wal.Enrol(log, wal.Vote{Node: id}), log.Close())
}

// join becomes a learner, and then copies a log that says so.
func (c *Cluster) join(ctx context.Context, leader string, id uint64) error {
	c.apply(Report{Role: Copying, ID: id}, "is copying its cluster's log")
	asking, cancel := context.WithTimeout(ctx, 3*answerTime)
	defer cancel()
	if err := c.ask(asking, leader, pathJoin, record.Member{Address: c.config.Address, ID: id}, func(io.Reader) error { return nil }); err != nil {
		return fmt.Errorf("%s: %w", leader, err)
	}
	return c.copyLog(ctx, leader, holding{vote: wal.Vote{Node: id}})
}

// replaceLog takes a copy of the leader's log in place of one that is too far behind.
func (c *Cluster) replaceLog(ctx context.Context) error {
	own, err := inspect(c.dataDir)
	if err != nil {
		return err
	}
	c.apply(Report{Role: Copying, ID: own.vote.Node}, "is copying its cluster's log")
	// If this fails, the next round finds out anew whether the node is behind, and who leads.
	var leader string
	if t, _ := c.leaders.last(); t != nil {
		leader = t.leader
	}
	if err := c.copyLog(ctx, leader, own); err != nil {
		if given, ok := errors.AsType[hopeless](err); ok {
			return given.error
		}
		c.logger.Warn("cannot copy the leader's log; will try again", "error", err)
		return notify.Sleep(ctx, time.Second)
	}
	return nil
}
