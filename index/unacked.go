package index

import (
	"fmt"
	"iter"
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

// Unacked returns what an open channel holds, in the order of the delivery
// tags, from a tag on. The sequence is valid until the next record is applied.
func (s *State) Unacked(channel record.Number, from record.Tag) iter.Seq[Entry] {
	return s.unacked[channel].entries(key{a: uint64(from)})
}

// UnackedCount returns how many entries an open channel holds. It reads no page.
func (s *State) UnackedCount(channel record.Number) uint64 { return s.unacked[channel].count }

// Delivery returns the entry that an open channel holds under a tag.
func (s *State) Delivery(channel record.Number, tag record.Tag) (Entry, bool) {
	held := s.unacked[channel]
	if r, ok := held.get(key{a: uint64(tag)}); ok {
		return held.entry(r), true
	}
	return Entry{}, false
}

// UnackedFrom returns a queue's Unacked entries, by channel and then by tag.
// It reads what each channel holds, unless all of that is known to be of another queue.
func (s *State) UnackedFrom(q *Queue) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		left := q.unacked
		if left == 0 {
			return
		}
		var channels []record.Number
		for n, held := range s.unacked {
			if held.count > 0 && (held.onlyFrom == q.Number || held.onlyFrom == 0) {
				channels = append(channels, n)
			}
		}
		slices.Sort(channels)
		for _, n := range channels {
			held := s.unacked[n]
			for c := held.seek(key{}); c.valid(); c.next() {
				if record.Number(c.row()[colQueue]) != q.Number {
					continue
				}
				if left--; !yield(held.entry(c.row())) || left == 0 {
					return
				}
			}
		}
	}
}

// deliveries are an open channel's Unacked entries, by tag.
type deliveries struct {
	*set
	// onlyFrom is the queue that all of them are from, or 0 if there may be several.
	onlyFrom record.Number
}

// countUnacked works out from a checkpoint's rows what it does not store. It keeps no page.
func (s *State) countUnacked() {
	for n, held := range s.unacked {
		if held.count == 0 {
			continue
		}
		var q *Queue
		held.scanPages(func(value []byte) error {
			return eachRow(value, func(r *row, _ []byte) {
				if from := record.Number(r[colQueue]); q == nil || q.Number != from {
					held.noteQueue(from, q == nil)
					if q = s.queues[from]; q == nil {
						panic(damaged(fmt.Errorf("channel %d holds message %d from queue %d, which is missing", n, r[colMessage], from)))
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
	held := s.unacked[it.Channel]
	if held == nil {
		return false
	}
	held.noteQueue(q.Number, held.count == 0)
	e.Queue, e.Consumer, e.Since = q.Number, it.Consumer, s.time
	if q.unacked++; e.holdsKey() {
		q.unackedKeys++
		if s.Format() >= record.Format2 {
			q.setKeyApart(e)
		}
	}
	r := e.row(key{a: uint64(it.Tag)})
	return held.insert(&r)
}

func (s *State) takeUnacked(q *Queue, it *record.Item) (Entry, bool) {
	held := s.unacked[it.Channel]
	if held == nil {
		return Entry{}, false
	}
	r, ok := held.remove(key{a: uint64(it.Tag)})
	e := held.entry(&r)
	ok = ok && e.Queue == q.Number
	e.Queue, e.Channel, e.Consumer, e.Tag, e.Since = 0, 0, 0, 0, 0
	if q.unacked--; e.holdsKey() {
		q.unackedKeys--
		q.takeKeyBack(&e)
	}
	return e, ok
}
