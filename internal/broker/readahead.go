package broker

import (
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

// PagesLoaded resumes the deliveries that stopped at a page of the index that was
// not in memory. It takes the result of index.State.FinishReadAhead.
func (b *Broker) PagesLoaded(owners []record.Number) {
	for _, n := range owners {
		if q := b.queues[n]; q != nil {
			b.markDirty(q)
		}
	}
}

// errLacksPages means that a publish has changed nothing, and is to be handled again once its pages have been read.
var errLacksPages = &status.Error{}

// LacksPages reports whether Handle stopped at a publish for which pages of the index are to be read ahead first.
func (c *Connection) LacksPages() bool { return c.lacksPages }

// lacksPages requests the index pages that m needs on its path, and reports whether any is missing. A publish waits for
// them only once, and so cannot starve.
func (b *Broker) lacksPages(c *Connection, p *path, m *message.Message) bool {
	waited := c.lacksPages
	if c.lacksPages = false; waited || b.tasks.running != nil {
		return false
	}
	c.lacksPages = b.requestPages(p, m)
	return c.lacksPages
}

func (b *Broker) requestPages(p *path, m *message.Message) (missing bool) {
	// A message without a TTL or a deduplication key goes to the last page of its queues, which is nearly always in
	// memory.
	all := m.TTL != message.NoTTL || b.state.RecentPageMiss()
	for _, q := range p.queues {
		if q.kind != stream && (all || q.deduplicates || q.window != none) && q.indexed.HasUnloadedPages() {
			t := b.deduplicationKeys(q, m)
			b.setLevelAndDeadline(&t, q, m)
			missing = b.state.RequestPagesFor(q.indexed, &t) || missing
		}
	}
	return missing
}

// lookAhead is how many queues the publishes may reach whose pages are requested in advance. It is small enough that the
// pages stay in memory until they are used.
const lookAhead = 128

// requestPagesAhead requests the pages for the publishes that follow one that lacks pages, so that they all wait together.
func (b *Broker) requestPagesAhead(c *Connection, commands []command.Command) {
	for i, reached := 0, 0; i < len(commands) && reached < lookAhead && !b.budgetSpent(); i++ {
		if m := commands[i].Message(); m != nil {
			p, _ := b.findPathWithin(stepEffort, c.vhost.exchanges[m.Exchange], m, passDuplicates)
			b.requestPages(p, m)
			reached += len(p.queues)
		}
	}
}
