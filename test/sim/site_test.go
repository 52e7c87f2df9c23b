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

// A site is one run of a cluster: machines, each a world with its own disk and
// clients, and the network between them. They share the seed and the judge.
//
// A run is storms, each followed by a calm in which the cluster must mend itself.
type site struct {
	// world has no machine of its own.
	*world
	peers []*peer
	network
	history
	// spare is how many more nodes may lose what they have synced, or be removed, before the next calm.
	spare  int
	stormy bool
	lastID uint64
}

// patience is how many ticks a cluster without faults may take to mend.
const patience = 400

func simulateSite(w *world) {
	s := &site{world: w, history: newHistory()}
	w.report.err = caught(func() {
		if w.siteScript == nil {
			s.run()
		} else {
			w.siteScript(s)
		}
	})
	lines := w.report.lines
	for _, p := range s.peers {
		p.pullPlug()
		p.disk.close()
	}
	w.report.lines = lines
}

// build makes the machines, and has the first found a cluster.
func (s *site) build(nodes int, forgetful bool) {
	for i := range nodes {
		w := &world{
			scenario: s.scenario, rng: s.rng, tuning: s.tuning, segmentSizes: s.segmentSizes, judge: s.judge, report: s.report, forgetful: forgetful,
			workload: s.workload, disk: newDisk(fmt.Sprint("n", i+1), rand.New(rand.NewPCG(s.seed, uint64(100+i))), s.plant),
		}
		w.peer = &peer{world: w, site: s, name: w.disk.root + ":1", id: s.newID()}
		s.peers = append(s.peers, w.peer)
	}
	s.report.event(fmt.Sprintf("runs with %d nodes", len(s.peers)))
	s.peers[0].found()
}

func (s *site) run() {
	s.chooseTopology()
	forgetful := s.chance(67)
	s.build(pick(s.rng, 3, 3, 5), forgetful)
	for i := range s.storms + 1 {
		// The first may meet the cluster while it grows.
		if i > 0 || s.chance(30) {
			s.storm(60 + s.rng.IntN(pick(s.rng, 100, 400)))
		}
		if !s.calm() {
			s.report.event("runs ended by doubt that only a lost node could settle")
			return
		}
	}
	s.finish()
}

func (s *site) newID() uint64 {
	s.lastID++
	return s.lastID
}

// settle waits until all has stopped moving, and sees what has happened.
func (s *site) settle() {
	synctest.Wait()
	for _, p := range s.peers {
		p.look()
	}
	s.lookedAt = time.Now()
	if int(s.judge.seen) > len(s.records) {
		breach(2, "a client has seen record %d, and no node has committed it", s.judge.seen)
	}
}

func (s *site) those(are func(*peer) bool) []*peer {
	return slices.DeleteFunc(slices.Clone(s.peers), func(p *peer) bool { return !are(p) })
}

// some returns one of them, or nil.
func (s *site) some(are func(*peer) bool) *peer {
	if found := s.those(are); len(found) > 0 {
		return pick(s.rng, found...)
	}
	return nil
}

// move lets one message arrive or one file operation happen, and reports false if none waits.
func (s *site) move() bool {
	for _, p := range s.peers {
		p.write()
	}
	busy := s.those(func(p *peer) bool { return len(p.disk.waiting) > 0 && !p.stalled })
	choices := len(busy) + min(len(s.flying), 3)
	if choices == 0 {
		return false
	}
	switch i := s.rng.IntN(choices); {
	case i >= len(busy):
		s.carry()
	case s.stormy && s.rng.IntN(1000) < delicate[busy[i].doing()]:
		s.strikeAt(busy[i])
	default:
		busy[i].advance()
	}
	return true
}

// drain lets all happen that needs neither time nor a tick.
func (s *site) drain() {
	for _, p := range s.those((*peer).leads) {
		p.node.Hurry()
		s.settle()
	}
	for moves := 0; s.move(); moves++ {
		if moves > 100_000 {
			breach(2, "the cluster never comes to rest")
		}
	}
}

func (s *site) tick() {
	for _, p := range s.peers {
		p.tick()
	}
	time.Sleep(replica.TickEvery)
	s.settle()
}

// calm ends all faults. The cluster must then get all its nodes back and confirm a message, and is judged.
func (s *site) calm() bool {
	s.report.event("calms")
	s.stormy = false
	s.heal()
	// A handover that has been asked for begins within this time.
	for range 3 {
		s.tick()
		s.drain()
	}
	if !s.mend() || !s.mendClocks() {
		return false
	}
	if s.follow(); len(s.judge.erased) > 0 {
		s.checkErasedEverywhere()
	}
	leader := s.some((*peer).leads)
	ch := leader.connect().openChannel(confirming)
	leader.declareAll(ch)
	ch.publish(leader.newMessage())
	ch.send()
	if s.drain(); len(ch.unconfirmed)+len(ch.requests) > 0 {
		breach(2, "the cluster has mended, and %s does not answer", leader.name)
	}
	s.judgeAll()
	s.repairFlips()
	s.spare = len(s.peers) / 2
	return true
}

// mend reports false if nodes rightly wait for one that will never come.
func (s *site) mend() bool {
	for range patience {
		if s.drain(); s.whole() {
			return true
		}
		for _, p := range s.peers {
			s.tend(p)
		}
		s.tick()
	}
	lost := slices.ContainsFunc(s.members.Voters(), func(m record.Member) bool { return s.withID(m.ID) == nil })
	if lost && s.some((*peer).leads) == nil && s.some((*peer).inDoubt) != nil {
		return false
	}
	breach(2, "the cluster has not mended within %d ticks: %v", patience, s.peers)
	return false
}

// whole says that all nodes vote, have the same log and are idle, and that one leads.
func (s *site) whole() bool {
	if len(s.those((*peer).leads)) != 1 {
		return false
	}
	last := s.blocks[len(s.blocks)-1]
	return !slices.ContainsFunc(s.peers, func(p *peer) bool {
		return !p.serving() || p.task != nil || p.stopping || p.injected != nil || p.inDoubt() || !s.members.WithID(p.id).Voter || p.log.Reader().Last() != last.stamp || p.shown != last.end
	})
}

// checkErasedEverywhere requires each node to have done as its leaders have, after a round of its keeper's.
func (s *site) checkErasedEverywhere() {
	for _, p := range s.peers {
		if p.keeper == nil {
			p.keeper = p.newKeeper(0)
		}
		p.begin(keeping, func() error { return p.keeper.Round(p.working) })
		s.mend()
		p.checkErased()
	}
}

// judgeAll audits the leader, and requires its digest of the others.
func (s *site) judgeAll() {
	s.mend()
	leader := s.some((*peer).leads)
	if !leader.audit() {
		breach(2, "%s cannot be audited", leader.name)
	}
	for _, p := range s.peers {
		p.catchUp()
		p.node.Peek(func(_ *broker.Broker, state *index.State) {
			if state.Record() != s.judge.record || state.Digest() != s.digestAt(s.judge.record) {
				breach(2, "%s is at record %d with the digest %s, unlike its leader", p.name, state.Record(), state.Digest())
			}
		})
	}
}

// finish empties the queues, stops all nodes and verifies what they leave.
func (s *site) finish() {
	leader := s.some((*peer).leads)
	for _, c := range leader.connections {
		if !c.closed {
			leader.disconnect(c)
		}
	}
	leader.emptyQueues()
	s.judgeAll()
	s.judge.checkEmpty()
	for _, p := range s.peers {
		p.stopping = true
		p.replica.Stop()
	}
	s.settle()
	s.drain()
	chain := fmt.Sprintf("%x", s.blocks[len(s.blocks)-1].end.Chain)
	for _, p := range s.peers {
		if v := must(recovery.Verify(context.Background(), datadir.At(p.disk.dataDir), nil)); !v.OK || !v.CleanStop || v.Chain != chain || v.Digest != s.digestAt(s.judge.record) {
			breach(2, "at the end, verification of %s gives %+v", p.name, v)
		}
		s.report.totals["nodes verified"]++
	}
}
