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
	// maxJumps keeps a run below the rate at which a broker puts off recording them.
	maxJumps = 7
	// clockSlack allows for the small corrections that log time follows.
	clockSlack = 600 * time.Millisecond
)

// timekeeper is the judge of statement 7. The bubble's clock is the true time.
type timekeeper struct {
	// setting is how far the machine's clock has been set, or in a cluster those of the majority.
	setting time.Duration
	// forward and back sum its jumps, and jumps counts them.
	forward, back time.Duration
	jumps         int
	// Until settled, the nodes of a cluster may not know that all their clocks have jumped.
	settled time.Time

	// moments has one for the last record of each step that was seen.
	moments map[stamp]moment

	// These are from the log. lead is that of log time over the true time, at first in the present run.
	term       uint64
	offset     record.Time
	maxAge     time.Duration
	restarted  bool
	lead       time.Duration
	lastMoment moment
}

// A stamp tells a record from one of the same number that was lost. Its time alone does not, as a new leader may go on
// from the end of the log. A single broker's term is 0, and the moments of what it loses are dropped when it recovers.
type stamp struct {
	term   uint64
	record record.Number
	time   record.Time
}

type moment struct {
	now                    time.Time
	setting, forward, back time.Duration
}

func (k *timekeeper) sawStep(term uint64, state *index.State) {
	at := stamp{term, state.Record(), state.Time()}
	if _, known := k.moments[at]; !known && !time.Now().Before(k.settled) {
		k.moments[at] = moment{time.Now(), k.setting, k.forward, k.back}
	}
}

// readTime holds log time to the true time. The ledger holds all deadlines to log time.
func (j *judge) readTime(r record.Record) {
	k := &j.timekeeper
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
		// Nothing can tell a jump from downtime. After one back, some of that may not count.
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

// jump sets the right clocks by one of the given amounts in either direction, or puts them right again.
func (w *world) jump(when string, sizes ...time.Duration) (by time.Duration) {
	k := &w.judge.timekeeper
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

// setClock sets that of a single broker, or of one node.
func (w *world) setClock(when string) {
	if w.peer != nil {
		w.peer.site.spoilClock(w.peer)
		return
	}
	w.skew += w.jump(when, 50*time.Millisecond, 3*time.Second, 10*time.Minute, 24*time.Hour, year)
}

func (p *peer) hasWrongClock() bool { return p.skew != p.judge.setting }

// askClock is how a node reads another's clock. One that has won an election reaches all, as it has
// just heard from a majority. So the judge can require that no wrong clock ever has any effect.
func (p *peer) askClock(_ context.Context, address string) (cluster.ClockReport, error) {
	s := p.site
	for _, other := range s.peers {
		if other.name == address && (p.elected() || other.runs() && !s.severed[[2]*peer{p, other}] && !s.severed[[2]*peer{other, p}]) {
			return cluster.ClockReport{Time: time.Now().Add(other.skew).Round(0), FarOff: other.hasWrongClock()}, nil
		}
	}
	return cluster.ClockReport{}, errors.New("it does not answer")
}

// spoilClock gives a node a wrong clock until the next calm, if the others are still a majority.
func (s *site) spoilClock(p *peer) {
	// Nodes learn of a new voter's clock at their next comparison.
	steady := len(s.members.Voters()) == len(s.peers) && time.Since(s.membersSince) > time.Second &&
		(s.spare == len(s.peers)/2 || slices.ContainsFunc(s.peers, (*peer).hasWrongClock))
	if !steady || len(s.those(func(o *peer) bool { return o == p || o.hasWrongClock() })) > len(s.peers)/2 {
		return
	}
	// The voters must stay as they are.
	s.spare = 0
	p.skew = s.judge.setting + pick(s.rng, time.Minute, 30*24*time.Hour, year)*pick[time.Duration](s.rng, 1, -1)
	s.report.event("nodes with a wrong clock")
	s.report.trace("it is %s, by %v", p.name, p.skew-s.judge.setting)
}

// mendClocks requires a node with a right clock to lead. Then all are put right, and now and then all jump together.
func (s *site) mendClocks() bool {
	for wait := time.Second; s.some((*peer).leads).hasWrongClock(); wait *= 2 {
		if wait > time.Hour {
			breach(7, "a node with a wrong clock goes on leading: %v", s.peers)
		}
		s.report.event("leaders with a wrong clock")
		time.Sleep(wait)
		if s.settle(); !s.mend() {
			return false
		}
	}
	changed := len(s.those((*peer).hasWrongClock)) > 0
	if !changed && s.chance(20) {
		s.judge.settled = time.Now().Add(time.Second + time.Millisecond)
		changed = s.jump("on all nodes", time.Minute, year) != 0
	}
	if !changed {
		return true
	}
	for _, p := range s.peers {
		p.skew = s.judge.setting
	}
	for range 11 {
		s.tick()
		s.drain()
	}
	return s.mend()
}
