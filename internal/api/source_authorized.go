package api

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
)

// authorizedSource is the Source of the HTTP port, which returns only what one user may see. It either filters a
// result item by item, or restricts the query to one virtual host. An error must reveal no more about other virtual
// hosts than a result would.
type authorizedSource struct {
	// local is not embedded, so that a new method of Source does not compile until it checks permissions here.
	local  *localSource
	engine *engine.Engine
	login  login
	audit  auditLog
	// progress receives notes for the user.
	progress func(replay.Progress)
}

var errOnlyLocal = fmt.Errorf("%w: this is available only on the broker's own machine", errAccessRefused)

func (*authorizedSource) Head(context.Context) (*attest.Head, error) { return nil, errOnlyLocal }
func (*authorizedSource) Verify(context.Context, ...attest.Head) (*recovery.Verification, error) {
	return nil, errOnlyLocal
}

var errOnlyAdministrators = fmt.Errorf("%w: users and vhosts are for administrators", errAccessRefused)

func (a *authorizedSource) Access(ctx context.Context) (*replay.Access, error) {
	if !a.login.administrator {
		return nil, errOnlyAdministrators
	}
	return a.local.Access(ctx)
}

func (a *authorizedSource) Apply(ctx context.Context, change Change) error {
	if !a.login.administrator {
		return errOnlyAdministrators
	}
	change.Operator = a.login.name
	return a.local.Apply(ctx, change)
}

// powersFor returns the extra permissions that a filter needs: an expression reads payloads.
func powersFor(f *replay.Filter) record.Powers {
	if f.Where != "" {
		return record.MayReadPayloads
	}
	return 0
}

// predatesVHost reports whether a point in the retained log is before began, the record that added a virtual host.
func (a *authorizedSource) predatesVHost(w replay.When, began uint64) bool {
	log := a.engine.Log()
	switch {
	case w.IsZero() || began <= log.Kept().Base:
		return false
	case w.Record != 0:
		return w.Record < began
	}
	clock, err := a.engine.Clock(context.Background())
	if err != nil {
		return true
	}
	n, err := log.RecordAt(int64(clock.LogTime(w.Time)))
	return err != nil || n < began
}

func errTooEarly(vhost string, began uint64) error {
	return fmt.Errorf("that part of the history of vhost %q %w: it was added at record %d", vhost, replay.ErrNotFound, began)
}

// restrictToVHost limits a filter to one virtual host.
func (p *permissions) restrictToVHost(f *replay.Filter) (err error) {
	if f.VHost, err = p.singleVHost(f.VHost); err == nil && !p.unrestricted() {
		f.LimitNames(p.canSeeEvent)
	}
	return err
}

// restrictHeld is validateAndRestrict for a selection among the messages that are queued now. None of those belongs to an earlier
// virtual host, and the times must stay as they are: a dead letter from another broker may have died before this one was added.
func (*authorizedSource) restrictHeld(p *permissions, f *replay.Filter) error {
	return errors.Join(f.Validate(), p.restrictToVHost(f))
}

// restrict limits a filter to one virtual host, and to the time since it was added.
func (a *authorizedSource) restrict(p *permissions, f *replay.Filter) error {
	if err := p.restrictToVHost(f); err != nil || p.unrestricted() {
		return err
	}
	began := p.allowed[f.VHost]
	if a.predatesVHost(f.Until, began) {
		return errTooEarly(f.VHost, began)
	}
	// Since is not enough: a message of an earlier virtual host with this name may be read or erased later, or be
	// older than the retained history.
	f.SkipMessagesBefore(began)
	if a.predatesVHost(f.Since, began) || f.Since.IsZero() && began > a.engine.Log().Kept().Base {
		f.Since = replay.When{Record: began}
	}
	return nil
}

func (a *authorizedSource) validateAndRestrict(p *permissions, f *replay.Filter) error {
	return errors.Join(f.Validate(), a.restrict(p, f))
}

// restrictAndAudit also logs the filter's search of payloads.
func (a *authorizedSource) restrictAndAudit(ctx context.Context, p *permissions, f *replay.Filter) error {
	if err := a.validateAndRestrict(p, f); err != nil {
		return err
	}
	_, err := a.audit.logSearch(ctx, f)
	return err
}

// withRestrictedFilter calls query with a filter that selects only what the user may see.
func (a *authorizedSource) withRestrictedFilter(ctx context.Context, f replay.Filter, query func(context.Context, replay.Filter) error) error {
	return a.withPermissions(ctx, record.MayReadHistory|powersFor(&f), f.VHost, func(ctx context.Context, p *permissions) error {
		if err := a.restrictAndAudit(ctx, p, &f); err != nil {
			return err
		}
		return query(ctx, f)
	})
}

func (a *authorizedSource) Events(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	return a.filterEvents(ctx, f, visit, a.local.Events)
}

func (a *authorizedSource) Follow(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	return a.filterEvents(ctx, f, visit, a.local.Follow)
}

// filterEvents reloads the permissions for any event that is newer than they are, so no event after a revocation is
// shown.
func (a *authorizedSource) filterEvents(ctx context.Context, f replay.Filter, visit func(replay.Event) error,
	list func(context.Context, replay.Filter, func(replay.Event) error) error,
) error {
	return a.withPermissions(ctx, record.MayReadHistory|powersFor(&f), f.VHost, func(ctx context.Context, p *permissions) error {
		if f.Where != "" {
			if err := a.restrictAndAudit(ctx, p, &f); err != nil {
				return err
			}
		}
		if !p.unrestricted() {
			f.LimitNames(p.canSeeEvent)
		}
		return list(ctx, f, func(e replay.Event) (err error) {
			if e.Record > uint64(p.asOf) {
				p, err = a.reloadPermissions(ctx, p, f.VHost)
			}
			if err != nil || !p.canSeeEvent(e) {
				return err
			}
			return visit(p.redact(e))
		})
	})
}

func (a *authorizedSource) Deliveries(ctx context.Context, f replay.Filter, visit func(replay.Delivery) error) error {
	return a.withRestrictedFilter(ctx, f, func(ctx context.Context, f replay.Filter) error { return a.local.Deliveries(ctx, f, visit) })
}

func (a *authorizedSource) Top(ctx context.Context, f replay.Filter, by replay.Ranking) (ranks []replay.Rank, err error) {
	err = a.withRestrictedFilter(ctx, f, func(ctx context.Context, f replay.Filter) (err error) {
		ranks, err = a.local.Top(ctx, f, by)
		return err
	})
	return ranks, err
}

func (a *authorizedSource) Consumers(ctx context.Context, f replay.Filter) (consumers []replay.Consumer, err error) {
	err = a.withRestrictedFilter(ctx, f, func(ctx context.Context, f replay.Filter) (err error) {
		consumers, err = a.local.Consumers(ctx, f)
		return err
	})
	return consumers, err
}

// withRestrictedScope calls query with a scope that names a virtual host if it names a queue. It needs history, and also extra.
func (a *authorizedSource) withRestrictedScope(ctx context.Context, scope replay.Scope, extra record.Powers,
	query func(context.Context, *permissions, replay.Scope) error,
) error {
	return a.withPermissions(ctx, record.MayReadHistory|extra, scope.VHost, func(ctx context.Context, p *permissions) (err error) {
		if scope.Queue != "" {
			if scope.VHost, err = p.singleVHost(scope.VHost); err != nil {
				return err
			}
		}
		if began := p.allowed[scope.VHost]; !p.unrestricted() && a.predatesVHost(scope.At, began) {
			return errTooEarly(scope.VHost, began)
		}
		return query(ctx, p, scope)
	})
}

func (a *authorizedSource) State(ctx context.Context, scope replay.Scope) (s *replay.State, err error) {
	err = a.withRestrictedScope(ctx, scope, 0, func(ctx context.Context, p *permissions, scope replay.Scope) (err error) {
		if s, err = a.local.State(ctx, scope); err == nil {
			p.filterState(s)
		}
		return err
	})
	return s, err
}

func (a *authorizedSource) Trace(ctx context.Context, s replay.Selector, visit func(replay.Event) error) (copies []replay.Copy, err error) {
	err = a.withPermissions(ctx, record.MayReadHistory, "", func(ctx context.Context, p *permissions) (err error) {
		seen := false
		copies, err = a.local.Trace(ctx, s, func(e replay.Event) error {
			if !p.canSeeEvent(e) {
				return nil
			}
			seen = true
			return visit(e)
		})
		copies = slices.DeleteFunc(copies, func(at replay.Copy) bool { return !p.canSeeMessage(at.VHost, at.Message.Message) })
		return p.notFoundIfHidden(seen, s, err)
	})
	return copies, err
}

func (a *authorizedSource) Contents(ctx context.Context, s replay.Selector, visit func(replay.Content) error) error {
	visit, err := a.audit.logEach(ctx, visit)
	if err != nil {
		return err
	}
	return a.withPermissions(ctx, record.MayReadPayloads, "", func(ctx context.Context, p *permissions) error {
		seen := false
		err := a.local.Contents(ctx, s, func(m replay.Content) error {
			if !p.canSeeMessage(m.VHost, m.Message) {
				return nil
			}
			seen = true
			return visit(m)
		})
		return p.notFoundIfHidden(seen, s, err)
	})
}

func (a *authorizedSource) Postmortem(ctx context.Context, at replay.When) (report *replay.Postmortem, err error) {
	err = a.withPermissions(ctx, record.MayReadHistory, "", func(ctx context.Context, p *permissions) (err error) {
		if report, err = a.local.Postmortem(ctx, at); err != nil {
			return err
		}
		if !p.unrestricted() {
			p.filterPostmortem(report)
		}
		p.redactAll(report.LastEvents)
		p.redactAll(report.Timeline.Milestones)
		return nil
	})
	return report, err
}
