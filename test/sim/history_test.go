package sim

import (
	"context"
	"slices"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// history is all that any node of a cluster has ever shown as committed.
type history struct {
	blocks  []committedBlock
	records []wal.Record
	// terms has each record's term.
	terms        []uint64
	members      *record.Members
	membersSince time.Time
	// lookedAt is when the simulation last polled its nodes.
	lookedAt time.Time
	// leaders has each term's leader, and digests the leaders' digests after each step, committed or not.
	leaders map[uint64]uint64
	digests map[decision]string
}

type committedBlock struct {
	stamp wal.BlockID
	end   wal.Position
}

type decision struct {
	term   uint64
	record record.Number
}

func newHistory() history {
	return history{members: &record.Members{}, leaders: map[uint64]uint64{}, digests: map[decision]string{}}
}

// sawLog compares a node's committed log with the others'. A block's chain hash covers all blocks before it.
func (h *history) sawLog(p *peer) {
	log := p.log.Reader()
	if log.End() == p.shown {
		return
	}
	p.shown = log.End()
	known := uint64(len(h.blocks))
	for i := max(1, min(known, p.shown.Block)); i <= p.shown.Block; i++ {
		b := committedBlock{wal.BlockID{Term: must(p.log.Term(i)), Index: i}, must(log.PositionOf(i))}
		if i > known {
			h.blocks = append(h.blocks, b)
			h.terms = append(h.terms, slices.Repeat([]uint64{b.stamp.Term}, int(b.end.Record)-len(h.terms))...)
			p.report.totals["blocks"]++
		} else if was := h.blocks[i-1]; was != b {
			violate(2, "two different blocks are committed at %d: of term %d, and on %s of term %d", i, was.stamp.Term, p.name, b.stamp.Term)
		}
	}
	if len(h.records) < len(h.terms) {
		check(log.Scan(context.Background(), uint64(len(h.records))+1, h.keep))
	}
}

func (h *history) keep(r wal.Record) error {
	r.Body = slices.Clone(r.Body)
	if h.records = append(h.records, r); record.IsMembers(r.Body) {
		h.members, h.membersSince = must(record.Decode(r.Body)).(*record.Members), time.Now()
	}
	return nil
}

func (h *history) sawLeader(id, term uint64) {
	if other := h.leaders[term]; other != 0 && other != id {
		violate(2, "term %d has the leaders %d and %d", term, other, id)
	}
	h.leaders[term] = id
}

// sawState records a leader's digest, and requires a follower's to equal that of the leader that wrote its last record.
func (h *history) sawState(p *peer, state *index.State) {
	n := state.Record()
	if n == p.folded {
		return
	}
	// A step may be long ago if it is a leader's start, which is seen once committed, or if it ran while the simulation
	// slept.
	if p.leads() && p.folded != 0 && time.Since(h.lookedAt) <= replica.TickEvery {
		p.checker.sawStep(p.term, state)
	}
	if p.folded = n; p.leads() {
		h.digests[decision{p.term, n}] = state.Digest()
	} else if want := h.digestAt(n); want != "" {
		if p.report.totals["followers' digests compared"]++; state.Digest() != want {
			violate(2, "the digest at record %d was %s, and is %s on %s", n, want, state.Digest(), p.name)
		}
	}
}

func (h *history) digestAt(n record.Number) string { return h.digests[decision{h.terms[n-1], n}] }

// readLog feeds new records to the checker, and returns its last record. It stops at records that a leader's clients have
// not heard of yet, since it checks a delivery against what they saw.
func (s *clusterSim) readLog() uint64 {
	end := uint64(len(s.records))
	for _, p := range s.peers {
		if len(p.connections) > 0 {
			end = min(end, p.shown.Record)
		}
	}
	for uint64(s.checker.record) < end {
		check(s.checker.read(s.records[s.checker.record]))
	}
	return uint64(s.checker.record)
}
