package api

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/dustin/go-humanize/english"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

// An operationRun is one Operation in progress.
type operationRun struct {
	*Operation
	// source does not log reads of payloads. The operation logs its own, in audit.
	source  *localSource
	audit   auditLog
	options replay.Options
	report  func(Report) error
	// hidden, if set, selects the replays that the user may not see.
	hidden func(republish.Job) bool
}

// run runs the operation on a running engine.
func (o operationRun) run(ctx context.Context, b *backend) error {
	if err := o.auditSearch(ctx); err != nil {
		return err
	}
	switch o.Verb {
	case PlanReplay:
		return o.reportPlan(b.services.Replays.Plan(ctx, o.Request, o.options))
	case StartReplay, RunReplay:
		plan, err := b.services.Replays.Execute(ctx, o.Request, o.options)
		if err = o.reportPlan(plan, err); err != nil || !plan.Executed || o.Verb == StartReplay {
			return err
		}
		return o.awaitJob(ctx, b.services.Replays, plan.Job)
	case ListReplays, ShowReplay, AwaitReplay:
		jobs, err := o.selectJobs(b.services.Replays.Jobs(ctx))
		if err == nil && o.Verb == AwaitReplay {
			return o.awaitJob(ctx, b.services.Replays, jobs[0].Job)
		}
		return o.reportJobsWithOutcomes(jobs, err, func(j *republish.Job) error { return b.services.Replays.AddOutcomes(ctx, j) })
	case CancelReplay:
		job, err := b.services.Replays.Cancel(ctx, o.Name, o.Operator)
		return o.reportJobs([]republish.Job{job}, err)
	case PlanErasure, Erase:
		selected, err := o.selectMessages(ctx)
		if err != nil {
			return err
		}
		return o.erase(ctx, b, selected)
	case PlanDiscard, Discard:
		return o.discard(ctx, b.engine)
	case Unpark:
		return o.unpark(ctx, b.engine)
	case Pause, Resume:
		return o.pauseOrResume(ctx, b.engine)
	case PlanSalvage, Salvage:
		return o.salvage(ctx, b)
	case ShowRetention:
		return o.reportRetention(b.services.Retention.Retention())
	case ApplyRetention:
		return o.reportRetention(b.services.Retention.ApplyLimits(ctx, o.actor()))
	case ListHolds:
		return o.reportHolds(b.services.Retention.Holds())
	case PlaceHold:
		return b.services.Retention.PlaceHold(ctx, o.Name, o.Reason, o.actor())
	case ReleaseHold:
		return b.services.Retention.ReleaseHold(ctx, o.Name, o.actor())
	}
	return fmt.Errorf("this broker does not know the operation %q; %s", o.Verb, useSameVersion)
}

// auditSearch logs the search of payloads, if the operation starts with one.
func (o operationRun) auditSearch(ctx context.Context) (err error) {
	switch o.Verb {
	case PlanReplay, StartReplay, RunReplay:
		o.Search, err = o.audit.logSearch(ctx, &o.Filter)
	case PlanDiscard, Discard:
		_, err = o.audit.logSearch(ctx, &o.Filter)
	case PlanErasure, Erase:
		err = o.audit.logErasureSearch(ctx, &o.Filter)
	}
	return err
}

func (o operationRun) actor() record.Actor { return record.Actor{Operator: o.Operator} }

// requireOnlyQueue checks the filter of an operation on a whole queue.
func (o operationRun) requireOnlyQueue() error {
	if f := o.Filter; f.VHost == "" || f.Queue == "" || !reflect.DeepEqual(f, replay.Filter{VHost: f.VHost, Queue: f.Queue}) {
		return fmt.Errorf("%s takes a filter with a vhost and a queue, and nothing else", o.Verb)
	}
	return nil
}

// selectJobs returns the jobs that the operation is about. A name can be reused once its job has ended, so it selects
// the latest job with that name.
func (o operationRun) selectJobs(jobs []republish.Job, err error) ([]republish.Job, error) {
	if o.hidden != nil {
		jobs = slices.DeleteFunc(jobs, o.hidden)
	}
	if err != nil || o.Verb == ListReplays {
		return jobs, err
	}
	for _, job := range slices.Backward(jobs) {
		if job.Name == o.Name {
			return []republish.Job{job}, nil
		}
	}
	return nil, fmt.Errorf("there is no replay named %q; spoor replay list shows their names", o.Name)
}

func (o operationRun) awaitJob(ctx context.Context, replays *republish.Runner, number uint64) error {
	// A failed report means that the client has disconnected, which cancels ctx.
	job, err := replays.Await(ctx, number, func(job republish.Job) { _ = o.report(Report{Job: &job}) })
	return o.reportJobs([]republish.Job{job}, err)
}

// A selection has the messages that a filter matches, and counts those whose payloads could not be read to decide.
type selection struct {
	messages []uint64
	unread   replay.Unread
}

// selectMessages finds the messages with an event that matches the filter. It includes payloads that are older than
// the retained history.
func (o operationRun) selectMessages(ctx context.Context) (s selection, err error) {
	found, filter := roaring64.New(), o.Filter
	filter.Earlier = true
	filter.CountUnread(&s.unread)
	err = o.source.Events(ctx, filter, func(event replay.Event) error {
		if republish.Selects(&filter, &event) {
			found.Add(event.Message)
		}
		return nil
	})
	s.messages = found.ToArray()
	return s, err
}

// eraseRequest keeps the filter out of the log, since it may name the person whose data is being erased.
func (o operationRun) eraseRequest(selected selection) retention.EraseRequest {
	return retention.EraseRequest{
		Messages: selected.messages, VHost: o.Filter.VHost, ByExpression: o.Filter.Where != "",
		Selection: o.Reason, By: o.actor(), Execute: o.Verb == Erase,
	}
}

func (o operationRun) erase(ctx context.Context, b *backend, selected selection) error {
	erasure, err := b.services.Retention.Erase(ctx, o.eraseRequest(selected))
	if err != nil {
		return err
	}
	if erasure.Executed && b.services.Cluster != nil {
		erasure.Pending = b.services.Cluster.AwaitErasures(ctx)
	}
	return o.reportErasure(erasure, selected)
}

func (o operationRun) reportPlan(plan *republish.Plan, err error) error {
	if err != nil {
		return err
	}
	return o.report(Report{Plan: plan})
}

func (o operationRun) reportJobs(jobs []republish.Job, err error) error {
	for i := 0; i < len(jobs) && err == nil; i++ {
		err = o.report(Report{Job: &jobs[i]})
	}
	return err
}

// reportErasure sends the report, and then fails if the erasure may have missed messages that it could not read.
func (o operationRun) reportErasure(erasure retention.Erasure, selected selection) error {
	erasure.Unread = selected.unread
	if err := o.report(Report{Erasure: &erasure}); err != nil || erasure.Unread.Count == 0 {
		return err
	}
	return erasure.Unfinished()
}

func (o operationRun) reportHolds(holds []retention.Hold) (err error) {
	for i := 0; i < len(holds) && err == nil; i++ {
		err = o.report(Report{Hold: &holds[i]})
	}
	return err
}

func (o operationRun) reportRetention(r retention.Retention, err error) error {
	if err != nil {
		return err
	}
	return o.report(Report{Retention: &r})
}

// salvage sends the report, and then fails if damage is left.
func (o operationRun) salvage(ctx context.Context, b *backend) error {
	report, err := b.services.Retention.Salvage(ctx, o.Verb == Salvage, o.actor())
	if err != nil {
		return err
	}
	if report.Executed && b.services.Cluster != nil {
		report.Pending = b.services.Cluster.AwaitErasures(ctx)
	}
	err = o.report(Report{Salvage: report})
	if report.Left > 0 {
		err = errors.Join(err, fmt.Errorf("%s still in use by a user, a consumer or a replay; run this again once that has changed",
			english.Plural(int(report.Left), "damaged payload is", "damaged payloads are")))
	}
	if len(report.Pending) > 0 {
		err = errors.Join(err, fmt.Errorf("not yet removed on %s; a node does that by itself once it has caught up", strings.Join(report.Pending, ", ")))
	}
	return err
}

// errLeftParked is returned after the report, if the queue became full.
var errLeftParked = errors.New("the queue is full, so some messages are still parked; try again once it has room")

var errLeftDamaged = errors.New("messages with damaged payloads were skipped; they return by themselves after a repair, and spoor verify says how to repair or discard them")

func (o operationRun) unpark(ctx context.Context, n *engine.Engine) error {
	if err := o.requireOnlyQueue(); err != nil {
		return err
	}
	u := broker.Unparking{VHost: o.Filter.VHost, Queue: o.Filter.Queue, By: o.actor()}
	for !u.Done {
		if err := n.Do(ctx, func(b *broker.Broker) error { return b.Unpark(&u) }); err != nil {
			return err
		}
	}
	err := o.report(Report{Unparked: &Unparked{VHost: u.VHost, Queue: u.Queue, Returned: u.Returned, Left: u.Left, Damaged: u.Damaged}})
	if err == nil && u.Left > 0 {
		return errLeftParked
	}
	if err == nil && u.Damaged > 0 {
		return errLeftDamaged
	}
	return err
}
