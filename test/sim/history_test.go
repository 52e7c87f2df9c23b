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
	// terms has each record's.
	terms        []uint64
	members      *record.Members
	membersSince time.Time
	// lookedAt is when the site last looked at its nodes.
	lookedAt time.Time
	// leaders has each term's id, and digests the leaders' after each step, committed or not.
	leaders map[uint64]uint64
	digests map[decision]string
}

type committedBlock struct {
	stamp wal.Stamp
	end   wal.Position
}

type decision struct {
	term   uint64
	record record.Number
}

func newHistory() history {
	return history{members: &record.Members{}, leaders: map[uint64]uint64{}, digests: map[decision]string{}}
}

// sawLog holds a node's committed log against the others'. A block's chain hash stands for all before it.
func (h *history) sawLog(p *peer) {
	log := p.log.Reader()
	if log.End() == p.shown {
		return
	}
	p.shown = log.End()
	known := uint64(len(h.blocks))
	for i := max(1, min(known, p.shown.Block)); i <= p.shown.Block; i++ {
		b := committedBlock{wal.Stamp{Term: must(p.log.Term(i)), Index: i}, must(log.PositionOf(i))}
		if i > known {
			h.blocks = append(h.blocks, b)
			h.terms = append(h.terms, slices.Repeat([]uint64{b.stamp.Term}, int(b.end.Record)-len(h.terms))...)
			p.report.totals["blocks"]++
		} else if was := h.blocks[i-1]; was != b {
			breach(2, "two different blocks are committed at %d: of term %d, and on %s of term %d", i, was.stamp.Term, p.name, b.stamp.Term)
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
		breach(2, "term %d has the leaders %d and %d", term, other, id)
	}
	h.leaders[term] = id
}

// sawState notes a leader's digest, and requires of a follower that of the leader who wrote its last record.
func (h *history) sawState(p *peer, state *index.State) {
	n := state.Record()
	if n == p.folded {
		return
	}
	// A step may be long ago if it is a leader's start, which is seen once committed, or was taken while the site slept.
	if p.leads() && p.folded != 0 && time.Since(h.lookedAt) <= replica.TickEvery {
		p.judge.sawStep(p.term, state)
	}
	if p.folded = n; p.leads() {
		h.digests[decision{p.term, n}] = state.Digest()
	} else if want := h.digestAt(n); want != "" {
		if p.report.totals["followers' digests compared"]++; state.Digest() != want {
			breach(2, "the digest at record %d was %s, and is %s on %s", n, want, state.Digest(), p.name)
		}
	}
}

func (h *history) digestAt(n record.Number) string { return h.digests[decision{h.terms[n-1], n}] }

// follow has the judge read on, and returns its last record. It stops where a
// leader's clients have yet to hear, since it judges a delivery by what they saw.
func (s *site) follow() uint64 {
	end := uint64(len(s.records))
	for _, p := range s.peers {
		if len(p.connections) > 0 {
			end = min(end, p.shown.Record)
		}
	}
	for uint64(s.judge.record) < end {
		check(s.judge.read(s.records[s.judge.record]))
	}
	return uint64(s.judge.record)
}
