package broker

import "github.com/spoormq/spoor/internal/record"

const (
	// A publisher that has put deepBlock messages into one block does not wait for fewer than half as many.
	deepBlock = 8
	// That is forgotten after so many blocks in a row with one of its messages, or so many in all without a deep one.
	maxLoneBlocks    = 4
	maxShallowBlocks = 20_000
)

// A Pipeline infers whether a connection's publisher is waiting for its confirms, which the protocol does not say. It decides only
// when the engine requests a commit.
type Pipeline struct {
	// last is the record of its latest publish, and depth counts its publishes in that block.
	last  record.Number
	depth int
	// lone counts the latest blocks of depth 1, and trust is for how many more blocks it is taken not to wait.
	lone, trust int
}

// Published notes publishes up to the record last, and reports whether more are likely to come before they are confirmed. sealed is
// the last record that is not in the open block.
func (p *Pipeline) Published(publishes int, last, sealed record.Number) bool {
	if p.last <= sealed {
		if p.lone++; p.depth > 1 {
			p.lone = 0
		}
		if p.trust, p.depth = max(p.trust-1, 0), 0; p.lone >= maxLoneBlocks {
			p.trust = 0
		}
	}
	if p.last, p.depth = last, p.depth+publishes; p.depth >= deepBlock {
		p.trust = maxShallowBlocks
	}
	return p.trust > 0 && p.depth < deepBlock/2
}
