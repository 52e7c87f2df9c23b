package api

import (
	"context"

	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

// A Verb is a kind of Operation.
type Verb string

// Each comment names the field of Report that the verb fills.
const (
	// PlanReplay and StartReplay report a Plan.
	PlanReplay  Verb = "plan-replay"
	StartReplay Verb = "start-replay"
	// RunReplay reports a Plan and then, unless the plan is empty, continues as AwaitReplay.
	RunReplay Verb = "run-replay"
	// ListReplays reports each Job.
	ListReplays Verb = "list-replays"
	// ShowReplay and CancelReplay report the latest Job of a name.
	ShowReplay   Verb = "show-replay"
	CancelReplay Verb = "cancel-replay"
	// AwaitReplay reports that Job periodically, and once more when it has ended.
	AwaitReplay Verb = "await-replay"

	// PlanErasure and Erase report an Erasure.
	PlanErasure Verb = "plan-erasure"
	Erase       Verb = "erase"

	// PlanDiscard and Discard report a Discard.
	PlanDiscard Verb = "plan-discard"
	Discard     Verb = "discard"

	// Unpark reports Unparked.
	Unpark Verb = "unpark"
	// Pause and Resume report Pause.
	Pause  Verb = "pause"
	Resume Verb = "resume"

	// PlanSalvage and Salvage report a Salvage of damaged payloads.
	PlanSalvage Verb = "plan-salvage"
	Salvage     Verb = "salvage"

	// ShowRetention and ApplyRetention report Retention. ShowRetention includes what ApplyRetention would remove.
	ShowRetention  Verb = "show-retention"
	ApplyRetention Verb = "apply-retention"

	// ListHolds reports each Hold. PlaceHold and ReleaseHold report nothing.
	ListHolds   Verb = "list-holds"
	PlaceHold   Verb = "place-hold"
	ReleaseHold Verb = "release-hold"
)

// Operation is an action on a broker's history. The verbs that are not about replays use only the Request's Filter,
// Name and Operator.
type Operation struct {
	Verb Verb
	republish.Request
	// Reason goes into the log with an erasure, a hold, a discard or a pause.
	Reason string
	// AsOf, unless it is 0, limits a discard to the messages that had arrived by that record, such as those of its plan.
	AsOf uint64
}

// A Report has one of its fields set.
type Report struct {
	Plan      *republish.Plan      `json:"plan,omitempty"`
	Job       *republish.Job       `json:"job,omitempty"`
	Erasure   *retention.Erasure   `json:"erasure,omitempty"`
	Hold      *retention.Hold      `json:"hold,omitempty"`
	Retention *retention.Retention `json:"retention,omitempty"`
	Unparked  *Unparked            `json:"unparked,omitempty"`
	Discard   *DiscardReport       `json:"discard,omitempty"`
	Pause     *PauseState          `json:"pause,omitempty"`
	Salvage   *retention.Salvage   `json:"salvage,omitempty"`
}

// Unparked is the result of unparking a queue's messages.
type Unparked struct {
	VHost string `json:"vhost"`
	Queue string `json:"queue"`
	// Returned counts the messages that are Ready again. Left counts those still parked because the queue is full.
	Returned uint64 `json:"returned"`
	Left     uint64 `json:"left"`
	// Damaged counts those still parked because their payloads cannot be read.
	Damaged uint64 `json:"damaged,omitempty"`
}

// RunOperation runs op on the broker that runs on a data directory, or else on the directory itself. Plans and lists do not
// modify a stopped directory.
func RunOperation(ctx context.Context, dataDir string, options Options, op Operation, report func(Report) error) error {
	return dispatch(ctx, dataDir, options, func(c *client) error {
		return post(ctx, c, pathOperations, encodeOperation(op), report)
	}, func(s stoppedDir) error {
		return s.runOperation(ctx, operationRun{Operation: &op, source: s.source(), options: replay.Options{Progress: options.Progress}, report: report})
	})
}

func serveOperation(r *request, op Operation, out *stream[Report]) error {
	if err := op.checkDiscard(); err != nil {
		return err
	}
	o := operationRun{
		Operation: &op, source: engineSource(r.backend, out.sendProgress), audit: r.audit,
		options: replay.Options{Progress: out.sendProgress}, report: out.sendNow,
	}
	if c, ok := r.source.(*authorizedSource); ok {
		return c.runOperation(r.Context(), o, r.backend)
	}
	return o.run(r.Context(), r.backend)
}
