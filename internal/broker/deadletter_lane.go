package broker

import (
	"container/heap"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/record"
)

const (
	// maxLanes is how many lanes one queue may have. Beyond it, all its later dead letters wait.
	maxLanes = 64
	// maxKeyLanes is how many lanes a queue may have before unroutable letters share one, whatever their routing keys.
	maxKeyLanes = 16
	// recheckAfter is how often lanes look for a change of the topology, in milliseconds.
	recheckAfter = 1000
)

// laneSet sorts a queue's dead letters that cannot leave yet into lanes, one for each route. A lane is served in order,
// and does not delay other lanes.
//
// The entries stay in the index, and a lane is only a cursor over them, so memory does not grow with their number. Each
// lane reads each entry once.
//
// Invariant: each pending dead letter up to sorted lies after the cursor of the lane for its route.
type laneSet struct {
	all    []*lane
	sorted entry
	// sortedAt is when the sorting began, and sortedUnder the broker's topology version at that time. checkedUnder is
	// the version at which each lane's first letter was last routed.
	sortedAt                  record.Time
	sortedUnder, checkedUnder uint64
	recheckAt                 record.Time
}

// A laneKey is the same for the letters that wait for the same thing.
type laneKey struct {
	mustArrive, cycling bool
	// route is a hash of their queues.
	route uint64
	// stranded means that the letters can leave only after a change of the topology. routingKey may then separate them,
	// since a new binding is often for one key.
	stranded, hasRoutingKey bool
	routingKey              string
}

// A lane waits for room in a target, for a time, or else for a change of the topology.
type lane struct {
	source *queue
	key    laneKey
	// cursor lies before all of its letters.
	cursor entry
	// awake means that the lane is to try its next letter. checking means that this letter's route may have changed.
	awake, checking bool
	// resume fires when payloads have been read. read counts the entries that the lane has used since it last requested
	// payloads.
	resume timer
	read   int

	// target is the full queue that the lane waits for, and slot the lane's index in that queue's heap. next is the
	// position of its first letter and size that letter's length, or else an earlier position and 0.
	target *queue
	slot   int
	next   letterOrder
	size   uint32
	noDrop bool

	until record.Time
}

// A letterOrder orders the pending dead letters of all queues by when they left their queues.
type letterOrder struct {
	removed  record.Number
	position record.Position
}

func orderOf(e *entry) letterOrder { return letterOrder{e.DeadLetteredBy, e.Position} }

func (p letterOrder) before(o letterOrder) bool {
	return p.removed < o.removed || p.removed == o.removed && p.position < o.position
}

func (n *lane) Before(other *lane) bool { return n.next.before(other.next) }
func (n *lane) HeapIndex() *int         { return &n.slot }

func (k *laneSet) lane(key laneKey) *lane {
	for _, n := range k.all {
		if n.key == key {
			return n
		}
	}
	return nil
}

func (k *laneSet) keyFor(l *letter) laneKey {
	if !l.mustArrive && !l.cycling {
		return laneKey{}
	}
	_, tooLarge := l.refusedBy()
	key := laneKey{mustArrive: l.mustArrive, cycling: l.cycling, route: l.hashRoute(), stranded: tooLarge || l.path.unroutable()}
	if key.stranded {
		own := key
		own.hasRoutingKey, own.routingKey = true, strings.Clone(l.message.RoutingKey)
		if k.lane(own) != nil || k.lane(key) == nil && len(k.all) < maxKeyLanes {
			return own
		}
	}
	return key
}

// openLane begins a lane with the first entry that has not been sorted.
func (b *Broker) openLane(q *queue, key laneKey) *lane {
	k := &q.lanes
	if len(k.all) == 0 {
		k.sortedAt, k.sortedUnder, k.checkedUnder = b.now, b.topology, b.topology
	}
	n := &lane{source: q, key: key, cursor: k.sorted}
	n.resume.fire = func() { b.markDirty(q) }
	k.all = append(k.all, n)
	return n
}

// block makes a lane wait for whatever keeps its first letter from being sent.
func (b *Broker) block(n *lane, l *letter) {
	target, _ := l.refusedBy()
	if target == nil {
		target = l.queueWithOlder(n)
	}
	if n.key.stranded {
		target = nil
	}
	n.awake, n.noDrop = false, l.path.noDrop
	b.waitFor(n, target, l.entry, l.entry.Size)
}

// waitFor moves a lane into the heap of a target queue, which may be nil.
func (b *Broker) waitFor(n *lane, target *queue, next *entry, size uint32) {
	if old := n.target; old != nil {
		heap.Remove(&old.awaited, n.slot)
		b.markDirty(old)
	}
	if n.target = target; target != nil {
		n.next, n.size = orderOf(next), size
		heap.Push(&target.awaited, n)
	}
}

// hasTurn reports whether a lane is the first that waits for its target, and the target has room.
func (b *Broker) hasTurn(n *lane) bool {
	t := n.target
	t.refreshPolicies()
	return t.awaited[0] == n && (t.deleted || t.overflow == dropHead && !n.noDrop || b.hasRoom(t, 1, uint64(n.size)))
}

// offerRoom wakes the lane whose turn it is to send to q.
func (b *Broker) offerRoom(q *queue) {
	if len(q.awaited) == 0 {
		return
	}
	if n := q.awaited[0]; !n.awake && b.hasTurn(n) {
		n.awake = true
		b.markDirty(n.source)
	}
}

// advanceLanes sends the letters that can leave q's lanes, and reports whether newer letters may be sorted now. They may
// not while a lane's route is being checked, since they could overtake that lane.
func (b *Broker) advanceLanes(q *queue) (checked bool) {
	k := &q.lanes
	if len(k.all) == 0 {
		return true
	}
	_, hasNew := first(q.indexed.PendingDeadLetters(&k.sorted))
	if k.checkedUnder != b.topology && (hasNew || q.deleted || k.recheckAt <= b.now) {
		k.checkedUnder = b.topology
		for _, n := range k.all {
			n.awake, n.checking = true, true
		}
	}
	for _, n := range slices.Clone(k.all) {
		if n.until != 0 && n.until <= b.now {
			n.awake, n.until = true, 0
		}
		if !b.advance(n) {
			b.dropLanes(q)
			return true
		}
	}
	if slices.ContainsFunc(k.all, func(n *lane) bool { return n.checking }) {
		// Request their payloads together with the lanes', so that constant topology changes cannot starve them.
		if hasNew {
			b.requestPayloads(&q.due, q.indexed.PendingDeadLetters(&k.sorted))
		}
		return false
	}
	// A topology change may affect letters that are not the first of their lane, so sort them all again. Each letter
	// adds a millisecond to the interval, which bounds the cost. A cycle first finishes its wait, which would otherwise
	// restart.
	if k.sortedUnder != b.topology && k.sortedAt.AddMillis(recheckAfter+int64(q.indexed.Counts().PendingDeadLetters)) <= b.now &&
		!slices.ContainsFunc(k.all, func(n *lane) bool { return n.until != 0 }) {
		b.dropLanes(q)
	}
	return true
}

// advance sends a lane's letters until it has to wait. It reports false if it meets one whose route has changed.
func (b *Broker) advance(n *lane) bool {
	q, k := n.source, &n.source.lanes
	for n.awake {
		e, found := first(q.indexed.PendingDeadLetters(&n.cursor))
		if !found || orderOf(&k.sorted).before(orderOf(&e)) {
			b.closeLane(n)
			k.all = slices.DeleteFunc(k.all, func(o *lane) bool { return o == n })
			break
		}
		if n.target != nil && !n.checking {
			if n.next != orderOf(&e) {
				b.waitFor(n, n.target, &e, 0)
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
			if owner == nil || !orderOf(&owner.cursor).before(orderOf(&e)) {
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
	for e := range n.source.indexed.PendingDeadLetters(&n.cursor) {
		if left--; !yield(e) || left == 0 {
			return
		}
	}
}

func (b *Broker) closeLane(n *lane) {
	b.waitFor(n, nil, nil, 0)
	b.stopTimer(&n.resume)
}

// dropLanes makes all of q's pending dead letters be sorted again.
func (b *Broker) dropLanes(q *queue) {
	for _, n := range q.lanes.all {
		b.closeLane(n)
	}
	q.lanes = laneSet{}
}

// scheduleLanes sets q's timer for the changes that its lanes are not notified of.
func (b *Broker) scheduleLanes(q *queue) {
	k := &q.lanes
	if len(k.all) == 0 {
		return
	}
	if k.recheckAt <= b.now {
		k.recheckAt = b.now.AddMillis(recheckAfter)
	}
	b.setTimer(&q.due, k.recheckAt)
	for _, n := range k.all {
		if n.until != 0 {
			b.setTimer(&q.due, n.until)
		}
	}
}
