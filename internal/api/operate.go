package api

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

const pathOperations = "/api/history/operations"

// Services are what runs beside a node.
type Services struct {
	// Lookups makes questions about single messages quick.
	Lookups *lookup.Index
	Keeper  *retention.Keeper
	// Replays is nil on a follower, and Cluster on a single node.
	Replays *republish.Runner
	Cluster *cluster.Spell
	// node is the one that they run beside.
	node changer
}

// A Verb is a kind of Operation.
type Verb string

// Each verb says what it reports.
const (
	// PlanReplay and StartReplay report a Plan.
	PlanReplay  Verb = "plan-replay"
	StartReplay Verb = "start-replay"
	// RunReplay reports a Plan and then, unless that is empty, as AwaitReplay does.
	RunReplay Verb = "run-replay"
	// ListReplays reports each Job.
	ListReplays Verb = "list-replays"
	// ShowReplay and CancelReplay report the latest Job of a name.
	ShowReplay   Verb = "show-replay"
	CancelReplay Verb = "cancel-replay"
	// AwaitReplay reports that Job now and then, and once more when it has ended.
	AwaitReplay Verb = "await-replay"

	// PlanErasure and Erase report an Erasure.
	PlanErasure Verb = "plan-erasure"
	Erase       Verb = "erase"

	// Unpark reports Unparked.
	Unpark Verb = "unpark"

	// PlanSalvage and Salvage report a Salvage of damaged payloads.
	PlanSalvage Verb = "plan-salvage"
	Salvage     Verb = "salvage"

	// ShowRetention and ApplyRetention report Retention. The first has the plan for the second.
	ShowRetention  Verb = "show-retention"
	ApplyRetention Verb = "apply-retention"

	// ListHolds reports each Hold. PlaceHold and ReleaseHold report nothing.
	ListHolds   Verb = "list-holds"
	PlaceHold   Verb = "place-hold"
	ReleaseHold Verb = "release-hold"
)

// Operation is work on a broker's history. The verbs that are not about
// replays use only the request's Filter, Name and Operator.
type Operation struct {
	Verb Verb
	republish.Request
	// Reason goes into the log with an erasure or a hold.
	Reason string
}

// A Report has one of its fields set.
type Report struct {
	Plan      *republish.Plan      `json:"plan,omitempty"`
	Job       *republish.Job       `json:"job,omitempty"`
	Erasure   *retention.Erasure   `json:"erasure,omitempty"`
	Hold      *retention.Hold      `json:"hold,omitempty"`
	Retention *retention.Retention `json:"retention,omitempty"`
	Unparked  *Unparked            `json:"unparked,omitempty"`
	Salvage   *retention.Salvage   `json:"salvage,omitempty"`
}

// Operate has the broker that runs on a data directory carry out op, or else
// does so itself. Plans and lists then change no byte of the directory.
func Operate(ctx context.Context, dataDir string, options Options, op Operation, tell func(Report) error) error {
	return Use(ctx, dataDir, options, func(source Source) error {
		c, runs := source.(*client)
		if !runs {
			return stopped{dataDir, options}.perform(ctx, errand{Operation: &op, source: source, options: replay.Options{Progress: options.Progress}, tell: tell})
		}
		// A password may be among the parameters, so they are the body.
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base+pathOperations, strings.NewReader(encodeOperation(op).Encode()))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		return exchange(c, request, tell)
	})
}

// routeOperations adds the requests that act on a history.
func routeOperations(all routes, n host, services Services) {
	services.node = n
	all["POST "+pathOperations] = answer(n, decodeOperation, func(ctx context.Context, s Source, op Operation, out *stream[Report]) error {
		e := errand{
			Operation: &op, source: s,
			options: replay.Options{Progress: func(p replay.Progress) { _ = out.sendNow(frame[Report]{Progress: &p}) }},
			tell:    func(r Report) error { return out.sendNow(frame[Report]{Item: &r}) },
		}
		if c, ok := s.(*confined); ok {
			return c.perform(ctx, e, services)
		}
		socket := s.(*audited)
		e.source, e.reads = socket.local, socket.reads
		return e.perform(ctx, services)
	})
}

// operationTexts are the parameters that are no texts in an Operation.
type operationTexts struct{ filter, originalExchange, rate, all, again string }

func operationParameters(op *Operation, texts *operationTexts) parameters {
	return parameters{
		"verb": (*string)(&op.Verb), "name": &op.Name, "operator": &op.Operator, "reason": &op.Reason,
		"to": &op.Queue, "back_from": &op.BackFrom, "to_url": &op.URL, "to_vhost": &op.VHost,
		"filter": &texts.filter, "to_original_exchange": &texts.originalExchange, "rate": &texts.rate, "all": &texts.all, "again": &texts.again,
	}
}

type operationFlag struct {
	name  string
	text  *string
	value *bool
}

func operationFlags(op *Operation, texts *operationTexts) []operationFlag {
	return []operationFlag{{"to_original_exchange", &texts.originalExchange, &op.OriginalExchange}, {"all", &texts.all, &op.All}, {"again", &texts.again, &op.Again}}
}

func encodeOperation(op Operation) url.Values {
	texts := operationTexts{filter: encodeFilter(op.Filter).Encode(), rate: strconv.FormatUint(op.Rate, 10)}
	for _, f := range operationFlags(&op, &texts) {
		if *f.value {
			*f.text = "true"
		}
	}
	return operationParameters(&op, &texts).encode()
}

func decodeOperation(values url.Values) (op Operation, err error) {
	var texts operationTexts
	if err := operationParameters(&op, &texts).decode(values); err != nil {
		return op, err
	}
	filter, err := url.ParseQuery(texts.filter)
	if err == nil {
		op.Filter, err = decodeFilter(filter)
	}
	for _, f := range operationFlags(&op, &texts) {
		if err == nil {
			*f.value, err = decodeFlag(f.name, cmp.Or(*f.text, "false"))
		}
	}
	if err == nil {
		op.Rate, err = decodeNumber("rate", cmp.Or(texts.rate, "0"))
	}
	return op, err
}
