package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing/synctest"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
)

// A clusterSim is one run of a cluster: machines, each a world with its own disk and
// clients, and the network between them. They share the seed and the checker.
//
// A run is a series of fault phases, each followed by a quiet phase in which the cluster must recover by itself.
type clusterSim struct {
	// world has no machine of its own.
	*world
	peers []*peer
	network
	history
	// spare is how many more nodes may lose what they have synced, or be removed, before the next quiet phase.
	spare           int
	injectingFaults bool
	lastID          uint64
}

// maxRecoveryTicks is how many ticks a cluster without faults may take to recover.
const maxRecoveryTicks = 400

func simulateCluster(w *world) {
	s := &clusterSim{world: w, history: newHistory()}
	w.report.err = caught(func() {
		if w.clusterScript == nil {
			s.run()
		} else {
			w.clusterScript(s)
		}
	})
	lines := w.report.lines
	for _, p := range s.peers {
		p.pullPlug()
		p.disk.close()
	}
	w.report.lines = lines
}

// build creates the machines, and makes the first one found a cluster.
func (s *clusterSim) build(nodes int, shortRetention bool) {
	for i := range nodes {
		w := &world{
			scenario: s.scenario, rng: s.rng, tuning: s.tuning, segmentSizes: s.segmentSizes, checker: s.checker, report: s.report, shortRetention: shortRetention,
			workload: s.workload, disk: newDisk(fmt.Sprint("n", i+1), rand.New(rand.NewPCG(s.seed, uint64(100+i))), s.plant),
		}
		w.peer = &peer{world: w, clusterSim: s, name: w.disk.root + ":1", id: s.newID()}
		s.peers = append(s.peers, w.peer)
	}
	s.report.event(fmt.Sprintf("runs with %d nodes", len(s.peers)))
	s.peers[0].found()
}

func (s *clusterSim) run() {
	s.chooseTopology()
	shortRetention := s.chance(67)
	s.build(pick(s.rng, 3, 3, 5), shortRetention)
	for i := range s.faultPhases + 1 {
		// The first fault phase may hit the cluster while it grows.
		if i > 0 || s.chance(30) {
			s.faultPhase(60 + s.rng.IntN(pick(s.rng, 100, 400)))
		}
		if !s.quietPhase() {
			s.report.event("runs ended by doubt that only a lost node could resolve")
			return
		}
	}
	s.finish()
}

func (s *clusterSim) newID() uint64 {
	s.lastID++
	return s.lastID
}

// quiesce waits until all goroutines are blocked, and polls the nodes.
func (s *clusterSim) quiesce() {
	synctest.Wait()
	for _, p := range s.peers {
		p.poll()
	}
	s.lookedAt = time.Now()
	if int(s.checker.seen) > len(s.records) {
		violate(2, "a client has seen record %d, and no node has committed it", s.checker.seen)
	}
}

func (s *clusterSim) peersWhere(are func(*peer) bool) []*peer {
	return slices.DeleteFunc(slices.Clone(s.peers), func(p *peer) bool { return !are(p) })
}

// anyPeer returns a random matching peer, or nil.
func (s *clusterSim) anyPeer(are func(*peer) bool) *peer {
	if found := s.peersWhere(are); len(found) > 0 {
		return pick(s.rng, found...)
	}
	return nil
}

// move lets one message arrive or one file operation happen, and reports false if none waits.
func (s *clusterSim) move() bool {
	for _, p := range s.peers {
		p.write()
	}
	busy := s.peersWhere(func(p *peer) bool { return len(p.disk.waiting) > 0 && !p.stalled })
	choices := len(busy) + min(len(s.inFlight), 3)
	if choices == 0 {
		return false
	}
	switch i := s.rng.IntN(choices); {
	case i >= len(busy):
		s.deliverOne()
	case s.injectingFaults && s.rng.IntN(1000) < crashOdds[busy[i].doing()]:
		s.injectFaultAt(busy[i])
	default:
		busy[i].advance()
	}
	return true
}

// drain runs everything that needs neither time nor a tick.
func (s *clusterSim) drain() {
	for _, p := range s.peersWhere((*peer).leads) {
		p.node.Hurry()
		s.quiesce()
	}
	for moves := 0; s.move(); moves++ {
		if moves > 100_000 {
			violate(2, "the cluster never becomes idle")
		}
	}
}

func (s *clusterSim) tick() {
	for _, p := range s.peers {
		p.tick()
	}
	time.Sleep(replica.TickEvery)
	s.quiesce()
}

// quietPhase ends all faults. The cluster must then get all its nodes back and confirm a message, and is checked.
func (s *clusterSim) quietPhase() bool {
	s.report.event("quiet phases")
	s.injectingFaults = false
	s.clearFaults()
	// A handover that has been asked for begins within this time.
	for range 3 {
		s.tick()
		s.drain()
	}
	if !s.awaitHealthy() || !s.fixClocks() {
		return false
	}
	if s.readLog(); len(s.checker.erased) > 0 {
		s.checkErasedEverywhere()
	}
	leader := s.anyPeer((*peer).leads)
	ch := leader.connect().openChannel(confirming)
	leader.declareAll(ch)
	ch.publish(leader.newMessage())
	ch.send()
	if s.drain(); len(ch.unconfirmed)+len(ch.requests) > 0 {
		violate(2, "the cluster has recovered, and %s does not answer", leader.name)
	}
	s.auditAll()
	s.repairFlips()
	s.spare = len(s.peers) / 2
	return true
}

// awaitHealthy reports false if nodes are right to wait for a node that will never return.
func (s *clusterSim) awaitHealthy() bool {
	for range maxRecoveryTicks {
		if s.drain(); s.healthy() {
			return true
		}
		for _, p := range s.peers {
			s.advanceMembership(p)
		}
		s.tick()
	}
	lost := slices.ContainsFunc(s.members.Voters(), func(m record.Member) bool { return s.withID(m.ID) == nil })
	if lost && s.anyPeer((*peer).leads) == nil && s.anyPeer((*peer).inDoubt) != nil {
		return false
	}
	violate(2, "the cluster has not recovered within %d ticks: %v", maxRecoveryTicks, s.peers)
	return false
}

// healthy says that all nodes vote, have the same log and are idle, and that one leads.
func (s *clusterSim) healthy() bool {
	if len(s.peersWhere((*peer).leads)) != 1 {
		return false
	}
	last := s.blocks[len(s.blocks)-1]
	return !slices.ContainsFunc(s.peers, func(p *peer) bool {
		return !p.serving() || p.task != nil || p.stopping || p.injected != nil || p.inDoubt() || !s.members.WithID(p.id).Voter || p.log.Reader().Last() != last.stamp || p.shown != last.end
	})
}

// checkErasedEverywhere requires each node to have applied its leaders' erasures, after a round of retention.
func (s *clusterSim) checkErasedEverywhere() {
	for _, p := range s.peers {
		if p.manager == nil {
			p.manager = p.newManager(0)
		}
		p.begin(retaining, func() error { return p.manager.Round(p.working) })
		s.awaitHealthy()
		p.checkErased()
	}
}

// auditAll audits the leader, and requires the other nodes to have its digest.
func (s *clusterSim) auditAll() {
	s.awaitHealthy()
	leader := s.anyPeer((*peer).leads)
	if !leader.audit() {
		violate(2, "%s cannot be audited", leader.name)
	}
	for _, p := range s.peers {
		p.catchUp()
		p.node.Peek(func(_ *broker.Broker, state *index.State) {
			if state.Record() != s.checker.record || state.Digest() != s.digestAt(s.checker.record) {
				violate(2, "%s is at record %d with the digest %s, unlike its leader", p.name, state.Record(), state.Digest())
			}
		})
	}
}

// finish empties the queues, stops all nodes and verifies what they leave.
func (s *clusterSim) finish() {
	leader := s.anyPeer((*peer).leads)
	for _, c := range leader.connections {
		if !c.closed {
			leader.disconnect(c)
		}
	}
	leader.emptyQueues()
	s.auditAll()
	s.checker.checkEmpty()
	for _, p := range s.peers {
		p.stopping = true
		p.replica.Stop()
	}
	s.quiesce()
	s.drain()
	chain := fmt.Sprintf("%x", s.blocks[len(s.blocks)-1].end.Chain)
	for _, p := range s.peers {
		if v := must(recovery.Verify(context.Background(), datadir.Dir(p.disk.dataDir), nil)); !v.OK || !v.CleanStop || v.Chain != chain || v.Digest != s.digestAt(s.checker.record) {
			violate(2, "at the end, verification of %s gives %+v", p.name, v)
		}
		s.report.totals["nodes verified"]++
	}
}
