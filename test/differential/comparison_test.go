//go:build differential

package differential

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/amqp/wire"
)

// brokers are the two that a sequence is played to.
type brokers struct {
	spoor, rabbit amqp.URI
	// These are the host:port of their management APIs.
	spoorHTTP, rabbitHTTP string
}

// clients returns a client for each broker. The two share a unique prefix for their names.
func (b brokers) clients() (spoor, rabbit *client) {
	prefix := rand.Text()[:len(placeholder)]
	spoor, rabbit = newClient(b.spoor, prefix), newClient(b.rabbit, prefix)
	spoor.management, rabbit.management = b.spoorHTTP, b.rabbitHTTP
	return spoor, rabbit
}

// pace says how long a broker may lag. RabbitMQ answers some methods before their effects are
// complete, and nothing tells a client when they are.
type pace struct {
	// pause is the wait after each operation, before its effects are first observed.
	pause time.Duration
	// patience is how long to wait for the brokers to agree.
	patience time.Duration
}

var (
	brisk   = pace{0, 2 * time.Second}
	careful = pace{25 * time.Millisecond, 2 * time.Second}
	hasty   = pace{0, 250 * time.Millisecond}
)

// outcome is how far a sequence got.
type outcome struct {
	played []operation
	// spoor has Spoor's responses to each operation played.
	spoor    []observation
	excluded []string
	// difference is empty if the brokers agreed throughout.
	difference string
}

// compare plays a sequence to both brokers, an operation at a time, until they differ.
func (b brokers) compare(sequence []operation, p pace) (out outcome) {
	spoor, rabbit := b.clients()
	both := func(do func(*client) error) error {
		var errs [2]error
		var wg sync.WaitGroup
		for i, c := range []*client{spoor, rabbit} {
			wg.Go(func() {
				if err := do(c); err != nil {
					errs[i] = fmt.Errorf("\n  %s: %w", []string{"Spoor", "RabbitMQ"}[i], err)
				}
			})
		}
		wg.Wait()
		return errors.Join(errs[:]...)
	}
	defer func() {
		if err := both((*client).cleanUp); err != nil && out.difference == "" {
			out.difference = "\n  while cleaning up:" + err.Error()
		}
	}()

	for _, op := range sequence {
		if op.unackedIndex > 0 && len(spoor.channels[op.channel].unacked) == 0 {
			continue
		}
		name := spoor.excluded(op)
		if name == "" && !settleSameMessages(spoor, rabbit, op) {
			name = "race-delivery-tags"
		}
		if name != "" {
			out.excluded = append(out.excluded, name)
			continue
		}
		ifRefused := spoor.excludedIfRefused(op)
		err := both(func(c *client) error { return c.play(op) })
		out.played, out.spoor = append(out.played, op), append(out.spoor, spoor.seen)
		if err == nil && ifRefused != "" && spoor.seen.refusal() != "" && spoor.seen.refusal() == rabbit.seen.refusal() {
			out.excluded = append(out.excluded, ifRefused+" (ends the sequence)")
			return out
		}
		time.Sleep(p.pause)
		for start := time.Now(); err == nil; time.Sleep(time.Since(start) / 4) {
			last := time.Since(start) > p.patience
			if err = both((*client).observe); err == nil && spoor.seen.equal(rabbit.seen) {
				break
			}
			if err == nil && (last || !spoor.seen.mayBecome(rabbit.seen)) {
				err = fmt.Errorf("\n  Spoor:%s\n  RabbitMQ:%s", spoor.seen.diff(rabbit.seen), rabbit.seen.diff(spoor.seen))
			}
		}
		if err != nil {
			out.difference = err.Error()
			return out
		}
	}
	return out
}

// settleSameMessages reports whether an operation settles the same messages on both brokers. With
// multiple set it may not, when deliveries from several queues reached a channel in different orders.
func settleSameMessages(a, b *client, op operation) bool {
	identities := func(c *client) (all []string) {
		for _, d := range c.releasedBy(op) {
			all = append(all, d.identity)
		}
		slices.Sort(all)
		return all
	}
	return slices.Equal(identities(a), identities(b))
}

// shrink drops operations for as long as the brokers still differ at the same kind of operation.
func (b brokers) shrink(found outcome, deadline time.Time) outcome {
	culprit := func(o outcome) string { return wire.MethodName(o.played[len(o.played)-1].method) }
	best := found
	for size := len(best.played) / 2; size > 0; size /= 2 {
		for end := len(best.played) - 1; end > 0 && time.Now().Before(deadline); end = min(end-size, len(best.played)-1) {
			shorter := slices.Concat(best.played[:max(end-size, 0)], best.played[end:])
			if out := b.compare(shorter, hasty); out.difference != "" && len(out.played) > 0 && culprit(out) == culprit(found) {
				best = out
			}
		}
	}
	if confirmed := b.compare(best.played, careful); confirmed.difference != "" {
		return confirmed
	}
	return found
}

func (o outcome) String() string {
	var text strings.Builder
	for _, op := range o.played {
		fmt.Fprintf(&text, "\n  %s", op)
	}
	return text.String() + "\nafter which:" + o.difference
}
