// Package cluster runs one node of a cluster: it founds or joins the cluster, connects its replica to the others, and
// makes the engine lead or follow as Raft decides. Clients may connect to any node, and are taken to the leader.
//
// The server drives it with [Cluster.NextRole] (role.go), and hands it clients (clients.go) and HTTP requests
// (forward.go). The requests that nodes make of each other are listed in peer.go, and Raft's streams are in link.go.
//
// Nodes talk to each other on one port, with mutual TLS. A caller that has a certificate
// from the cluster's CA for a member's host is trusted as that node.
//
// It is not a promised API.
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
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/server/listener"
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
	// Engine must have no log yet.
	Engine *engine.Engine
	// FrontEnd gets the clients that this node does not relay. Acceptor and Limits are the ones that its ports use.
	FrontEnd FrontEnd
	Acceptor *listener.Acceptor
	Limits   *listener.Limits
}

// Cluster is this node's part in one.
type Cluster struct {
	config  Config
	engine  *engine.Engine
	dataDir string
	logger  *slog.Logger
	client  *http.Client
	// stopPeers closes the port, and unlock releases the data directory.
	stopPeers, unlock func()
	clients           clients
	leaders           leaderTracker
	clocks            *clocks
	yielding          yielding
	// copied says that the log is a copy that has yet to be opened. It belongs to the caller of NextRole.
	copied bool
	// changing is full during a change of members.
	changing chan struct{}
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
	// role is nil between two roles. Only the caller of NextRole changes it.
	role *RoleRun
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
	ctx     context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
}

func newCluster(config Config) *Cluster {
	e := config.Engine
	return &Cluster{
		config: config, engine: e, dataDir: e.Config().DataDir, logger: e.Logger(), changing: make(chan struct{}, 1),
		applying: Report{Role: Starting}, why: "is starting", lastMembers: &record.Members{}, changed: make(chan struct{}),
	}
}

// Start opens the cluster's port and locks the data directory. Call Close once NextRole has returned no role.
func Start(config Config) (*Cluster, error) {
	config.Peers = slices.Compact(slices.Sorted(slices.Values(append([]string{config.Address}, config.Peers...))))
	c := newCluster(config)
	if err := c.checkCertificate(); err != nil {
		return nil, err
	}
	port, err := net.Listen("tcp", cmp.Or(config.Listen, config.Address))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --cluster, or where to listen with --cluster-listen", err)
	}
	if c.unlock, err = claim(c.dataDir); err != nil {
		return nil, errors.Join(err, port.Close())
	}
	c.client = c.newClient()
	c.compareClocksBy(c.askClock)
	c.startClients()
	c.stopPeers = c.servePeers(port)
	return c, nil
}

// Close closes the cluster's port and the clients' ports, and disconnects the clients that are left.
func (c *Cluster) Close() {
	c.stopPeers()
	c.unlock()
	c.config.Acceptor.Stop()
	c.closeRelayedClients()
	c.clients.drop()
	c.client.CloseIdleConnections()
}

// update changes what the lock guards, and tells those who wait for that.
func (c *Cluster) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

// nextChange returns a channel that is closed at the next update.
func (c *Cluster) nextChange() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

func (c *Cluster) membership() *member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.member
}

// openMember gets this node a log of the cluster's if it has none, opens it, and gives it to a replica and to the engine.
func (c *Cluster) openMember(ctx context.Context) error {
	if err := c.enter(ctx); err != nil {
		return err
	}
	c.apply(Report{Role: Starting}, "is recovering")
	// A crash may have left a copy, or the log that it replaced, where no erasure reaches.
	if err := os.RemoveAll(datadir.At(c.dataDir).Copying().String()); err != nil {
		return err
	}
	log, state, err := c.openLog(ctx)
	if err != nil {
		return err
	}
	if err := c.startMember(ctx, log, state); err != nil {
		return errors.Join(err, state.Close(), log.Close())
	}
	c.engine.Load(log.Store, state)
	return nil
}

// closeMember stops the replica and closes the log, after the engine has closed with err.
func (c *Cluster) closeMember(err error) error {
	m := c.membership()
	c.update(func() { c.member, c.applying, c.why = nil, Report{Role: Starting}, "is stopping" })
	m.stop(nil)
	m.workers.Wait()
	m.links.running.Wait()
	if cause := context.Cause(m.ctx); errors.Is(cause, ErrRemoved) {
		err = errors.Join(cause, m.log.MarkCleanStop())
	} else if err == nil {
		err = m.log.MarkCleanStop()
	}
	return errors.Join(err, m.log.Close())
}

// openLog waits for a command, such as a backup, that found the log closed while this node was getting one.
func (c *Cluster) openLog(ctx context.Context) (log *wal.Replica, state *index.State, err error) {
	options := c.engine.Config().Recovery()
	options.Copied, c.copied = c.copied, false
	ended := c.retry(ctx, "waiting for the data directory", func() error {
		if log, state, err = recovery.OpenReplica(ctx, datadir.At(c.dataDir), options); errors.Is(err, wal.ErrLocked) {
			return err
		}
		return nil
	})
	if errors.Is(err, wal.ErrLocked) {
		err = ended
	}
	return log, state, err
}

// startMember starts the replica and all that carries its messages. They outlast running, so that a leader can still commit its stop.
func (c *Cluster) startMember(running context.Context, log *wal.Replica, state *index.State) (err error) {
	members, _ := replica.MembersIn(state)
	if was := members.WithID(log.Vote().Node).Address; was != "" && was != c.config.Address {
		return fmt.Errorf("%s is the data directory of the node %s, not of %s; give this node its own",
			c.dataDir, was, c.config.Address)
	}
	m := &member{log: log}
	m.ctx, m.stop = context.WithCancelCause(context.Background())
	m.links = newLinks(c, m)
	m.links.learn(members)
	if m.Replica, err = replica.New(replica.Config{Log: log, Members: members, Send: m.links.send, Timeout: c.config.Timeout, Logger: c.logger}); err != nil {
		m.stop(nil)
		return err
	}
	m.workers.Go(func() { m.Run(m.ctx) })
	m.workers.Go(func() { c.watch(m) })
	m.workers.Go(func() { c.keepConfirming(m) })
	m.workers.Go(func() { m.stop(c.awaitRemoval(m)) })
	m.workers.Go(func() { m.resignIfDeserted(running) })
	c.update(func() { c.member = m })
	return nil
}

// await returns once the view is as wanted, the replica has stopped, or ctx ends.
func (m *member) await(ctx context.Context, wanted func(replica.View) bool) {
	for {
		view, changed := m.View()
		if wanted(view) || view.Failure != nil {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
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
		c.leaders.observe(c.clients.ctx, m, view)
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
