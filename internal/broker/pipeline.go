package broker

import "github.com/spoormq/spoor/internal/record"

const (
	// A publisher that has put deepBlock messages into one block is taken not to wait for fewer than half as many.
	deepBlock = 8
	// A commit that was delayed in vain adds wrongGuess to the doubt, and each block takes 1 off. At maxDoubt the guessing ends,
	// until the next deep block.
	wrongGuess = 64
	maxDoubt   = 8 * wrongGuess
)

// A Pipeline infers whether a connection's publisher is waiting for its confirms, which the protocol does not say. It decides only
// when the engine requests a commit.
type Pipeline struct {
	// last is the record of its latest publish, and depth counts its publishes in that block.
	last  record.Number
	depth int
	// deep says that it has had a deep block, and delayed that the commit of its latest publish was delayed.
	deep, delayed bool
	doubt         int
	// lastCommit is where its latest transaction ended.
	lastCommit record.Number
}

// A Wait says how a client waits for its latest publishes or transaction.
type Wait struct {
	// Pipelined means that their commit may be delayed, since more are likely to come.
	Pipelined bool
	// Single means that the client has just one publish or transaction in the open block. Previous is where the one before ended.
	Single   bool
	Previous record.Number
}

// Published notes publishes up to the record last. sealed is the last record that is not in the open block, and early says that this
// block would have to wait.
func (p *Pipeline) Published(publishes int, last, sealed record.Number, early bool) Wait {
	previous := p.last
	if p.last <= sealed {
		if p.doubt, p.depth = max(p.doubt-1, 0), 0; p.delayed {
			p.doubt += wrongGuess
		}
	}
	p.last, p.depth = last, p.depth+publishes
	p.deep = (p.deep || p.depth >= deepBlock) && p.doubt < maxDoubt
	p.delayed = early && p.deep && p.depth < deepBlock/2
	return Wait{Pipelined: p.delayed, Single: p.depth == 1, Previous: previous}
}

// Committed is Published for a transaction.
func (p *Pipeline) Committed(last, sealed record.Number) Wait {
	previous := p.lastCommit
	p.lastCommit = last
	return Wait{Single: previous <= sealed, Previous: previous}
}
