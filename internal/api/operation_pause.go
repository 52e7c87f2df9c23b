package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
)

// PauseState is the result of pausing or resuming a queue.
type PauseState struct {
	VHost  string `json:"vhost"`
	Queue  string `json:"queue"`
	Paused bool   `json:"paused"`
	// Changed is false if the queue was in that state already.
	Changed bool `json:"changed"`
	// These are as of the change, before any delivery that it allows.
	Ready     uint64 `json:"ready"`
	Unacked   uint64 `json:"unacked"`
	Consumers int    `json:"consumers"`
}

func (o operationRun) pauseOrResume(ctx context.Context, n *engine.Engine) error {
	if err := o.requireOnlyQueue(); err != nil {
		return err
	}
	if o.Verb == Resume && o.Reason != "" {
		return errors.New("resume takes no reason")
	}
	s := PauseState{VHost: o.Filter.VHost, Queue: o.Filter.Queue, Paused: o.Verb == Pause}
	err := n.Do(ctx, func(b *broker.Broker) (err error) {
		if s.Paused {
			s.Changed, err = b.PauseQueue(s.VHost, s.Queue, o.Reason, o.actor())
		} else {
			s.Changed, err = b.ResumeQueue(s.VHost, s.Queue, o.actor())
		}
		if err == nil {
			q := b.Queues(s.VHost, s.Queue)[0]
			s.Ready, s.Unacked, s.Consumers = q.Ready, q.Unacked, q.Consumers
		}
		return err
	})
	if err != nil {
		return err
	}
	return o.report(Report{Pause: &s})
}

// runPauseOrResume requires the configure permission on the queue. A pause changes how a queue behaves, and has nothing to do
// with history. Whoever has that permission could delete the queue.
func (a *authorizedSource) runPauseOrResume(ctx context.Context, o operationRun, b *backend) error {
	if err := o.requireOnlyQueue(); err != nil {
		return err
	}
	g, err := a.grantIn(ctx, o.Filter.VHost)
	if err != nil {
		return err
	}
	mayConfigure, err := namesAllowedBy(g.Configure)
	if err != nil {
		return err
	}
	if mayConfigure(o.Filter.Queue) {
		return o.run(ctx, b)
	}
	return fmt.Errorf("%w: user %q needs the configure permission on queue %q in vhost %q; an administrator can grant that with spoor user grant",
		errAccessRefused, a.login.name, o.Filter.Queue, o.Filter.VHost)
}
