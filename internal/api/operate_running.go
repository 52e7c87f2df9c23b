package api

import (
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

// An errand is one Operation under way.
type errand struct {
	*Operation
	// source logs nothing, and reads is for what the errand reads of payloads.
	source  Source
	reads   readLog
	options replay.Options
	tell    func(Report) error
	// hidden, if set, says which replays the errand is not to know of.
	hidden func(republish.Job) bool
}

// perform does the errand with a node's services.
func (e errand) perform(ctx context.Context, s Services) error {
	if err := e.noteSearch(ctx); err != nil {
		return err
	}
	switch e.Verb {
	case PlanReplay:
		return e.tellPlan(s.Replays.Plan(ctx, e.Request, e.options))
	case StartReplay, RunReplay:
		plan, err := s.Replays.Execute(ctx, e.Request, e.options)
		if err = e.tellPlan(plan, err); err != nil || !plan.Executed || e.Verb == StartReplay {
			return err
		}
		return e.await(ctx, s.Replays, plan.Job)
	case ListReplays, ShowReplay, AwaitReplay:
		jobs, err := e.choose(s.Replays.Jobs(ctx))
		if err == nil && e.Verb == AwaitReplay {
			return e.await(ctx, s.Replays, jobs[0].Job)
		}
		return e.tellJobs(jobs, err)
	case CancelReplay:
		job, err := s.Replays.Cancel(ctx, e.Name, e.Operator)
		return e.tellJobs([]republish.Job{job}, err)
	case PlanErasure, Erase:
		selected, err := e.selectMessages(ctx)
		if err != nil {
			return err
		}
		return e.erase(ctx, s, selected)
	case Unpark:
		return e.unpark(ctx, s.node)
	case PlanSalvage, Salvage:
		return e.salvage(ctx, s)
	case ShowRetention:
		return e.tellRetention(s.Keeper.Retention())
	case ApplyRetention:
		return e.tellRetention(s.Keeper.ApplyLimits(ctx, e.by()))
	case ListHolds:
		return e.tellHolds(s.Keeper.Holds())
	case PlaceHold:
		return s.Keeper.PlaceHold(ctx, e.Name, e.Reason, e.by())
	case ReleaseHold:
		return s.Keeper.ReleaseHold(ctx, e.Name, e.by())
	}
	return fmt.Errorf("this broker does not know the operation %q; use the spoor that it runs", e.Verb)
}

// noteSearch logs the search of payloads that the errand begins with, if it does.
func (e errand) noteSearch(ctx context.Context) (err error) {
	switch e.Verb {
	case PlanReplay, StartReplay, RunReplay:
		e.Search, err = e.reads.search(ctx, &e.Filter)
	case PlanErasure, Erase:
		err = e.reads.erasureSearch(ctx, &e.Filter)
	}
	return err
}

func (e errand) by() record.Actor { return record.Actor{Operator: e.Operator} }

// choose returns the jobs that the errand is about. A name stands for the
// latest that had it, since it is free again once its job ends.
func (e errand) choose(jobs []republish.Job, err error) ([]republish.Job, error) {
	if e.hidden != nil {
		jobs = slices.DeleteFunc(jobs, e.hidden)
	}
	if err != nil || e.Verb == ListReplays {
		return jobs, err
	}
	for _, job := range slices.Backward(jobs) {
		if job.Name == e.Name {
			return []republish.Job{job}, nil
		}
	}
	return nil, fmt.Errorf("there is no replay named %q; spoor replay list shows their names", e.Name)
}

func (e errand) await(ctx context.Context, replays *republish.Runner, number uint64) error {
	// Whoever cannot be told has gone, which ends ctx.
	job, err := replays.Await(ctx, number, func(job republish.Job) { _ = e.tell(Report{Job: &job}) })
	return e.tellJobs([]republish.Job{job}, err)
}

// A selection has the messages that a filter matches, and counts those that it could not judge.
type selection struct {
	messages []uint64
	unread   replay.Unread
}

// selectMessages finds those that have an event which the filter matches. A payload
// can be older than history, and must not be overlooked for that.
func (e errand) selectMessages(ctx context.Context) (s selection, err error) {
	found, filter := roaring64.New(), e.Filter
	filter.Earlier = true
	filter.CountUnread(&s.unread)
	err = e.source.Events(ctx, filter, func(event replay.Event) error {
		if republish.Selects(&filter, &event) {
			found.Add(event.Message)
		}
		return nil
	})
	s.messages = found.ToArray()
	return s, err
}

// eraseRequest keeps the filter out of the log, since it may name the very person who is to be forgotten.
func (e errand) eraseRequest(selected selection) retention.EraseRequest {
	return retention.EraseRequest{
		Messages: selected.messages, VHost: e.Filter.VHost, ByExpression: e.Filter.Where != "",
		Selection: e.Reason, By: e.by(), Execute: e.Verb == Erase,
	}
}

func (e errand) erase(ctx context.Context, s Services, selected selection) error {
	erasure, err := s.Keeper.Erase(ctx, e.eraseRequest(selected))
	if err != nil {
		return err
	}
	if erasure.Executed && s.Cluster != nil {
		erasure.Pending = s.Cluster.AwaitErasures(ctx)
	}
	return e.tellErasure(erasure, selected)
}

func (e errand) tellPlan(plan *republish.Plan, err error) error {
	if err != nil {
		return err
	}
	return e.tell(Report{Plan: plan})
}

func (e errand) tellJobs(jobs []republish.Job, err error) error {
	for i := 0; i < len(jobs) && err == nil; i++ {
		err = e.tell(Report{Job: &jobs[i]})
	}
	return err
}

// tellErasure fails, after its report, if the erasure may have missed messages that it cannot list.
func (e errand) tellErasure(erasure retention.Erasure, selected selection) error {
	erasure.Unread = selected.unread
	if err := e.tell(Report{Erasure: &erasure}); err != nil || erasure.Unread.Count == 0 {
		return err
	}
	return erasure.Unfinished()
}

func (e errand) tellHolds(holds []retention.Hold) (err error) {
	for i := 0; i < len(holds) && err == nil; i++ {
		err = e.tell(Report{Hold: &holds[i]})
	}
	return err
}
