package broker

import (
	"container/heap"

	"github.com/spoormq/spoor/internal/record"
)

// alarmsPerStep bounds the work of one Ring.
const alarmsPerStep = 64

// An alarm calls ring at some time at or after at. It may ring with nothing to
// do: its owner looks for itself, and sets it again.
type alarm struct {
	at   record.Time // 0 while it is not set
	ring func()
	slot int
}

// alarms is a heap, the earliest first.
type alarms []*alarm

func (h alarms) Len() int           { return len(h) }
func (h alarms) Less(i, j int) bool { return h[i].at < h[j].at }

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i, j
}

func (h *alarms) Push(a any) {
	a.(*alarm).slot = len(*h)
	*h = append(*h, a.(*alarm))
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return a
}

// setAlarm makes a ring no later than at, and not before the next step.
func (b *Broker) setAlarm(a *alarm, at record.Time) {
	switch at = max(at, b.now+1); {
	case a.at == 0:
		a.at = at
		heap.Push(&b.alarms, a)
	case at < a.at:
		a.at = at
		heap.Fix(&b.alarms, a.slot)
	}
}

func (b *Broker) clearAlarm(a *alarm) {
	if a.at != 0 {
		heap.Remove(&b.alarms, a.slot)
		a.at = 0
	}
}

// NextAlarm returns when Ring should next be called, or 0 for never. It may be
// called outside a step.
func (b *Broker) NextAlarm() record.Time {
	if len(b.alarms) == 0 {
		return 0
	}
	return b.alarms[0].at
}

// Ring does a bounded slice of what has fallen due: expiry, retries, delayed
// messages, unused queues, overdue acks, and the work that earlier steps have left.
func (b *Broker) Ring() {
	if b.starting {
		b.resumeTasks()
		return
	}
	for range alarmsPerStep {
		if at := b.NextAlarm(); at == 0 || at > b.now || b.spent() {
			return
		}
		a := b.alarms[0]
		b.clearAlarm(a)
		a.ring()
		b.flush()
		b.log.EndCommand()
	}
}
