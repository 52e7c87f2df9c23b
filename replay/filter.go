package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/broker/routing"
	"github.com/spoormq/spoor/internal/record"
)

// DefaultExchange stands for the nameless default exchange in a [Filter].
const DefaultExchange = "amq.default"

// maxPattern is the longest routing key that AMQP can carry.
const maxPattern = 255

// maxMessages is the most numbers in [Filter.Messages].
const maxMessages = 1000

// Filter selects the events that match all of its fields that are set. It can also select among the messages that a queue holds.
type Filter struct {
	VHost string
	// Queue also matches an event by its Queues, and a confirm by its publish's.
	Queue string
	// Exchange and RoutingKey also match every event of a message that was
	// published with them. RoutingKey is a topic pattern: * stands for one
	// word, and # for any number.
	Exchange, RoutingKey string
	// Types matches an event of any of them.
	Types []Type
	// MessageID and CorrelationID match every event of such messages.
	MessageID, CorrelationID string
	// User matches an event's User or Operator, and changes to that user.
	User     string
	Consumer string
	// Since and Until are both inclusive.
	Since, Until When
	// Messages matches every event of the messages with these numbers.
	Messages []uint64
	// Cause is why a message failed: rejected, expired, maxlen, delivery_limit or damaged, or any of them. Source is the queue that it
	// failed in. They match the event of the failure, and the later events of a dead letter. A message that was published with
	// RabbitMQ's x-death header is a dead letter from the start.
	Cause, Source string
	// Where matches the events of the messages for which this expression is true, such as body.total > 100. It sees the headers that
	// a consumer would have got at the event. docs/expressions.md lists its variables. See [Unread] for the messages that it cannot
	// evaluate.
	Where string
	// Earlier adds the publishes that retention has kept from before the start of history, such as those of messages that were
	// still queued then.
	Earlier bool
	// CheckNames makes a query with an empty result fail with [ErrNotFound] if the log has no record of its VHost, Queue,
	// Exchange, User or Consumer. [History.Follow] only adds a note.
	CheckNames bool

	firstMessage uint64
	after        eventCursor
	withUnacked  bool
	unread       *Unread
	visible      func(Event) bool
	// keyPattern is RoutingKey, compiled. Each query sets it in its own copy of the filter.
	keyPattern *routing.Pattern
}

// prepare readies a query's own copy of the filter for matching.
func (f *Filter) prepare() {
	f.keyPattern, f.Messages = routing.NewPattern(f.RoutingKey), slices.Sorted(slices.Values(f.Messages))
}

// An eventCursor is a place in a listing: after so many of a record's events.
type eventCursor struct{ record, events uint64 }

// ResumeAfter makes [History.Events] continue a listing with the same filter, after the first so many events that it gave of a
// record. Events that [Filter.LimitNames] hides do not count.
func (f *Filter) ResumeAfter(record, events uint64) { f.after = eventCursor{record, events} }

// SkipMessagesBefore leaves out all events of the messages that were published
// before a record, however late those events are. Where never sees such a message.
func (f *Filter) SkipMessagesBefore(record uint64) { f.firstMessage = record }

// Validate returns an error if f is invalid, as far as that can be known without the log.
func (f *Filter) Validate() error {
	for _, t := range f.Types {
		if !slices.Contains(Types(), t) {
			return fmt.Errorf("there is no event type %q; the types are %s", t, strings.Trim(fmt.Sprint(Types()), "[]"))
		}
	}
	if len(f.RoutingKey) > maxPattern {
		return fmt.Errorf("the routing key pattern has %d bytes, and the limit is %d", len(f.RoutingKey), maxPattern)
	}
	if len(f.Messages) > maxMessages {
		return fmt.Errorf("the filter names %d messages, and the limit is %d", len(f.Messages), maxMessages)
	}
	if slices.Contains(f.Messages, 0) {
		return errors.New("there is no message 0; spoor log shows a message's number after a #")
	}
	if err := validateFailure(f.Cause, f.Source); err != nil {
		return err
	}
	if f.Where != "" {
		if _, err := compile(context.Background(), f.Where, nil); err != nil {
			return err
		}
	}
	since, until := f.Since, f.Until
	if until.Record != 0 && since.Record > until.Record || !until.Time.IsZero() && since.Time.After(until.Time) {
		return fmt.Errorf("since (%s) is later than until (%s); swap them", since, until)
	}
	return nil
}

func (f *Filter) wants(t Type) bool { return len(f.Types) == 0 || slices.Contains(f.Types, t) }

// matches tests everything but the type, the time, the failure and Where. m is the event's message, or nil.
func (f *Filter) matches(e *Event, m *origin) bool {
	return f.matchesQueue(e, m) && (m == nil && len(f.Messages) == 0 || m != nil && f.matchesNumber(m.number)) &&
		allows(f.MessageID, e.MessageID) && allows(f.CorrelationID, e.CorrelationID) &&
		allows(f.Consumer, e.Consumer) && f.matchesUser(e) && f.matchesExchange(e, m) && f.matchesKey(e, m)
}

func (f *Filter) matchesNumber(n record.Number) bool {
	_, named := slices.BinarySearch(f.Messages, uint64(n))
	return uint64(n) >= f.firstMessage && (named || len(f.Messages) == 0)
}

func (f *Filter) selectsFailures() bool { return f.Cause != "" || f.Source != "" }

func (f *Filter) matchesFailure(cause, source string) bool {
	if cause == "" {
		return f.Source == "" && allows(f.Cause, CauseNone)
	}
	return allows(f.Source, source) && (allows(f.Cause, cause) || f.Cause == CauseAny)
}

func allows(wanted, value string) bool { return wanted == "" || wanted == value }

func (f *Filter) matchesQueue(e *Event, m *origin) bool {
	return allows(f.VHost, e.VHost) &&
		(allows(f.Queue, e.Queue) || slices.Contains(e.Queues, f.Queue) || e.Type == Confirm && m != nil && m.inQueue)
}

func (f *Filter) matchesUser(e *Event) bool {
	aboutUser := e.Type == UserAdd || e.Type == UserChange || e.Type == UserDelete || e.Type == Grant || e.Type == Revoke
	// Under sudo an operator is "CALLER as USER".
	caller, account, _ := strings.Cut(e.Operator, " as ")
	return allows(f.User, e.User) || f.User == e.Operator || f.User == caller || f.User == account || aboutUser && f.User == e.Name
}

func (f *Filter) matchesExchange(e *Event, m *origin) bool {
	return allows(f.Exchange, e.Exchange) || f.Exchange == e.Destination ||
		e.Type == DeadLetter && f.Exchange == cmp.Or(e.Exchange, DefaultExchange) ||
		m != nil && f.Exchange == cmp.Or(m.exchange, DefaultExchange)
}

func (f *Filter) matchesKey(e *Event, m *origin) bool {
	hasKey := e.Type == DeadLetter || e.Type == Bind || e.Type == Unbind
	return f.RoutingKey == "" || hasKey && f.keyPattern.Matches(e.RoutingKey) || m != nil && f.keyPattern.Matches(m.routingKey)
}
