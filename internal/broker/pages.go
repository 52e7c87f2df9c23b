package broker

import "github.com/spoormq/spoor/internal/record"

// PagesLoaded resumes the deliveries that stopped at a page of the index that was
// not in memory. It takes the result of index.State.FinishReadAhead.
func (b *Broker) PagesLoaded(owners []record.Number) {
	for _, n := range owners {
		if q := b.queues[n]; q != nil {
			b.touch(q)
		}
	}
}
