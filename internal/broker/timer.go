package broker

import (
	"container/heap"

	"github.com/spoormq/spoor/internal/record"
)

// timersPerStep bounds the work of one RunTimers.
const timersPerStep = 64

// A timer calls fire at or after the time at. It may fire early for its purpose, so its owner checks what is due and
// sets it again.
type timer struct {
	at   record.Time // 0 while it is not set
	fire func()
	slot int
}

func (t *timer) Before(other *timer) bool { return t.at < other.at }
func (t *timer) HeapIndex() *int          { return &t.slot }

// setTimer makes a timer fire no later than at, and not before the next step.
func (b *Broker) setTimer(a *timer, at record.Time) {
	switch at = max(at, b.now+1); {
	case a.at == 0:
		a.at = at
		heap.Push(&b.timers, a)
	case at < a.at:
		a.at = at
		heap.Fix(&b.timers, a.slot)
	}
}

func (b *Broker) stopTimer(a *timer) {
	if a.at != 0 {
		heap.Remove(&b.timers, a.slot)
		a.at = 0
	}
}

// NextTimer returns when RunTimers should next be called, or 0 for never. It may be called outside a step.
func (b *Broker) NextTimer() record.Time {
	if len(b.timers) == 0 {
		return 0
	}
	return b.timers[0].at
}

// RunTimers does a bounded part of the work that is due: expiry, retries, delayed messages, unused queues, ack timeouts,
// and tasks that earlier steps left unfinished.
func (b *Broker) RunTimers() {
	if b.starting {
		b.resumeTasks()
		return
	}
	for range timersPerStep {
		if at := b.NextTimer(); at == 0 || at > b.now || b.budgetSpent() {
			return
		}
		a := b.timers[0]
		b.stopTimer(a)
		a.fire()
		b.flush()
		b.log.EndCommand()
	}
}
