package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/record"
)

const (
	year = 365 * 24 * time.Hour
	// maxJumps keeps a run below the rate of clock jumps at which a broker delays recording them.
	maxJumps = 7
	// clockSlack allows for the small corrections that log time makes without a record.
	clockSlack = 600 * time.Millisecond
)

// clockChecker checks invariant 7. The synctest bubble's clock is the true time.
type clockChecker struct {
	// setting is the offset of the machine's clock from the true time, or in a cluster that of the majority's clocks.
	setting time.Duration
	// forward and back sum its jumps, and jumps counts them.
	forward, back time.Duration
	jumps         int
	// Before agreedAt, the nodes of a cluster may not know that all their clocks have jumped.
	agreedAt time.Time

	// moments has the true time of the last record of each observed step.
	moments map[stamp]moment

	// These come from the log. lead is how far log time was ahead of the true time when the broker last started.
	term       uint64
	offset     record.Time
	maxAge     time.Duration
	restarted  bool
	lead       time.Duration
	lastMoment moment
}

// A stamp distinguishes a record from a lost one of the same number. Its time alone does not, since a new leader may
// continue from the end of the log. A single broker's term is 0, and the moments of its lost records are dropped when it
// recovers.
type stamp struct {
	term   uint64
	record record.Number
	time   record.Time
}

type moment struct {
	now                    time.Time
	setting, forward, back time.Duration
}

func (k *clockChecker) sawStep(term uint64, state *index.State) {
	at := stamp{term, state.Record(), state.Time()}
	if _, known := k.moments[at]; !known && !time.Now().Before(k.agreedAt) {
		k.moments[at] = moment{time.Now(), k.setting, k.forward, k.back}
	}
}

// readTime checks log time against the true time. The model checks all deadlines against log time.
func (j *checker) readTime(r record.Record) {
	k := &j.clockChecker
	switch r := r.(type) {
	case *record.Start:
		k.term, k.restarted = r.Term, true
	case *record.Clock:
		k.offset = r.Periods[len(r.Periods)-1].Offset
		j.totals["clock records"]++
	case *record.Retention:
		k.maxAge = r.InForce.PayloadMaxAge
	case *record.Shorten:
		j.require(r.Why != "age" || k.maxAge < time.Hour, 7, "it removes history for an age of %v, which no run reaches", k.maxAge)
	}
	m, seen := k.moments[stamp{k.term, j.record, j.time}]
	if !seen {
		return
	}
	shown, right := time.UnixMicro(int64(j.time+k.offset)), m.now.Add(m.setting)
	j.require(shown.Sub(right).Abs() <= clockSlack, 7, "it is dated %v, and was written at %v", shown.UTC(), right.UTC())

	lead, last := time.UnixMicro(int64(j.time)).Sub(m.now), k.lastMoment
	most, least := k.lead+clockSlack, k.lead-clockSlack
	if k.restarted {
		// A jump cannot be distinguished from downtime. After a jump back, some downtime may not count.
		most += m.forward - last.forward
		if m.back > 0 {
			least -= m.now.Sub(last.now)
		}
	}
	if !last.now.IsZero() {
		j.require(lead <= most, 7, "log time has gained %v, so what has a deadline is early", lead-k.lead)
		j.require(lead >= least, 7, "log time has lost %v, so what has a deadline is late", k.lead-lead)
	}
	if k.restarted {
		k.lead, k.restarted = lead, false
	}
	k.lastMoment = m
	j.totals["times checked"]++
}

// jump moves the correct clocks by one of the given amounts in either direction, or resets them.
func (w *world) jump(when string, sizes ...time.Duration) (by time.Duration) {
	k := &w.checker.clockChecker
	if k.jumps >= maxJumps {
		return 0
	}
	if by = pick(w.rng, sizes...) * pick[time.Duration](w.rng, 1, -1); k.setting != 0 && w.chance(40) {
		by = -k.setting
	}
	k.jumps, k.setting, k.forward, k.back = k.jumps+1, k.setting+by, k.forward+max(by, 0), k.back+max(-by, 0)
	w.report.event(map[bool]string{true: "clock set forward ", false: "clock set back "}[by > 0] + when)
	w.report.trace("it is set by %v", by)
	return by
}

// setClock changes the clock of a single broker, or of one node.
func (w *world) setClock(when string) {
	if w.peer != nil {
		w.peer.clusterSim.skewClock(w.peer)
		return
	}
	w.skew += w.jump(when, 50*time.Millisecond, 3*time.Second, 10*time.Minute, 24*time.Hour, year)
}

func (p *peer) hasWrongClock() bool { return p.skew != p.checker.setting }

// askClock is how a node reads another's clock. A node that has won an election reaches all others, since it has just heard
// from a majority. So the checker can require that a wrong clock never has any effect.
func (p *peer) askClock(_ context.Context, address string) (cluster.ClockReport, error) {
	s := p.clusterSim
	for _, other := range s.peers {
		if other.name == address && (p.elected() || other.runs() && !s.severed[[2]*peer{p, other}] && !s.severed[[2]*peer{other, p}]) {
			return cluster.ClockReport{Time: time.Now().Add(other.skew).Round(0), FarOff: other.hasWrongClock()}, nil
		}
	}
	return cluster.ClockReport{}, errors.New("it does not answer")
}

// skewClock gives a node a wrong clock until the next quiet phase, if the other nodes are still a majority.
func (s *clusterSim) skewClock(p *peer) {
	// Nodes learn of a new voter's clock at their next comparison.
	steady := len(s.members.Voters()) == len(s.peers) && time.Since(s.membersSince) > time.Second &&
		(s.spare == len(s.peers)/2 || slices.ContainsFunc(s.peers, (*peer).hasWrongClock))
	if !steady || len(s.peersWhere(func(o *peer) bool { return o == p || o.hasWrongClock() })) > len(s.peers)/2 {
		return
	}
	// The voters must stay as they are.
	s.spare = 0
	p.skew = s.checker.setting + pick(s.rng, time.Minute, 30*24*time.Hour, year)*pick[time.Duration](s.rng, 1, -1)
	s.report.event("nodes with a wrong clock")
	s.report.trace("it is %s, by %v", p.name, p.skew-s.checker.setting)
}

// fixClocks requires a node with a correct clock to lead. Then it corrects all clocks, and now and then makes all jump
// together.
func (s *clusterSim) fixClocks() bool {
	for wait := time.Second; s.anyPeer((*peer).leads).hasWrongClock(); wait *= 2 {
		if wait > time.Hour {
			violate(7, "a node with a wrong clock goes on leading: %v", s.peers)
		}
		s.report.event("leaders with a wrong clock")
		time.Sleep(wait)
		if s.quiesce(); !s.awaitHealthy() {
			return false
		}
	}
	changed := len(s.peersWhere((*peer).hasWrongClock)) > 0
	if !changed && s.chance(20) {
		s.checker.agreedAt = time.Now().Add(time.Second + time.Millisecond)
		changed = s.jump("on all nodes", time.Minute, year) != 0
	}
	if !changed {
		return true
	}
	for _, p := range s.peers {
		p.skew = s.checker.setting
	}
	for range 11 {
		s.tick()
		s.drain()
	}
	return s.awaitHealthy()
}
