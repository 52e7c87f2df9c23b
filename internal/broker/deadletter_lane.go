package broker

import (
	"container/heap"
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

const (
	// maxLanes is how many lanes one queue may have. Beyond it, all its later dead letters wait.
	maxLanes = 64
	// maxKeyLanes is how many a queue may have before unroutable letters share one, whatever their keys.
	maxKeyLanes = 16
	// recheckAfter is how often lanes look for a change of the topology, in milliseconds.
	recheckAfter = 1000
)

// keptLetters sorts the dying entries of a queue that cannot leave yet into
// lanes, one for each route. A lane is served in order, and holds up no other.
//
// The entries stay in the index, and a lane is only a cursor over them, so
// memory does not follow their number. Each lane reads each entry once.
//
// Invariant: each dying entry up to sorted lies after the cursor of the lane that its route gave it.
type keptLetters struct {
	lanes  []*lane
	sorted entry
	// sortedAt is when the sorting began. sortedUnder is the broker's topology
	// version of then, and checkedUnder that of the latest look at each lane's first letter.
	sortedAt                  record.Time
	sortedUnder, checkedUnder uint64
	recheckAt                 record.Time
}

// A laneKey is the same for the letters that wait for the same thing.
type laneKey struct {
	mustArrive, cycling bool
	// route is a hash of their queues.
	route uint64
	// stranded means that only a change of the topology can help them. Then routingKey
	// may tell them apart, since a new binding is often for one key.
	stranded, hasRoutingKey bool
	routingKey              string
}

// A lane waits for room in a target, for a time, or else for a change of the topology.
type lane struct {
	source *queue
	key    laneKey
	// cursor lies before all of its letters.
	cursor entry
	// awake means that it is to try its next letter, and checking that the route of that may have changed.
	awake, checking bool
	// resume rings when payloads have come, and read counts the entries that it has used since it last asked.
	resume alarm
	read   int

	// target has it in its heap, at slot. next is the position of its first letter,
	// and size the body's length, or else a position before it and 0.
	target *queue
	slot   int
	next   position
	size   uint32
	noDrop bool

	until record.Time
}

// A position orders the dying entries of all queues by when they died.
type position struct {
	doomed record.Number
	place  record.Place
}

func positionOf(e *entry) position { return position{e.Doomed, e.Place} }

func (p position) before(o position) bool {
	return p.doomed < o.doomed || p.doomed == o.doomed && p.place < o.place
}

// laneHeap has the lanes that wait for room in one queue, the oldest letter first.
type laneHeap []*lane

func (h laneHeap) Len() int           { return len(h) }
func (h laneHeap) Less(i, j int) bool { return h[i].next.before(h[j].next) }

func (h laneHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i, j
}

func (h *laneHeap) Push(n any) {
	n.(*lane).slot = len(*h)
	*h = append(*h, n.(*lane))
}

func (h *laneHeap) Pop() any {
	last := len(*h) - 1
	n := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return n
}

func (k *keptLetters) lane(key laneKey) *lane {
	for _, n := range k.lanes {
		if n.key == key {
			return n
		}
	}
	return nil
}

func (k *keptLetters) keyFor(l *letter) laneKey {
	if !l.mustArrive && !l.cycling {
		return laneKey{}
	}
	_, tooLarge := l.refusedBy()
	key := laneKey{mustArrive: l.mustArrive, cycling: l.cycling, route: l.hashRoute(), stranded: tooLarge || l.path.leadsNowhere()}
	if key.stranded {
		own := key
		own.hasRoutingKey, own.routingKey = true, l.message.RoutingKey
		if k.lane(own) != nil || k.lane(key) == nil && len(k.lanes) < maxKeyLanes {
			return own
		}
	}
	return key
}

// openLane begins a lane with the first entry that has not been sorted.
func (b *Broker) openLane(q *queue, key laneKey) *lane {
	k := &q.kept
	if len(k.lanes) == 0 {
		k.sortedAt, k.sortedUnder, k.checkedUnder = b.now, b.topology, b.topology
	}
	n := &lane{source: q, key: key, cursor: k.sorted}
	n.resume.ring = func() { b.touch(q) }
	k.lanes = append(k.lanes, n)
	return n
}

// block makes a lane wait for what its first letter, which cannot be sent, needs.
func (b *Broker) block(n *lane, l *letter) {
	target, _ := l.refusedBy()
	if target == nil {
		target = l.queueWithOlder(n)
	}
	if n.key.stranded {
		target = nil
	}
	n.awake, n.noDrop = false, l.path.noDrop
	b.lineUp(n, target, l.entry, l.entry.Size)
}

// lineUp gives a lane its place among those that wait for a target, which may be nil.
func (b *Broker) lineUp(n *lane, target *queue, next *entry, size uint32) {
	if old := n.target; old != nil {
		heap.Remove(&old.awaited, n.slot)
		b.touch(old)
	}
	if n.target = target; target != nil {
		n.next, n.size = positionOf(next), size
		heap.Push(&target.awaited, n)
	}
}

// hasTurn reports whether a lane is the first that waits for its target, and that has room.
func (b *Broker) hasTurn(n *lane) bool {
	t := n.target
	t.followPlan()
	return t.awaited[0] == n && (t.deleted || t.overflow == dropHead && !n.noDrop || b.hasRoom(t, 1, uint64(n.size)))
}

// offerRoom wakes the lane whose turn it is to send to q.
func (b *Broker) offerRoom(q *queue) {
	if len(q.awaited) == 0 {
		return
	}
	if n := q.awaited[0]; !n.awake && b.hasTurn(n) {
		n.awake = true
		b.touch(n.source)
	}
}

// advanceLanes sends what q's lanes can, and reports whether newer letters may be sorted now.
// They may not while a lane has yet to learn its route: they could overtake it.
func (b *Broker) advanceLanes(q *queue) (checked bool) {
	k := &q.kept
	if len(k.lanes) == 0 {
		return true
	}
	_, hasNew := first(q.view.Dying(&k.sorted))
	if k.checkedUnder != b.topology && (hasNew || q.deleted || k.recheckAt <= b.now) {
		k.checkedUnder = b.topology
		for _, n := range k.lanes {
			n.awake, n.checking = true, true
		}
	}
	for _, n := range slices.Clone(k.lanes) {
		if n.until != 0 && n.until <= b.now {
			n.awake, n.until = true, 0
		}
		if !b.advance(n) {
			b.dropLanes(q)
			return true
		}
	}
	if slices.ContainsFunc(k.lanes, func(n *lane) bool { return n.checking }) {
		// With their payloads in the same step as the lanes', not even constant changes starve them.
		if hasNew {
			b.want(&q.due, q.view.Dying(&k.sorted))
		}
		return false
	}
	// A change may be for letters that are not the first of their lane. Each adds a millisecond, to bound
	// the cost of looking. A cycle is let finish its wait, which would begin again.
	if k.sortedUnder != b.topology && k.sortedAt.AddMillis(recheckAfter+int64(q.view.Counts().Dying)) <= b.now &&
		!slices.ContainsFunc(k.lanes, func(n *lane) bool { return n.until != 0 }) {
		b.dropLanes(q)
	}
	return true
}

// advance sends a lane's letters until it has to wait. It reports false if it meets one whose route has changed.
func (b *Broker) advance(n *lane) bool {
	q, k := n.source, &n.source.kept
	for n.awake {
		e, found := first(q.view.Dying(&n.cursor))
		if !found || positionOf(&k.sorted).before(positionOf(&e)) {
			b.closeLane(n)
			k.lanes = slices.DeleteFunc(k.lanes, func(o *lane) bool { return o == n })
			break
		}
		if n.target != nil && !n.checking {
			if n.next != positionOf(&e) {
				b.lineUp(n, n.target, &e, 0)
			}
			if n.awake = b.hasTurn(n); !n.awake {
				break
			}
		}
		l := b.planLetter(q, &e, &n.resume, n.readAhead)
		if l == nil {
			break
		}
		n.read++
		if owner := k.lane(k.keyFor(l)); owner != n {
			if owner == nil || !positionOf(&owner.cursor).before(positionOf(&e)) {
				return false
			}
			n.cursor = e
			continue
		}
		switch n.checking = false; {
		case n.until != 0:
			n.awake = false
		case b.trySend(q, l, n):
			if n.cursor = e; l.cycling {
				q.traffic.Slowed++
			}
		default:
			b.block(n, l)
		}
	}
	return true
}

// readAhead yields the entries whose payloads are worth reading: about twice as
// many as the lane used last time, since its target may have room for only one.
func (n *lane) readAhead(yield func(entry) bool) {
	left := 2*n.read + 1
	n.read = 0
	for e := range n.source.view.Dying(&n.cursor) {
		if left--; !yield(e) || left == 0 {
			return
		}
	}
}

func (b *Broker) closeLane(n *lane) {
	b.lineUp(n, nil, nil, 0)
	b.clearAlarm(&n.resume)
}

// dropLanes has all of q's dying entries sorted anew.
func (b *Broker) dropLanes(q *queue) {
	for _, n := range q.kept.lanes {
		b.closeLane(n)
	}
	q.kept = keptLetters{}
}

// scheduleLanes sets q's alarm for what its lanes are not told of.
func (b *Broker) scheduleLanes(q *queue) {
	k := &q.kept
	if len(k.lanes) == 0 {
		return
	}
	if k.recheckAt <= b.now {
		k.recheckAt = b.now.AddMillis(recheckAfter)
	}
	b.setAlarm(&q.due, k.recheckAt)
	for _, n := range k.lanes {
		if n.until != 0 {
			b.setAlarm(&q.due, n.until)
		}
	}
}
