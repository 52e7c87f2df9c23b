// Package republish runs replays: jobs that publish past messages again. It is not a promised API.
//
// A job lives in the log: its list of messages is there, and each copy's record takes one message off that list. So within this
// broker, a replay that resumes after any crash makes exactly one copy of each message, in order. To another broker it sends each
// message at least once.
//
// A copy is the message as it was published, plus the headers that [message.Copy] adds. So it expires, is delayed by an exchange,
// and is dropped at a restart if it is transient, just as the original was. Deduplication never drops it.
//
// A job may edit its copies (edit.go), and take each original off a queue in the command that publishes its copy (held.go). An undo
// restores the entries that a purge or a discard has removed, each with its dead-letter overlay (undo.go).
//
// [Runner.Execute] makes a plan (plan.go, select.go, earlier.go), logs the job's list (list.go), and starts a worker (worker.go),
// which sends to this broker or to another (remote.go). What became of the copies is read from the log (outcome.go).
package republish

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// ErrTarget means that a request names no target, or several.
var ErrTarget = errors.New("a replay needs exactly one target")

// ErrNoFilter means that a request would send all of history, and does not set All.
var ErrNoFilter = errors.New("with no filter this would replay every message in the virtual host's history; add a filter, or set all if you mean it")

// Request says which messages to replay, and where to. It names one target:
// Queue, OriginalExchange or BackFrom. With URL, the first two are another broker's.
type Request struct {
	// Filter selects the messages that have a matching event. Its VHost defaults to VHost.
	Filter replay.Filter `json:"filter"`
	// All allows a job whose filter selects every message.
	All bool `json:"all,omitempty"`
	// Again includes the messages that a replay has sent to the same target, or is sending.
	Again bool `json:"again,omitempty"`

	// Queue gets the copies directly. They keep their original exchange and routing key.
	Queue string `json:"queue,omitempty"`
	// OriginalExchange publishes each copy to its original exchange, to be routed by the current bindings.
	OriginalExchange bool `json:"original_exchange,omitempty"`
	// BackFrom is a queue whose dead letters move back, in queue order, to the queues that they were last dead-lettered from, and
	// whose parked messages are sent to it again. Filter narrows them; its Queue selects those that were dead-lettered from that queue.
	BackFrom string `json:"back_from,omitempty"`
	// RemoveFrom goes with Queue or OriginalExchange. It selects from what that queue holds, as BackFrom does, and takes each
	// message off it as its copy is published.
	RemoveFrom string `json:"remove_from,omitempty"`
	// Edit changes the copies.
	Edit Edit `json:"edit,omitzero"`
	// URL is another broker's amqp or amqps URL, with its password.
	URL string `json:"url,omitempty"`
	// VHost is where the target is in this broker: by default the filter's, or "/".
	VHost string `json:"vhost,omitempty"`

	// Name names the job, and is generated if empty.
	Name string `json:"name,omitempty"`
	// Rate is the maximum number of copies a second, or 0 for no limit.
	Rate uint64 `json:"rate,omitempty"`
	// Operator is who made the request, for the log.
	Operator string `json:"operator,omitempty"`
	// Search, if it is not 0, is the record that has logged the filter's expression.
	Search record.Number `json:"-"`
	// Rights, if set, limit where the copies go whose content or destination a user has had a say in.
	Rights *Rights `json:"-"`
}

// Rights are what a user may do in the target's virtual host.
type Rights struct {
	// Writes reports whether the user may put a message into a queue. An edited copy needs that, and so does a dead letter whose
	// source only its publisher has named.
	Writes func(queue string) bool
	// ReadsPayloads is needed for such a dead letter too, since its source is in a header.
	ReadsPayloads bool
}

// Validate returns an error if the request is invalid, as far as that can be known without the log.
func (r *Request) Validate() error {
	targets := 0
	for _, named := range []bool{r.Queue != "", r.OriginalExchange, r.BackFrom != ""} {
		if named {
			targets++
		}
	}
	switch {
	case targets != 1:
		return ErrTarget
	case len(r.Queue) > 255:
		return fmt.Errorf("the queue's name has %d bytes, and the limit is 255", len(r.Queue))
	case r.BackFrom != "" && r.RemoveFrom != "":
		return errors.New("dead letters that move back leave their queue anyway; name no queue to remove them from")
	case r.BackFrom != "" && r.URL != "":
		return errors.New("dead letters move back only within this broker; leave out the URL, or name a queue of the other broker")
	case r.BackFrom != "" && r.Filter.VHost != "" && r.Filter.VHost != r.vhost():
		return errors.New("dead letters move back only within their virtual host; name just one")
	case r.RemoveFrom != "" && (r.URL != "" || r.Filter.VHost != "" && r.Filter.VHost != r.vhost()):
		return errors.New("messages can be taken off a queue only for a target in the same virtual host; replay them, and then discard them")
	case r.source() != "" && r.Filter.Source != "" && !slices.Contains([]string{"", r.source(), r.Filter.Source}, r.Filter.Queue):
		return errors.New("here the filters queue and source both name the queue that the messages died in; give just one")
	case r.URL != "":
		if _, err := publicURL(r.URL); err != nil {
			return err
		}
	}
	_, err := r.Edit.parse()
	return cmp.Or(err, r.Filter.Validate())
}

// source returns the queue that the job takes its messages off, or "".
func (r *Request) source() string { return cmp.Or(r.BackFrom, r.RemoveFrom) }

// CheckScope returns ErrNoFilter if the request selects every message and does not set All. What one queue holds needs no filter.
func (r *Request) CheckScope() error {
	if r.All || r.source() != "" || !SelectsAll(r.Filter) {
		return nil
	}
	return ErrNoFilter
}

// SelectsAll reports whether a filter selects every message of a virtual host. Its VHost narrows nothing, since a replay never
// searches more than one.
func SelectsAll(f replay.Filter) bool {
	f.VHost, f.Earlier = "", false
	return conditions(f) == ""
}

// Selects reports whether an event that matches a filter selects its message for a replay or an erasure.
// Viewing a message must not bring it into a time range, so a read event counts only if the filter names its type.
func Selects(f *replay.Filter, e *replay.Event) bool {
	return e.Message != 0 && (e.Type != replay.Read || len(f.Types) > 0)
}

func (r *Request) vhost() string { return cmp.Or(r.VHost, r.Filter.VHost, "/") }

// job returns the record that starts a valid request's job, without its message count.
func (r *Request) job() record.ReplayStart {
	job := record.ReplayStart{
		Name: r.Name, Target: record.ToQueue, VHost: r.vhost(), Queue: r.Queue,
		Selection: cmp.Or(conditions(r.Filter), "all messages"), Rate: r.Rate, By: record.Actor{Operator: r.Operator}, Search: r.Search,
	}
	switch {
	case r.URL != "":
		job.Target = record.ToBroker
		job.URL, _ = publicURL(r.URL)
	case r.OriginalExchange:
		if job.Target = record.ToOriginalExchange; r.isUndo() {
			job.Exchange = r.Filter.Exchange
		}
	case r.BackFrom != "":
		job.Target = record.BackToSource
		job.Selection = strings.TrimSpace(fmt.Sprintf("dead letters in %q %s", r.BackFrom, conditions(r.Filter)))
	}
	if job.From = r.RemoveFrom; job.From != "" {
		job.Selection = strings.TrimSpace(fmt.Sprintf("messages taken off %q %s", job.From, conditions(r.Filter)))
	}
	return job
}

// conditionNames are the names to show for filter fields, where that is not just the field's name in lower case.
var conditionNames = map[string]string{"RoutingKey": "routing_key", "MessageID": "message_id", "CorrelationID": "correlation_id", "Types": "type", "Messages": "message"}

// conditionText formats a value as its command-line flag takes it.
func conditionText(value reflect.Value) string {
	if value.Kind() == reflect.Slice {
		return strings.ReplaceAll(strings.Trim(fmt.Sprint(value), "[]"), " ", ",")
	}
	return fmt.Sprint(value)
}

// conditions lists the fields that a filter sets, by reflection so that a new field is never missed. The expression is left out,
// since a job's record cannot be erased.
func conditions(f replay.Filter) string {
	var words []string
	searches := f.Where != ""
	f.Where = ""
	for field, value := range reflect.ValueOf(f).Fields() {
		if field.IsExported() && !value.IsZero() && (value.Kind() != reflect.Slice || value.Len() > 0) {
			words = append(words, fmt.Sprintf("%s=%q", cmp.Or(conditionNames[field.Name], strings.ToLower(field.Name)), conditionText(value)))
		}
	}
	if searches {
		words = append(words, record.WhereNotKept)
	}
	return strings.Join(words, " ")
}

// describeTarget says in words where a job's copies go.
func describeTarget(job *record.ReplayStart) string {
	where := fmt.Sprintf("in vhost %q", job.VHost)
	if job.Target == record.ToBroker {
		where = "at " + job.URL
	}
	switch {
	case job.Target == record.BackToSource:
		return "the queues that they died in, " + where
	case job.Exchange != "":
		return fmt.Sprintf("exchange %q %s, for the rest of their delays", job.Exchange, where)
	case job.Queue == "":
		return "their original exchanges " + where
	}
	return fmt.Sprintf("queue %q %s", job.Queue, where)
}
