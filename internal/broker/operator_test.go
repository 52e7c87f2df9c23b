package broker

import (
	"fmt"
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

func (r *rig) pauseOrResume(verb, queue string) {
	r.do(func() {
		var err error
		if verb == "pause" {
			_, err = r.broker.PauseQueue("/", queue, "", record.Actor{})
		} else {
			_, err = r.broker.ResumeQueue("/", queue, record.Actor{})
		}
		r.check(err)
	})
}

// discardFirst discards the messages of a queue that wait to retry, or if there are none, its first Ready one.
func (r *rig) discardFirst(queue string) {
	q := r.broker.vhosts["/"].queues[queue]
	d := Discarding{From: q.number, Pending: slices.Collect(q.indexed.Waiting())}
	if e, ok := first(q.indexed.Ready(0)); ok && len(d.Pending) == 0 {
		d.Pending = append(d.Pending, e)
	}
	r.do(func() { r.check(r.broker.Discard(&d)) })
	r.seen = append(r.seen, fmt.Sprint("discarded ", d.Discarded))
}
