package api

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay/republish"
)

// replayParameters are those of an operation that only a replay has.
func replayParameters(r *republish.Request) parameters {
	return parameters{
		"to": &r.Queue, "back_from": &r.BackFrom, "to_url": &r.URL, "to_vhost": &r.VHost,
		"to_original_exchange": &r.OriginalExchange, "rate": &r.Rate, "again": &r.Again,
	}
}

// runReplay also requires the permission to read payloads, since the user could send them to a queue of their own, by
// name or through a binding. The exception is returning dead letters, whose destination the user cannot choose.
func (a *authorizedSource) runReplay(ctx context.Context, o operationRun, b *backend) error {
	if o.URL != "" && !a.login.administrator {
		return fmt.Errorf("%w: only an administrator may have the broker connect to another", errAccessRefused)
	}
	f := &o.Filter
	f.VHost = cmp.Or(f.VHost, o.VHost)
	needed, crosses := record.MayReplay|powersFor(f), o.VHost != "" && o.VHost != f.VHost
	if o.BackFrom == "" {
		needed |= record.MayReadPayloads
	}
	return a.withPermissions(ctx, needed, f.VHost, func(ctx context.Context, p *permissions) error {
		if crosses {
			target, err := a.loadPermissions(ctx, record.MayReplay)
			if err = cmp.Or(err, target.check(o.VHost)); err != nil {
				return err
			}
		}
		// Check the scope before the filter is restricted, since the restriction is not something that the user
		// selected.
		if err := o.CheckScope(); err != nil && o.Verb != PlanReplay {
			return err
		}
		if p.unrestricted() {
			f.VHost = cmp.Or(f.VHost, "/")
		}
		if err := a.validateAndRestrict(p, f); err != nil {
			return err
		}
		return o.run(ctx, b)
	})
}
