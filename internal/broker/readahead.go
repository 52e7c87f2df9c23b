package broker

import (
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
	// A message without a TTL or a deduplication key goes to the last page of its queues, which is nearly always in
	// memory.
	all := m.TTL != message.NoTTL || b.state.RecentPageMiss()
	for _, q := range p.queues {
		if q.kind != stream && (all || q.deduplicates || q.window != none) && q.indexed.HasUnloadedPages() {
			t := b.deduplicationKeys(q, m)
			b.setLevelAndDeadline(&t, q, m)
			c.lacksPages = b.state.RequestPagesFor(q.indexed, &t) || c.lacksPages
		}
	}
	return c.lacksPages
}
