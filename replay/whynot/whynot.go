// Package whynot explains why a message did not reach a queue.
//
// What the log recorded of each routing comes first (journey.go): the message may have arrived, or been refused. Otherwise the
// broker's own router runs on the state of that moment (routing.go), and the bindings are searched for the way to the queue
// that lacks the least (graph.go).
//
// This package is not a promised API.
package whynot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spoormq/spoor/replay"
)

// The limits of one query.
const (
	maxMessages = 10
	// maxRoutings bounds the different routings of one message that are examined, and maxBindings those that each lists.
	maxRoutings = 8
	maxBindings = 100
)

// Query asks about some messages, and the queue of some name in each one's virtual host.
type Query struct {
	replay.Selector
	Queue string
	// Visible, if set, says which messages there are.
	Visible func(vhost string, message uint64) bool
	// ReadHeaders, if set, is called before an answer reveals anything of a message's headers, and says whether it may.
	ReadHeaders func(vhost string, message uint64) (bool, error)
}

// Answer is about one message.
type Answer struct {
	Message   uint64 `json:"message"`
	MessageID string `json:"message_id,omitempty"`
	VHost     string `json:"vhost"`
	Queue     string `json:"queue"`
	// Verdict is that of the first of Findings, which are in order of importance.
	Verdict  Verdict   `json:"verdict"`
	Findings []Finding `json:"findings"`
	// Routings are the publish, and each different release and dead-lettering.
	Routings []Routing `json:"routings"`
}

// A Verdict is a kind of finding.
type Verdict string

// The verdicts.
const (
	Reached        Verdict = "reached"
	RolledBack     Verdict = "rolled_back"
	Refused        Verdict = "refused"
	Duplicate      Verdict = "duplicate"
	Cycle          Verdict = "cycle"
	Delayed        Verdict = "delayed"
	QueueDeleted   Verdict = "queue_deleted"
	QueueLater     Verdict = "queue_declared_later"
	BindingRemoved Verdict = "binding_removed"
	BindingLater   Verdict = "binding_added_later"
	NoExchange     Verdict = "no_exchange"
	NoMatch        Verdict = "no_match"
	SentElsewhere  Verdict = "sent_elsewhere"
	NotBound       Verdict = "not_bound"
	// Dropped means that it left another queue without being dead-lettered, and CopyReached that a replay's copy of it arrived.
	Dropped     Verdict = "dropped"
	CopyReached Verdict = "copy_reached"
	Unknown     Verdict = "unknown"
)

// byImportance puts first what happened to a message on its way to the queue, and then why it was not on that way.
var byImportance = []Verdict{
	Reached, RolledBack, Refused, Duplicate, Cycle, Delayed, QueueDeleted, QueueLater, BindingRemoved, BindingLater, NoExchange,
	Unknown, NoMatch, Dropped, NotBound, SentElsewhere, CopyReached,
}

// A Finding is one fact about the message and the queue.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	Text    string  `json:"text"`
	// Change is the event that Text tells of.
	Change
}

// A Change is when something happened and, for a change of the topology, who made it and why.
type Change struct {
	Record uint64    `json:"record"`
	Time   time.Time `json:"time"`
	replay.Client
	Operator string `json:"operator,omitempty"`
	Reason   string `json:"reason,omitempty"`
}

func changeOf(e *replay.Event) Change {
	return Change{e.Record, e.Time, e.Client, e.Operator, e.Reason}
}

func momentOf(e *replay.Event) Change { return Change{Record: e.Record, Time: e.Time} }

// who names the maker of a change.
func (c *Change) who() string {
	switch {
	case c.Operator != "":
		return fmt.Sprintf("operator %q", c.Operator)
	case c.Connection == 0:
		return "the broker"
	case c.ConnectionName != "":
		return fmt.Sprintf("user %q at %s as %q", c.User, c.Address, c.ConnectionName)
	}
	return fmt.Sprintf("user %q at %s", c.User, c.Address)
}

// A Routing is one time that the message was given to an exchange.
type Routing struct {
	Record uint64    `json:"record"`
	Time   time.Time `json:"time"`
	// Type is publish, release or dead-letter. From is the queue that a dead letter came from.
	Type       replay.Type `json:"type"`
	From       string      `json:"from,omitempty"`
	Exchange   string      `json:"exchange"`
	RoutingKey string      `json:"routing_key"`
	// Queues took the message. Exchanges are those that its bindings led through.
	Queues    []string `json:"queues"`
	Exchanges []string `json:"exchanges"`
	// Bindings lead to the queue, directly or through exchanges. The most telling come first.
	Bindings        []Binding `json:"bindings"`
	OmittedBindings int       `json:"omitted_bindings,omitempty"`
}

// A Binding is a way from an exchange to a queue or another exchange.
type Binding struct {
	Source          string          `json:"source"`
	Destination     string          `json:"destination"`
	DestinationType string          `json:"destination_type"`
	RoutingKey      string          `json:"routing_key"`
	Arguments       json.RawMessage `json:"arguments,omitempty"`
	// Alternate means that it is no binding: Destination is the alternate exchange of Source.
	Alternate bool `json:"alternate,omitempty"`
	// State is as of the routing. Change is the removal or the addition of one that is not Present.
	State  State   `json:"state"`
	Change *Change `json:"change,omitempty"`
	// SourceReached means that the message came to Source. Matches is whether it would match there, and Difference why not.
	SourceReached bool   `json:"source_reached"`
	Matches       bool   `json:"matches"`
	Difference    string `json:"difference,omitempty"`
	// Nearest marks what stood in the way of the likeliest path to the queue.
	Nearest bool `json:"nearest,omitempty"`
}

// A State says whether a binding existed at a routing.
type State string

// The states.
const (
	Present    State = "present"
	Removed    State = "removed"
	AddedLater State = "added_later"
)

// Explain visits an answer for each selected message, the oldest first. If there is no such message, or history knows no such
// queue, the error matches [replay.ErrNotFound].
func Explain(ctx context.Context, h *replay.History, q Query, visit func(Answer) error) error {
	if q.Queue == "" {
		return errors.New("name the queue that the message should have reached")
	}
	journeys, err := readJourneys(ctx, h, &q)
	if err != nil {
		return err
	}
	var answers []Answer
	known := false
	for _, j := range journeys {
		for _, r := range j.routings {
			if err := j.examine(ctx, h, &q, r); err != nil {
				return err
			}
		}
		known = known || !j.noSuchQueue || j.queueExisted
		answers = append(answers, j.conclude())
	}
	if !known {
		return fmt.Errorf("queue %q %w in vhost %q, and history has none of that name; the name must match exactly", q.Queue, replay.ErrNotFound, answers[0].VHost)
	}
	for i := 0; i < len(answers) && err == nil; i++ {
		err = visit(answers[i])
	}
	return err
}

func (j *journey) conclude() Answer {
	if len(j.Findings) == 0 {
		j.find(Unknown, momentOf(&j.first), "History no longer has the routing of this message.")
	}
	slices.SortStableFunc(j.Findings, func(a, b Finding) int {
		order := cmp.Compare(slices.Index(byImportance, a.Verdict), slices.Index(byImportance, b.Verdict))
		// Of several routings that missed the queue, the last was the message's last chance.
		if a.Verdict == NoMatch || a.Verdict == NotBound {
			return cmp.Or(order, cmp.Compare(b.Record, a.Record))
		}
		return order
	})
	// Why one routing missed the queue does not matter if another reached it.
	if j.Verdict = j.Findings[0].Verdict; j.Verdict == Reached {
		j.Findings = j.Findings[:1]
	}
	return j.Answer
}
