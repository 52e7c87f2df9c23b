package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/spoormq/spoor/bench/payload"
)

// consumer is a connection that receives from its share of the queues. It records deliveries; the verdict comes later.
type consumer struct {
	*Load
	conn   consumerConn
	queues []int
	bodies payload.Stamper
	stride int

	latency     *Histogram
	deliveries  int
	fresh       int           // deliveries that count towards the expected total, and are not counted yet
	first, last time.Duration // when the first and the last delivery came
}

func newConsumer(ctx context.Context, l *Load, id int) (_ *consumer, err error) {
	c := &consumer{Load: l, bodies: payload.Stamper{Pool: l.pool}, stride: l.stride(), latency: NewHistogram()}
	for queue := id; queue < l.consumedQueues(); queue += l.Consumers {
		c.queues = append(c.queues, queue)
	}
	c.conn, err = l.target.protocol().dialConsumer(ctx, c)
	return c, err
}

// record notes a delivery that came at the given time.
func (c *consumer) record(queue int, st payload.Stamp, intact bool, at time.Time) error {
	c.last = at.Sub(c.start)
	if c.deliveries == 0 {
		c.first = c.last
	}
	c.deliveries++
	log, scheduled := &c.queueLogs[queue], c.variant.Schedule.Hold != ""
	if !intact {
		log.altered++
		c.fresh++
		return nil
	}
	if early := st.At - c.last; scheduled && early > earlyTolerance {
		return fmt.Errorf("the broker delivered a message %v before it was due", early)
	}
	c.latency.Record(c.last - st.At)
	// In a load that keeps its order, a message that is not ahead is probably a duplicate.
	if log.add(st, c.stride) || scheduled {
		c.fresh++
	}
	return nil
}

// acked tells the load about the recorded deliveries, once their acks have been sent.
func (c *consumer) acked() {
	c.countDeliveries(c.fresh)
	c.fresh = 0
}
