package index

import (
	"fmt"
	"iter"
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

// Unacked returns an open channel's Unacked entries in the order of their delivery tags, starting at a tag. The sequence is
// valid until the next record is applied.
func (s *State) Unacked(channel record.Number, from record.Tag) iter.Seq[Entry] {
	return s.unacked[channel].entries(key{a: uint64(from)})
}

// UnackedCount returns the number of an open channel's Unacked entries. It reads no page.
func (s *State) UnackedCount(channel record.Number) uint64 { return s.unacked[channel].count }

// Delivery returns an open channel's Unacked entry with the given tag.
func (s *State) Delivery(channel record.Number, tag record.Tag) (Entry, bool) {
	return s.unacked[channel].lookUp(key{a: uint64(tag)})
}

// UnackedFrom returns a queue's Unacked entries, by channel and then by tag. It reads every channel's entries, except where
// they are all known to come from another queue.
func (s *State) UnackedFrom(q *Queue) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		left := q.unacked
		if left == 0 {
			return
		}
		var channels []record.Number
		for n, unacked := range s.unacked {
			if unacked.count > 0 && (unacked.onlyFrom == q.Number || unacked.onlyFrom == 0) {
				channels = append(channels, n)
			}
		}
		slices.Sort(channels)
		for _, n := range channels {
			unacked := s.unacked[n]
			for c := unacked.seek(key{}); c.valid(); c.next() {
				if record.Number(c.row()[colQueue]) != q.Number {
					continue
				}
				if left--; !yield(unacked.entry(c.row())) || left == 0 {
					return
				}
			}
		}
	}
}

// deliveries are an open channel's Unacked entries, by tag.
type deliveries struct {
	*set
	// onlyFrom is the queue that all the entries come from, or 0 if there may be several.
	onlyFrom record.Number
}

// countUnacked recomputes from a checkpoint's rows the counters that it does not store. It caches no page.
func (s *State) countUnacked() {
	for n, unacked := range s.unacked {
		if unacked.count == 0 {
			continue
		}
		var q *Queue
		unacked.scanPages(func(value []byte) error {
			return eachRow(value, func(r *row, _ []byte) {
				if from := record.Number(r[colQueue]); q == nil || q.Number != from {
					unacked.noteQueue(from, q == nil)
					if q = s.queues[from]; q == nil {
						failRead(fmt.Errorf("channel %d has the unacked message %d from queue %d, which is missing", n, r[colMessage], from))
					}
				}
				if q.unacked++; r[colKeyA]|r[colKeyB] != 0 && r[colBits]&bitStream == 0 {
					q.unackedKeys++
				}
			})
		})
	}
}

func (d *deliveries) noteQueue(n record.Number, first bool) {
	if first {
		d.onlyFrom = n
	} else if d.onlyFrom != n {
		d.onlyFrom = 0
	}
}

func (s *State) makeUnacked(q *Queue, e *Entry, it *record.Item) bool {
	unacked := s.unacked[it.Channel]
	if unacked == nil {
		return false
	}
	unacked.noteQueue(q.Number, unacked.count == 0)
	e.Queue, e.Consumer, e.Since = q.Number, it.Consumer, s.time
	if q.unacked++; e.hasDedupKey() {
		q.unackedKeys++
		if s.Format() >= record.Format2 {
			q.moveKeyToUnacked(e)
		}
	}
	r := e.row(key{a: uint64(it.Tag)})
	return unacked.insert(&r)
}

func (s *State) takeUnacked(q *Queue, it *record.Item) (Entry, bool) {
	unacked := s.unacked[it.Channel]
	if unacked == nil {
		return Entry{}, false
	}
	r, ok := unacked.remove(key{a: uint64(it.Tag)})
	e := unacked.entry(&r)
	ok = ok && e.Queue == q.Number
	e.Queue, e.Channel, e.Consumer, e.Tag, e.Since = 0, 0, 0, 0, 0
	if q.unacked--; e.hasDedupKey() {
		q.unackedKeys--
		q.moveKeyFromUnacked(&e)
	}
	return e, ok
}
