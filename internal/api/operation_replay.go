package api

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

// replayParameters are those of an operation that only a replay has.
func replayParameters(r *republish.Request) parameters {
	return parameters{
		"to": &r.Queue, "back_from": &r.BackFrom, "to_url": &r.URL, "to_vhost": &r.VHost,
		"to_original_exchange": &r.OriginalExchange, "rate": &r.Rate, "again": &r.Again, "remove_from": &r.RemoveFrom,
		"body_base64": &r.Edit.BodyBase64, "set_header": &r.Edit.SetHeaders, "remove_header": &r.Edit.RemoveHeaders,
		"content_type": &r.Edit.ContentType, "content_encoding": &r.Edit.ContentEncoding,
	}
}

// runReplay also requires the permission to read payloads, since the user could send them to a queue of their own, by
// name or through a binding. The exception is returning dead letters, whose destination the user cannot choose.
// Taking messages off a queue for a target of the user's choice is as good as discarding them.
func (a *authorizedSource) runReplay(ctx context.Context, o operationRun, b *backend) error {
	if o.URL != "" && !a.login.administrator {
		return fmt.Errorf("%w: only an administrator may have the broker connect to another", errAccessRefused)
	}
	f := &o.Filter
	f.VHost = cmp.Or(f.VHost, o.VHost)
	needed, crosses := record.MayReplay|powersFor(f), o.VHost != "" && o.VHost != f.VHost
	// inTarget is what the user needs where the copies go.
	inTarget := record.MayReplay
	if !o.Edit.IsZero() {
		inTarget |= record.MayEdit
	}
	if needed |= inTarget; o.BackFrom == "" || !o.Edit.IsZero() {
		needed |= record.MayReadPayloads
	}
	if o.RemoveFrom != "" {
		needed |= record.MayDiscard
	}
	return a.withPermissions(ctx, needed, f.VHost, func(ctx context.Context, p *permissions) error {
		if crosses {
			target, err := a.loadPermissions(ctx, inTarget)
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
		restrict := a.validateAndRestrict
		if o.BackFrom != "" || o.RemoveFrom != "" {
			restrict = a.restrictHeld
		}
		if err := restrict(p, f); err != nil {
			return err
		}
		if o.URL == "" {
			if err := a.limitDestinations(ctx, &o.Request, cmp.Or(o.VHost, f.VHost)); err != nil {
				return err
			}
		}
		return o.run(ctx, b)
	})
}

// limitDestinations sets a request's Rights. A user may write to a queue if the write pattern matches its name, or the default
// exchange, through which a client could publish to any queue.
func (a *authorizedSource) limitDestinations(ctx context.Context, r *republish.Request, vhost string) error {
	grant, err := a.grantIn(ctx, vhost)
	if err != nil {
		return err
	}
	matches, err := namesAllowedBy(grant.Write)
	if err != nil {
		return err
	}
	r.Rights = &republish.Rights{
		Writes:        func(queue string) bool { return matches(replay.DefaultExchange) || matches(queue) },
		ReadsPayloads: grant.Powers&record.MayReadPayloads != 0,
	}
	if r.Queue != "" && !r.Edit.IsZero() && !r.Rights.Writes(r.Queue) {
		return fmt.Errorf("%w: to send an edited message, user %q needs write access to queue %q in vhost %q", errAccessRefused, a.login.name, r.Queue, vhost)
	}
	return nil
}

// reportJobsWithOutcomes is reportJobs, and first adds the outcomes of the job that ShowReplay is about. A list has none, since they may
// take a pass over the log for each job.
func (o operationRun) reportJobsWithOutcomes(jobs []republish.Job, err error, add func(*republish.Job) error) error {
	if err == nil && o.Verb == ShowReplay {
		err = add(&jobs[0])
	}
	return o.reportJobs(jobs, err)
}
