package republish

import (
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal/logdir"
)

var errLeaseRevoked = errors.New("the lease on the log has been revoked")

// A lister logs a job's list. Until the state refers to the messages, only a lease keeps retention from removing them. The lease
// is taken before the plan is made. If it is revoked, each message is checked again under a new lease.
type lister struct {
	engine *engine.Engine
	lease  *logdir.Lease
	// kept is set once a lease has been revoked.
	kept *keptPayloads
}

// A listItem is one of a job's messages, with its part of the other fields of a [record.ReplaySelect].
type listItem struct {
	record.Item
	parked   bool
	restores record.Restoration
}

func newLister(ctx context.Context, e *engine.Engine) (*lister, error) {
	lease, err := e.Log().Lease(ctx)
	return &lister{engine: e, lease: lease}, err
}

func (l *lister) close() { l.lease.Release() }

func (l *lister) list(ctx context.Context, job record.Number, p *planner) error {
	some := record.ReplaySelect{Job: job}
	var listed uint64
	flush := func() error {
		err := l.listSome(ctx, &some)
		for errors.Is(err, errLeaseRevoked) {
			if err = l.renew(ctx); err == nil {
				err = l.listSome(ctx, &some)
			}
		}
		listed, some.Items, some.Restores = listed+uint64(len(some.Items)), some.Items[:0], some.Restores[:0]
		report(p.options, "listing messages", listed, p.job.Messages)
		return err
	}
	for item := range p.items() {
		if len(some.Items) == record.MaxItems || len(some.Items) > 0 && item.parked != some.Parked {
			if err := flush(); err != nil {
				return err
			}
		}
		some.Items, some.Parked = append(some.Items, item.Item), item.parked
		if item.restores.Entered != 0 {
			some.Restores = append(some.Restores, item.restores)
		}
	}
	return flush()
}

func (l *lister) renew(ctx context.Context) error {
	lease, err := l.engine.Log().Lease(ctx)
	if err != nil {
		return err
	}
	kept, err := readKeptPayloads(l.engine.Log())
	l.lease, l.kept = lease, &kept
	return err
}

func (l *lister) listSome(ctx context.Context, some *record.ReplaySelect) error {
	items := some.Items
	if err := ctx.Err(); err != nil {
		return err
	}
	for i := 0; l.kept != nil && i < len(items); i++ {
		err := l.kept.check(items[i].Message)
		if err == nil && len(some.Restores) > 0 {
			err = l.kept.checkOverlay(some.Restores[i].Overlay)
		}
		if err != nil {
			return fmt.Errorf("message %d was removed while the plan was made (%w); run the replay again", items[i].Message, err)
		}
	}
	return l.engine.Do(context.WithoutCancel(ctx), func(b *broker.Broker) error {
		// Whoever revokes the lease reads the state afterwards, and so sees the items of any step that passed this check.
		if l.lease.Revoked() {
			return errLeaseRevoked
		}
		return b.SelectForReplay(new(*some))
	})
}
