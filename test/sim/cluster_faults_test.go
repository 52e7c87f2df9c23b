package sim

import (
	"bytes"
	"context"
	"os"
	"strings"
	"syscall"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// crashOdds is the chance, per thousand, of a crash before a file operation, by activity. Rare activities get more.
var crashOdds = map[string]int{
	"a cut": 200, "a run of blocks": 150, "a vote's save": 10, "recovery": 15, "a clean stop": 15, "a block's write": 4,
	retaining: 2, erasing: 4, "a change of members": 4,
}

// faultPhase runs the given number of actions, with a network and disks whose quality varies from phase to phase.
func (s *clusterSim) faultPhase(actions int) {
	s.injectingFaults, s.faultPercent = true, pick(s.rng, 0, 1, 3, 10)
	speed, faults, background := pick(s.rng, 85, 95, 98), pick(s.rng, 2, 4, 7), pick(s.rng, 3, 12)
	// A node that stays away falls far behind.
	var away *peer
	if s.chance(40) {
		if away = pick(s.rng, s.peers...); away.runs() {
			s.crash(away)
		}
	}
	for left := actions; left > 0; left-- {
		if left < actions/4 {
			away = nil
		}
		leader := s.anyPeer((*peer).leads)
		switch n := s.rng.IntN(100); {
		case n < faults:
			s.fault()
		case n < 22:
			if p := s.anyPeer(func(p *peer) bool { return p != away && (!p.runs() || s.removed(p)) }); p != nil {
				s.advanceMembership(p)
			}
			s.release(30)
		case n < 22+background:
			p := pick(s.rng, s.peers...)
			if p.catchUp(); s.chance(15) {
				p.actOnDamage()
			} else if s.chance(80) {
				p.startBackgroundWork()
			}
		case n < 38:
			pick(s.rng, s.peers...).tick()
		case n < 45 || leader == nil:
			for range pick(s.rng, 1, 1, 2, 12) {
				s.tick()
				s.proceed(speed)
			}
		case len(leader.connections) == 0:
			leader.serve(0)
		default:
			leader.act()
		}
		s.proceed(speed)
	}
}

func (s *clusterSim) proceed(speed int) {
	for moved := true; moved; {
		moved = s.chance(speed) && s.move()
	}
}

func (s *clusterSim) fault() {
	// A leader gets more than its share.
	p, leader := pick(s.rng, s.peers...), s.anyPeer((*peer).leads)
	if leader != nil && s.chance(40) {
		p = leader
	}
	if s.chance(8) {
		s.skewClock(p)
	}
	switch n := s.rng.IntN(100); {
	case n < 30:
		if s.partition(p); s.chance(40) {
			s.hangUp(p)
		}
	case n < 45:
		faultPercent := s.faultPercent
		s.clearFaults()
		s.faultPercent = faultPercent
	case n < 49:
		s.report.event("disks stalled")
		p.stalled = true
	case n < 56 && p.replica != nil:
		s.report.event("elections called")
		p.replica.Campaign()
		s.quiesce()
	case n < 61 && p.runs():
		s.report.trace("== %s is told to stop", p.name)
		p.stopping = true
		p.end()
		s.quiesce()
	case n < 66 && leader != nil:
		if leader.manual.HandOver(pick(s.rng, "", p.name)) == nil {
			s.report.event("handovers")
		}
	case n < 74 && s.spare > 0 && leader != nil && leader.task == nil:
		s.spare--
		manual, name := leader.manual, pick(s.rng, s.peers...).name
		leader.changeMembers(func() error { return manual.Remove(name, "operator") })
	case n < 78 && s.spare > 0 && p.runs():
		s.spare--
		s.crash(p)
		p.wipe()
	case n < 82 && s.spare == len(s.peers)/2 && p.runs():
		if s.decay(p) {
			p.start()
		}
	case n < 92 && s.spare == len(s.peers)/2 && leader != nil:
		s.endangerBlock(leader)
	case p.runs():
		s.injectFaultAt(p)
	}
}

// injectFaultAt crashes a node, or now and then all at once, or fails what its replica is writing.
func (s *clusterSim) injectFaultAt(p *peer) {
	switch n := s.rng.IntN(100); {
	case n < 12:
		s.report.event("crashes of all nodes at once")
		for _, p := range s.peersWhere((*peer).runs) {
			p.crash(true)
		}
	case n < 35 && p.writing && p.task == nil && p.injected == nil && len(p.disk.waiting) == 1 && !p.disk.isWaiting(opCommitted, ""):
		op := p.disk.take()
		p.injected = pick(s.rng, syscall.EIO, syscall.ENOSPC)
		s.report.trace("disk: %s %s: %v", op.name, op.path, p.injected)
		s.report.event("fault: " + p.disk.fail(op, p.injected))
		s.quiesce()
	default:
		s.crash(p)
	}
}

// crash is a power cut, or a kill that the others notice.
func (s *clusterSim) crash(p *peer) {
	power := s.chance(75)
	if p.crash(power); !power {
		s.hangUp(p)
	}
}

// hangUp tells the others that their connections to a node have ended.
func (s *clusterSim) hangUp(p *peer) {
	for _, other := range s.peers {
		if other != p && other.replica != nil {
			other.replica.Disconnected(p.id)
			s.quiesce()
		}
	}
}

func (p *peer) crash(power bool) {
	p.report.event("crash: during " + p.doing())
	p.report.trace("it hits %s, power=%v", p.name, power)
	p.report.totals[crashes]++
	p.pullPlug()
	if p.disk.interruptWrite(); power {
		p.cutPower()
	}
	p.disturbIndex()
}

// decay cuts a node's power and corrupts its last block, which it may have acknowledged to a leader.
func (s *clusterSim) decay(p *peer) bool {
	p.crash(true)
	log := must(wal.OpenReader(p.disk.logDir))
	tail := log.Tail()
	// A mark shows the block to be whole, and with a flip before it, the next start would cut that block too.
	if check(log.Close()); tail.TornBytes > 0 || tail.Offset == 0 || tail.CleanStop || s.checker.outstanding {
		return false
	}
	s.report.event("synced blocks decayed")
	s.spare, p.decayed = 0, true
	flipLastBit(tail.Path)
	p.disk.sync(tail.Path)
	// The rule for heartbeats assumes this.
	s.dropAllFor(p)
	return true
}

// endangerBlock sets up the worst case for a block. A bare majority commits it, and then one of those nodes loses it and is
// partitioned with the nodes that never had it.
func (s *clusterSim) endangerBlock(leader *peer) {
	others := s.peersWhere(func(p *peer) bool { return p != leader })
	s.rng.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	majority := append([]*peer{leader}, others[:len(others)/2]...)
	s.sever("both ways", majority...)
	leader.serve(0)
	s.drain()
	victim := majority[len(majority)-1]
	if !victim.runs() || !s.decay(victim) {
		return
	}
	s.sever("both ways", majority[:len(majority)-1]...)
	victim.start()
	for range 25 {
		s.tick()
		s.drain()
	}
}

// wipe gives a machine that is down an empty disk, which makes it a new node.
func (p *peer) wipe() {
	p.report.event("disks wiped")
	check(os.RemoveAll(p.disk.dataDir))
	p.disk.syncAll(p.disk.root)
	p.id, p.promised, p.oldIndex = p.clusterSim.newID(), wal.Vote{}, nil
	p.hasLog, p.behind, p.decayed = false, false, false
}

func (s *clusterSim) removed(p *peer) bool {
	return p.hasLog && len(s.blocks) > 0 && s.members.WithID(p.id).ID == 0
}

// advanceMembership takes a machine one step towards being a member, as its process and its operator would.
func (s *clusterSim) advanceMembership(p *peer) {
	switch leader := s.anyPeer(func(l *peer) bool { return l.leads() && l.task == nil }); {
	case s.removed(p):
		s.report.event("nodes removed")
		p.pullPlug()
		p.disk.interruptWrite()
		p.wipe()
	case p.runs():
	case p.behind && s.anyPeer((*peer).elected) != nil:
		// A copy waits for the leader's work on its files, and the node that has asked answers nothing meanwhile.
		if from := s.anyPeer((*peer).elected); from.task == nil {
			p.copyFrom(from)
		}
	case p.hasLog:
		p.behind = false
		p.start()
	case leader != nil:
		p.join(leader)
	}
}

func (p *peer) join(leader *peer) {
	members := leader.replica.Status().Members
	switch manual, applicant := leader.manual, (record.Member{Address: p.name, ID: p.id}); {
	case members.WithID(p.id).ID != 0:
		p.copyFrom(leader)
	case members.At(p.name).Address == "":
		leader.changeMembers(func() error { return manual.Add(p.name, "operator") })
	default:
		leader.changeMembers(func() error { return manual.Admit(applicant) })
	}
}

// changeMembers begins a change, which the leader may refuse.
func (p *peer) changeMembers(change func() error) {
	p.begin("a change of members", func() error {
		if err := change(); err != nil {
			p.report.trace("%s does not change the members: %v", p.name, err)
		}
		return nil
	})
}

func (p *peer) copyFrom(leader *peer) {
	var stream bytes.Buffer
	check(leader.manual.SendCopy(context.Background(), &stream))
	short := p.clusterSim.injectingFaults && p.chance(20)
	if short {
		// A stream ends with two empty blocks of tar's, which nothing needs.
		stream.Truncate(p.rng.IntN(stream.Len() - 1024))
	}
	manual, _ := p.settings()
	err := manual.TakeCopy(context.Background(), p.id, leader.name, &stream)
	switch p.report.trace("== %s copies from %s: %v", p.name, leader.name, err); {
	case err == nil && short:
		violate(6, "%s has taken a copy that was cut short", p.name)
	case err == nil:
		p.report.event("copies taken")
		p.hasLog, p.oldIndex = true, nil
		p.disk.syncAll(p.disk.root)
	case !short && !strings.Contains(err.Error(), "it ends before"):
		violate(2, "%s cannot copy the log of %s: %v", p.name, leader.name, err)
	}
	if p.behind = false; p.hasLog {
		p.start()
	}
}
