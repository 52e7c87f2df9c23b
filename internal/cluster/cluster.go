// Package cluster runs one node of a cluster: it finds or founds the cluster,
// connects its replica to the others, and gives it a node.Node for each spell as
// leader or as follower. Clients may come to any node, and are taken to the leader.
//
// Nodes speak to each other on one port, with mutual TLS. Whoever holds a
// certificate of the cluster's authority for a member's host is trusted as that node.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

const (
	// MaxNodes bounds the members, with learners and those that are only invited.
	MaxNodes = 9
	// leastVoters is how many must have each block before clients are served.
	leastVoters = 2
)

// Config says how to take part in a cluster.
type Config struct {
	// Address is this node's name, and where the others reach it. Listen, if set, is where it listens instead.
	Address, Listen string
	// Peers are the nodes that found the cluster together. Later, any one that is a member will do.
	Peers []string
	// Timeout is as in replica.Config.
	Timeout time.Duration
	// Trust returns this node's certificate and the cluster's authorities, as they are now.
	Trust func() (tls.Certificate, *x509.CertPool)
	Node  engine.Config
}

// Cluster is this node's part in one.
type Cluster struct {
	config   Config
	logger   *slog.Logger
	listener net.Listener
	client   *http.Client
	front    front
	clocks   *clocks
	yielding yielding
	// copied says that the log is a copy that has yet to be opened. It belongs to the goroutine of Run.
	copied bool
	// guarded has the other nodes' connections that are in use, each with its check.
	guarded sync.Map

	mu sync.Mutex
	// member is nil until this node has a log of the cluster's, and while it copies one.
	member *member
	// lastMembers are those of its latest view.
	lastMembers *record.Members
	// Without one, applying is what it tells the others, and why is what it tells clients.
	applying Report
	why      string
	spell    *Spell
	// changed is closed when any of these does, or the member's view.
	changed chan struct{}
}

// A member is a node with its log open.
type member struct {
	*replica.Replica
	log   *wal.Replica
	links *links
	// erased is as in a Report.
	erased atomic.Uint64
	// confirmed, if set, is a time at which nothing was committed that this node still lacks.
	confirmed atomic.Pointer[time.Time]
	// hearsay is nil after a confirmation.
	hearsay atomic.Pointer[hearsay]
	// tornTail is what tornTailProblem has found since there was last a leader.
	tornTail atomic.Pointer[string]
	// ctx ends when the replica has stopped.
	ctx context.Context
}

// Listen opens the cluster's port. Close it after Run.
func Listen(config Config) (*Cluster, error) {
	config.Peers = slices.Compact(slices.Sorted(slices.Values(append([]string{config.Address}, config.Peers...))))
	c := &Cluster{config: config, logger: config.Node.Logger, why: "is starting", changed: make(chan struct{})}
	c.applying, c.lastMembers = Report{Role: Starting}, &record.Members{}
	err := c.checkCertificate()
	if err != nil {
		return nil, err
	}
	if c.listener, err = net.Listen("tcp", cmp.Or(config.Listen, config.Address)); err != nil {
		return nil, fmt.Errorf("%w; choose another address with --cluster, or where to listen with --cluster-listen", err)
	}
	c.client = c.newClient()
	c.compareClocksBy(c.askClock)
	c.front.start(c)
	return c, nil
}

// Close drops the clients that are still there, and closes the port.
func (c *Cluster) Close() {
	_ = c.listener.Close()
	c.front.close()
	c.client.CloseIdleConnections()
}

// Serve runs beside a node until ctx ends or the node fails. Once it returns, nothing of it uses the node.
type Serve func(ctx context.Context, spell *Spell) error

// Run takes part until ctx ends or the node fails, and returns nil after a clean stop.
func (c *Cluster) Run(ctx context.Context, serve Serve) error {
	release, err := claim(c.config.Node.DataDir)
	if err != nil {
		return err
	}
	defer release()
	defer c.servePeers()()
	err = c.enter(ctx)
	for err == nil {
		if err = c.live(ctx, serve); !errors.Is(err, replica.ErrBehind) {
			break
		}
		c.logger.Warn("this node has been away for longer than the leader's history, and will copy its log")
		err = c.replaceLog(ctx)
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	if errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("%w; make room and start this node again, or give the cluster a max-size that fits its smallest disk", err)
	}
	return err
}

// update changes what the lock guards, and tells those who wait for that.
func (c *Cluster) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *Cluster) membership() *member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.member
}

// live runs this node with the log that it has.
func (c *Cluster) live(ctx context.Context, serve Serve) (err error) {
	c.apply(Report{Role: Starting}, "is recovering")
	// A crash may have left a copy, or the log that it replaced, where no erasure reaches.
	if err := os.RemoveAll(datadir.At(c.config.Node.DataDir).Copying().String()); err != nil {
		return err
	}
	log, state, err := c.openLog(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	m, stop, err := c.startMember(log, state)
	if err != nil {
		return errors.Join(err, state.Close())
	}
	var resigning sync.WaitGroup
	defer resigning.Wait()
	resigning.Go(func() { m.resignIfDeserted(ctx) })
	err = c.takeTurns(ctx, m, state, serve)
	if removed := stop(); removed != nil {
		return errors.Join(removed, log.MarkCleanStop())
	}
	if err != nil {
		return err
	}
	return log.MarkCleanStop()
}

// openLog waits for a command, such as a backup, that found the log closed while this node was getting one.
func (c *Cluster) openLog(ctx context.Context) (log *wal.Replica, state *index.State, err error) {
	options := c.config.Node.Recovery()
	options.Copied, c.copied = c.copied, false
	ended := c.retry(ctx, "waiting for the data directory", func() error {
		if log, state, err = recovery.OpenReplica(ctx, datadir.At(c.config.Node.DataDir), options); errors.Is(err, wal.ErrLocked) {
			return err
		}
		return nil
	})
	if errors.Is(err, wal.ErrLocked) {
		err = ended
	}
	return log, state, err
}

// startMember starts the replica and all that carries its messages. stop returns ErrRemoved if that ended them.
func (c *Cluster) startMember(log *wal.Replica, state *index.State) (_ *member, stop func() error, err error) {
	members, _ := replica.MembersIn(state)
	if was := members.WithID(log.Vote().Node).Address; was != "" && was != c.config.Address {
		return nil, nil, fmt.Errorf("%s is the data directory of the node %s, not of %s; give this node its own",
			c.config.Node.DataDir, was, c.config.Address)
	}
	ctx, end := context.WithCancelCause(context.Background())
	m := &member{log: log, ctx: ctx}
	m.links = newLinks(c, m)
	m.links.learn(members)
	if m.Replica, err = replica.New(replica.Config{Log: log, Members: members, Send: m.links.send, Timeout: c.config.Timeout, Logger: c.logger}); err != nil {
		end(nil)
		return nil, nil, err
	}
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	running.Go(func() { c.watch(m) })
	running.Go(func() { c.keepConfirming(m) })
	running.Go(func() { end(c.awaitRemoval(m)) })
	c.update(func() { c.member = m })
	return m, func() error {
		c.update(func() { c.member, c.applying, c.why = nil, Report{Role: Starting}, "is stopping" })
		end(nil)
		running.Wait()
		m.links.wait()
		if cause := context.Cause(ctx); errors.Is(cause, ErrRemoved) {
			return cause
		}
		return nil
	}, nil
}

// resignIfDeserted keeps a leader that is being stopped from waiting out its timeout
// for a majority that it cannot reach. The first pause lets it write its last block.
func (m *member) resignIfDeserted(running context.Context) {
	select {
	case <-running.Done():
	case <-m.ctx.Done():
	}
	for notify.Sleep(m.ctx, retryEvery) == nil {
		view, _ := m.View()
		voters, reached := view.Members.Voters(), 0
		for _, v := range voters {
			if v.ID == m.ID() || m.links.reaches(v.ID) {
				reached++
			}
		}
		if reached <= len(voters)/2 {
			m.Resign()
		}
	}
}

// watch passes on each change of the replica's view, and logs those of the leader.
func (c *Cluster) watch(m *member) {
	var last replica.View
	for {
		view, changed := m.View()
		m.links.learn(view.Members)
		c.front.follow(m, view)
		c.update(func() { c.lastMembers = view.Members })
		if view.Members != last.Members {
			c.dropRemoved()
		}
		switch {
		case view.Failure != nil:
			return
		case view.Leader != 0 && (view.Leader != last.Leader || view.Term != last.Term):
			m.tornTail.Store(nil)
			c.logger.Info("the cluster has a leader", "leader", m.leaderOf(view), "term", view.Term)
		case view.Leader == 0 && last.Leader != 0 && view.Term > last.Term:
			c.logger.Info("the cluster is electing a leader", "was", m.leaderOf(last))
		case view.Leader == 0 && last.Leader != 0:
			c.logger.Warn("the cluster has no leader that this node can reach", "was", m.leaderOf(last))
		}
		last = view
		<-changed
	}
}
