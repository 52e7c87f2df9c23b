package broker

import (
	"fmt"

	"github.com/spoormq/spoor/amqp/wire"
)

// failDeliveries gets a queue's next message and gives it back, so many times, and shows none of that.
func (r *rig) failDeliveries(queue string, times int64) {
	seen := r.seen
	for range times {
		r.client("").send(1, request{Method: &wire.BasicGet{Queue: queue}}, request{Method: &wire.BasicNack{Multiple: true, Requeue: true}})
	}
	r.seen = seen
}

func (r *rig) unpark(queue string) {
	u := Unparking{VHost: "/", Queue: queue}
	for !u.Done {
		var err error
		if r.step(func() { err = r.broker.Unpark(&u) }); err != nil {
			r.seen = append(r.seen, err.Error())
			return
		}
	}
	r.seen = append(r.seen, fmt.Sprintf("unparked %d, left %d", u.Returned, u.Left))
}
