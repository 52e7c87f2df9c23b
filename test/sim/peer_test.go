package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"testing/synctest"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

// A peer is a machine of a cluster. Its process changes roles through package cluster, in goroutines that stop at each file
// operation and before each seal.
type peer struct {
	*world
	clusterSim *clusterSim
	// name is its address too. id is Raft's, and changes when the disk is wiped.
	name string
	id   uint64
	// hasLog is false until the node has joined, and behind says that it needs a copy of the log anyway.
	hasLog, behind bool
	// stalled says that its disk does not respond, and decayed that the disk has corrupted a synced block.
	stalled, decayed bool
	// promised is the last vote that it has given to another.
	promised wal.Vote

	process
}

// A process is one lifetime of a node. The simulation reads what its goroutines set only while they are all blocked.
type process struct {
	// end is nil unless it runs. stopping says that it is to stop cleanly.
	end             context.CancelFunc
	stopping, ended bool
	err             error

	manual  cluster.Manual
	log     *wal.Replica
	replica *replica.Replica
	outbox  []*pb.Message
	writes  sync.WaitGroup
	writing bool
	engine  *engine.Engine
	// role is nil between two roles, and seenRole is the one at the last look. deposed says how the last one ended.
	role, seenRole *cluster.RoleRun
	deposed        bool
	// stopWork ends the role's tasks.
	stopWork context.CancelFunc

	// term is that in which it began its role. dismissed are the clients of its earlier ones, who must hear no more.
	term      uint64
	dismissed []*connection
	// shown is the end of its committed log, and folded its state's last record, at the last poll.
	shown  wal.Position
	folded record.Number
}

func (p *peer) String() string {
	if p.replica == nil {
		return fmt.Sprintf("\n%s (id %d) is down", p.name, p.id)
	}
	status := p.replica.Status()
	return fmt.Sprintf("\n%s has %+v, blocks to %+v and %d committed, the task %v and %+v %v", p.name, p.log.Vote(), p.log.Reader().Last(), p.shown.Block, p.task, status, status.Members.Nodes)
}

func (p *peer) leads() bool   { return p.serving() && !p.node.Follows() }
func (p *peer) runs() bool    { return p.end != nil }
func (p *peer) inDoubt() bool { return p.replica != nil && p.log.Vote().MaybeLost != wal.BlockID{} }

// elected says that the node considers itself Raft's leader, though it may have committed nothing yet.
func (p *peer) elected() bool {
	if p.replica == nil {
		return false
	}
	status := p.replica.Status()
	return status.Leader == p.id
}

func (p *peer) settings() (cluster.Manual, *engine.Engine) {
	settings := p.configure()
	settings.Logger = slog.New(slog.DiscardHandler)
	config := cluster.Config{Address: p.name, Engine: engine.New(settings)}
	for _, other := range p.clusterSim.peers {
		config.Peers = append(config.Peers, other.name)
	}
	return cluster.NewManual(config, p.askClock), config.Engine
}

func (p *peer) found() {
	manual, _ := p.settings()
	p.begin("founding", func() error { return manual.Found(context.Background(), p.id) })
	p.drain()
	// The first vote is written without going through intercept, as a copied log is.
	p.disk.syncAll(p.disk.root)
	p.hasLog = true
	p.start()
}

func (p *peer) start() {
	p.report.trace("== %s starts as node %d", p.name, p.id)
	p.manual, p.engine = p.settings()
	var ctx context.Context
	ctx, p.end = context.WithCancel(context.Background())
	p.disk.dead = false
	go func() {
		var err error
		panicked := caught(func() { err = p.live(ctx) })
		p.err, p.ended = errors.Join(p.err, panicked, err), true
	}()
	p.quiesce()
}

func (p *peer) live(ctx context.Context) (err error) {
	config := p.engine.Config()
	log, state, err := recovery.OpenReplica(ctx, datadir.Dir(config.DataDir), config.Recovery())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	members, _ := replica.MembersIn(state)
	if err = p.checkVote(log); err == nil {
		p.replica, err = replica.New(replica.Config{
			Log: log, Members: members, Logger: config.Logger,
			Send:       func(m *pb.Message) { p.outbox = append(p.outbox, proto.CloneOf(m)) },
			BeforeSeal: func() { _ = p.disk.intercept(opSeal, p.disk.logDir) },
		})
	}
	if err != nil {
		return errors.Join(err, state.Close())
	}
	p.log = log
	p.manual.Load(p.replica, log, state)
	err = p.serveRoles(ctx)
	p.replica.Stop()
	p.writes.Wait()
	if p.stopping && (err == nil || errors.Is(err, wal.ErrClosed)) {
		return log.MarkCleanStop()
	}
	return err
}

// checkVote requires a node that has started to remember its last vote.
func (p *peer) checkVote(log *wal.Replica) error {
	vote := log.Vote()
	switch p.plant {
	case unsavedVote:
		vote.For = 0
	case doubtIgnored:
		vote.MaybeLost = wal.BlockID{}
	}
	if vote.Term < p.promised.Term || vote.Term == p.promised.Term && p.promised.For != 0 && vote.For != p.promised.For {
		return violation{2, fmt.Sprintf("%s has forgotten its vote for %d in term %d", p.name, p.promised.For, p.promised.Term)}
	}
	if log.Reader().Tail().TornBytes > 0 {
		p.report.event("torn tails cut")
	}
	return log.SaveVote(vote)
}

// serveRoles is the server's loop over the node's roles.
func (p *peer) serveRoles(ctx context.Context) error {
	for {
		role, err := p.manual.NextRole(ctx)
		if role == nil {
			return err
		}
		p.working, p.stopWork = context.WithCancel(context.Background())
		p.role = role
		select {
		case <-role.Context().Done():
		case <-p.engine.Failed():
		}
		p.role = nil
		p.tasks.Wait()
		role.End(nil)
		p.deposed = errors.Is(p.engine.Err(), engine.ErrDeposed)
	}
}

// endTask interrupts a task whose role is over. The simulation does that, since the process would race with the task.
func (p *peer) endTask() {
	if p.role == nil && p.stopWork != nil && p.task != nil {
		p.stopWork()
		synctest.Wait()
	}
}

// write makes the replica do its pending reads and writes, unless it is already writing.
func (p *peer) write() {
	p.read()
	if r := p.replica; r != nil && !p.writing && !p.stalled {
		if status := r.Status(); status.Failure != nil {
			return
		}
		p.writing = true
		var wrote bool
		p.writes.Go(func() {
			p.err = errors.Join(p.err, caught(func() { wrote = r.Write() }))
			p.writing = false
		})
		if synctest.Wait(); wrote || p.err != nil {
			p.quiesce()
			p.write()
		}
	}
}

// read makes a leader read the blocks that its followers lack. In a fault phase these reads are slow.
func (p *peer) read() {
	for p.replica != nil && !p.stalled && (!p.clusterSim.injectingFaults || p.chance(50)) && p.replica.Read() {
		p.report.totals["reads for followers that lag"]++
		p.quiesce()
	}
}

func (p *peer) tick() {
	if p.replica != nil {
		p.replica.Tick()
		p.quiesce()
	}
}

// catchUp has a follower fold what is committed.
func (p *peer) catchUp() {
	if p.serving() && p.node.Follows() {
		check(p.node.Read(context.Background(), func(*broker.Broker) {}))
		p.quiesce()
	}
}

// poll takes in what the process has done since the last poll.
func (p *peer) poll() {
	p.endTask()
	if t := p.task; t != nil && t.done {
		// A task may hear that its leader is deposed before the node does, or give up on a commit.
		interrupted := isAny(t.err, engine.ErrDeposed, context.DeadlineExceeded) || !p.serving() && isAny(t.err, context.Canceled, wal.ErrClosed, replica.ErrBehind)
		if p.task = nil; !interrupted {
			p.failedWith(p.name+": "+t.name, t.err)
		}
	}
	for _, c := range slices.Concat(p.connections, p.dismissed) {
		c.read()
	}
	for _, m := range p.outbox {
		p.clusterSim.post(p, m)
	}
	p.outbox = nil
	switch {
	case p.ended || p.err != nil:
		p.processEnded()
	case p.replica != nil:
		p.pollReplica()
	}
}

func (p *peer) pollReplica() {
	s := p.clusterSim
	s.sawLog(p)
	status := p.replica.Status()
	if status.Leader == p.id {
		s.sawLeader(p.id, status.Term)
	}
	if p.role == nil {
		return
	}
	if p.seenRole != p.role {
		p.beginRole(status.Term)
	}
	p.node.PeekState(func(state *index.State) { s.sawState(p, state) })
	switch {
	case p.plant == ownSyncOnly && p.log.Reader().Last().Index > p.shown.Block:
		confirmUpTo(p.connections, p.folded)
	case p.plant == deposedWaitersTold:
		confirmUpTo(p.dismissed, record.Number(p.shown.Record))
	}
}

// confirmUpTo imitates a leader that wrongly considers a record committed.
func confirmUpTo(clients []*connection, n record.Number) {
	for _, c := range clients {
		for _, ch := range c.channels {
			for len(ch.unconfirmed) > 0 && ch.unconfirmed[0].after < n {
				ch.confirm(ch.confirmed+1, true)
			}
		}
	}
}

func (p *peer) beginRole(term uint64) {
	if len(p.connections) > 0 && p.deposed {
		p.report.event("leaders deposed")
	}
	p.dismissed, p.connections = append(p.dismissed, p.connections...), nil
	p.node, p.seenRole, p.manager, p.term, p.folded = p.engine, p.role, nil, term, 0
	if p.report.trace("== %s serves in term %d, leading=%v", p.name, term, p.leads()); p.leads() {
		p.report.totals["terms served"]++
	}
}

// processEnded handles the end of a process, which must have a cause.
func (p *peer) processEnded() {
	err := p.err
	p.report.trace("== %s has ended: %v", p.name, err)
	switch v, violated := errors.AsType[violation](err); {
	case violated:
		panic(v)
	case errors.Is(err, replica.ErrBehind):
		p.report.event("nodes behind the leader's history")
		p.behind = true
	case p.injected != nil && (errors.Is(err, p.injected) || p.stopping):
		p.report.event("nodes stopped by a disk fault")
	case p.decayed && errors.Is(err, wal.ErrDamaged):
		p.report.event("decay refused at the start")
		defer p.wipe()
	case p.stopping && (err == nil || errors.Is(err, context.Canceled)):
		p.report.event("clean stops")
	default:
		violate(2, "%s has stopped with no fault to account for it: %v", p.name, err)
	}
	p.forgetProcess()
}

func (p *peer) forgetProcess() {
	p.end()
	p.connections, p.manager, p.task, p.injected, p.process = nil, nil, nil, nil, process{}
}

// pullPlug ends the process, wherever it is. Its index stays as it is now, and its clients hear nothing more.
func (p *peer) pullPlug() {
	if !p.runs() {
		p.disk.kill()
		return
	}
	_, noIndex := os.Stat(p.disk.indexDir)
	var kept files
	if noIndex == nil {
		kept = readFiles(p.disk.indexDir)
	}
	p.stopping = false
	p.disk.kill()
	synctest.Wait()
	if p.replica != nil {
		p.replica.Stop()
	}
	p.end()
	synctest.Wait()
	p.endTask()
	p.forgetProcess()
	if check(os.RemoveAll(p.disk.indexDir)); noIndex == nil {
		kept.write(p.disk.indexDir)
	}
}

// doing says what a crash would interrupt.
func (p *peer) doing() string {
	switch waits := p.disk.isWaiting; {
	case p.replica == nil:
		return "recovery"
	case waits("", "/vote"):
		return "a vote's save"
	case waits("", "/run.part"), waits("rename", "/log/0"):
		return "a run of blocks"
	case waits("truncate", ""), p.task == nil && waits("remove", "/log/0"):
		return "a cut"
	case p.disk.writing != "":
		return "a block's write"
	case p.stopping:
		return "a clean stop"
	case p.task != nil:
		return p.task.name
	}
	return "anything else"
}

// fetchSnapshot is retention's FetchSnapshot.
func (p *peer) fetchSnapshot(_ context.Context, of uint64, take func(io.Reader) error) error {
	for _, other := range p.clusterSim.peersWhere(func(o *peer) bool { return o != p && o.log != nil && !p.clusterSim.severed[[2]*peer{o, p}] }) {
		if file, err := os.Open(other.log.Reader().SnapshotAt(of).Path); err == nil {
			return errors.Join(take(file), file.Close())
		}
	}
	return errors.New("no other node has it")
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}
