package bench

import (
	"fmt"
	"strings"

	"github.com/spoormq/spoor/bench/payload"
)

// Verdict counts what a broker got wrong, in deliveries. The zero Verdict is a pass:
// each confirmed message reached each of its queues intact, once, and in its
// publisher's order. A message that the broker refused may arrive or not.
type Verdict struct {
	Lost      int `json:"lost"`      // confirmed, and never arrived intact
	Doubled   int `json:"doubled"`   // arrived again, or stayed in its queue after all had arrived
	Altered   int `json:"altered"`   // arrived with other bytes than were sent
	Reordered int `json:"reordered"` // arrived after a later one from the same publisher
	Stray     int `json:"stray"`     // arrived in a queue that it was not sent to
}

// Err describes the faults, or is nil for a pass.
func (v Verdict) Err() error { return FaultError(v, nil) }

// A Fault is a count of one kind of fault.
type Fault struct {
	Count int
	Name  string
}

// FaultError describes the faults of v and those of further kinds, or is nil if there are none.
func FaultError(v Verdict, more []Fault) error {
	counts := []Fault{{v.Lost, "lost"}, {v.Doubled, "doubled"}, {v.Altered, "altered"}, {v.Reordered, "reordered"}, {v.Stray, "stray"}}
	var faults []string
	for _, f := range append(counts, more...) {
		if f.Count > 0 {
			faults = append(faults, fmt.Sprint(f.Count, " ", f.Name))
		}
	}
	if faults == nil {
		return nil
	}
	return fmt.Errorf("the broker failed the check of its messages: %s", strings.Join(faults, ", "))
}

// publishLog is what a publisher saw. It numbers its messages from 0, and each of
// them was either confirmed or refused.
type publishLog struct {
	sent    int
	refused map[int]bool
}

func (p publishLog) confirmed() int { return p.sent - len(p.refused) }

// queueLog is what a queue's consumer saw.
type queueLog struct {
	arrivals map[int][]span // by publisher, in order of arrival
	altered  int
	left     int // messages in the queue when it was deleted
}

// span is the sequence numbers from first to last, a stride apart. A faultless run
// of any length thus needs one span for each publisher and queue.
type span struct{ first, last int }

// add records an intact delivery, and reports whether its sequence number is above the previous one from
// its publisher.
func (q *queueLog) add(st payload.Stamp, stride int) (ahead bool) {
	spans := q.arrivals[st.Publisher]
	ahead = true
	if len(spans) > 0 {
		last := &spans[len(spans)-1].last
		if st.Sequence == *last+stride {
			*last = st.Sequence
			return true
		}
		ahead = st.Sequence > *last
	}
	if q.arrivals == nil {
		q.arrivals = map[int][]span{}
	}
	q.arrivals[st.Publisher] = append(spans, span{st.Sequence, st.Sequence})
	return ahead
}

func verdictOf(w *Workload, publishers []publishLog, queues []queueLog) (v Verdict) {
	for _, p := range publishers {
		v.Lost += p.confirmed() * w.copies() // until seen below
	}
	stride, left := w.stride(), 0
	for queue, q := range queues {
		v.Altered += q.altered
		if queue >= w.consumedQueues() {
			sent := 0
			for id, p := range publishers {
				sent += w.share(id, p.sent, queue)
			}
			v.Lost -= min(q.left, sent)
			v.Doubled += max(q.left-sent, 0)
			continue
		}
		left += q.left
		for publisher, spans := range q.arrivals {
			var p publishLog
			if publisher < len(publishers) {
				p = publishers[publisher]
			}
			seen, highest := make([]uint64, p.sent/stride/64+1), -1
			for _, s := range spans {
				for sequence := s.first; sequence <= s.last; sequence += stride {
					word, bit := sequence/stride/64, uint64(1)<<(sequence/stride%64)
					switch {
					case sequence >= p.sent || !w.routes(publisher, sequence, queue):
						v.Stray++
					case seen[word]&bit != 0:
						v.Doubled++
					default:
						seen[word] |= bit
						if !p.refused[sequence] {
							v.Lost--
						}
						if sequence < highest && w.variant.Schedule.Hold == "" {
							v.Reordered++
						}
						highest = max(highest, sequence)
					}
				}
			}
		}
	}
	// Messages left in a queue may be the same ones that are already counted as lost.
	v.Doubled += max(left-v.Lost, 0)
	return v
}
