package api

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

// parameters maps the names of a request's parameters to the fields that store them, so that one list serves both the
// client and the server. A field is a *string, *[]string, *bool, *uint64, *[]uint64 or *replay.When.
//
// Parameters are URL-encoded, which unlike JSON preserves every byte of a name.
type parameters map[string]any

// encode omits the fields that are zero.
func (p parameters) encode() url.Values {
	values := url.Values{}
	for name, field := range p {
		switch value := reflect.ValueOf(field).Elem(); {
		case value.IsZero() || fmt.Sprint(value) == "":
		case value.Kind() == reflect.Slice:
			for i := range value.Len() {
				values.Add(name, fmt.Sprint(value.Index(i)))
			}
		default:
			values.Set(name, fmt.Sprint(value))
		}
	}
	return values
}

// decode rejects unknown parameters. If it ignored them, a newer command would get the result of a different query.
func (p parameters) decode(values url.Values) (err error) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		text := values.Get(name)
		switch field := p[name].(type) {
		case nil:
			return fmt.Errorf("this broker does not know the parameter %q; %s", name, useSameVersion)
		case *[]string:
			*field = values[name]
			continue
		case *[]uint64:
			*field = make([]uint64, len(values[name]))
			for i := 0; i < len(*field) && err == nil; i++ {
				(*field)[i], err = decodeNumber(name, values[name][i])
			}
		case *string:
			*field = text
		case *bool:
			if *field, err = strconv.ParseBool(text); err != nil {
				err = fmt.Errorf("%s must be true or false, and not %.40q", name, text)
			}
		case *uint64:
			*field, err = decodeNumber(name, text)
		case *replay.When:
			*field, err = replay.ParseWhen(text, time.Now())
		}
		if slices.ContainsFunc(values[name], func(other string) bool { return other != text }) && !isList(p[name]) {
			return fmt.Errorf("the parameter %q is given with different values, and takes only one", name)
		}
		// An empty value is most often an unset variable in a script, and must not select everything.
		if text == "" {
			return fmt.Errorf("the parameter %q is empty; give it a value, or leave it out", name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isList(field any) bool { return reflect.TypeOf(field).Elem().Kind() == reflect.Slice }

// take decodes the parameters that p names, and removes them from values.
func (p parameters) take(values url.Values) error {
	own := maps.Clone(values)
	maps.DeleteFunc(own, func(name string, _ []string) bool { return p[name] == nil })
	maps.DeleteFunc(values, func(name string, _ []string) bool { return p[name] != nil })
	return p.decode(own)
}

func decodeNumber(name, text string) (uint64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("%s must be a whole number, and not %.40q", name, text)
	}
	return n, nil
}

// decoder returns the function that decodes a Q from the parameters that describe it.
func decoder[Q any](describe func(*Q) parameters) func(url.Values) (Q, error) {
	return func(values url.Values) (q Q, err error) {
		err = describe(&q).decode(values)
		return q, err
	}
}

var decodeNothing = decoder(func(*struct{}) parameters { return nil })

func pointParameters(at *replay.When) parameters { return parameters{"at": at} }

func scopeParameters(s *replay.Scope) parameters {
	return parameters{"vhost": &s.VHost, "queue": &s.Queue, "at": &s.At}
}

func selectorParameters(s *replay.Selector) parameters {
	return parameters{"message": &s.Message, "message_id": &s.MessageID, "correlation_id": &s.CorrelationID}
}

func changeParameters(c *Change) parameters {
	return parameters{
		"type": (*string)(&c.Type), "user": &c.User, "vhost": &c.VHost, "password": &c.Password, "operator": &c.Operator,
		"configure": &c.Rights.Configure, "write": &c.Rights.Write, "read": &c.Rights.Read, "tag": &c.Tags, "power": &c.Powers,
	}
}

// filterParameters leaves "type" and the parsing of "until" to its callers.
func filterParameters(f *replay.Filter, until *string) parameters {
	return parameters{
		"vhost": &f.VHost, "queue": &f.Queue, "exchange": &f.Exchange, "routing_key": &f.RoutingKey,
		"message_id": &f.MessageID, "correlation_id": &f.CorrelationID, "user": &f.User, "consumer": &f.Consumer,
		"since": &f.Since, "until": until, "where": &f.Where, "earlier": &f.Earlier,
		"message": &f.Messages, "cause": &f.Cause, "source": &f.Source,
	}
}

func encodeFilter(f replay.Filter) url.Values {
	until := f.Until.String()
	if f.Until.Record == 0 && until != "" {
		// The server extends "until" to the end of its last unit, such as the second. Nine digits prevent that.
		until = f.Until.Time.UTC().Format("2006-01-02T15:04:05.000000000Z")
	}
	values := filterParameters(&f, &until).encode()
	for _, t := range f.Types {
		values.Add("type", string(t))
	}
	return values
}

// decodeFilter decodes the filter of a query. An operation's filter parses "until" more strictly.
func decodeFilter(values url.Values) (replay.Filter, error) {
	return decodeFilterWith(values, replay.ParseUntil)
}

func decodeFilterWith(values url.Values, parseUntil func(string, time.Time) (replay.When, error)) (f replay.Filter, err error) {
	for _, t := range values["type"] {
		f.Types = append(f.Types, replay.Type(t))
	}
	values.Del("type")
	var until, search string
	p := filterParameters(&f, &until)
	p["search"] = &search
	if err = p.decode(values); err == nil && until != "" {
		f.Until, err = parseUntil(until, time.Now())
	}
	if err == nil && search != "" {
		err = f.AddSearch(search)
	}
	return f, err
}

// decodeEvents is decodeFilter with a cursor, "after", which is a record's number, a dot, and how many of its events to leave out.
func decodeEvents(values url.Values) (replay.Filter, error) {
	after, resumes := values.Get("after"), values.Has("after")
	values.Del("after")
	f, err := decodeFilter(values)
	if !resumes || err != nil {
		return f, err
	}
	before, behind, _ := strings.Cut(after, ".")
	record, recordErr := decodeNumber("after", before)
	events, eventsErr := decodeNumber("after", behind)
	if recordErr != nil || eventsErr != nil {
		return f, fmt.Errorf("after must be a record's number and a count of its events, such as 42.200, and not %.40q", after)
	}
	f.ResumeAfter(record, events)
	return f, nil
}

type topQuery struct {
	filter replay.Filter
	by     replay.Ranking
}

func decodeTop(values url.Values) (q topQuery, err error) {
	limit, limitErr := decodeNumber("limit", cmp.Or(values.Get("limit"), "10"))
	q.by = replay.Ranking{By: replay.Measure(values.Get("by")), Limit: int(limit)}
	values.Del("limit")
	values.Del("by")
	q.filter, err = decodeFilter(values)
	return q, errors.Join(err, limitErr)
}

// operationParameters has the operation's filter as one parameter, which is itself URL-encoded.
func operationParameters(op *Operation, filter *string) parameters {
	p := parameters{
		"verb": (*string)(&op.Verb), "name": &op.Name, "operator": &op.Operator, "reason": &op.Reason, "filter": filter, "all": &op.All,
		"as_of": &op.AsOf,
	}
	maps.Copy(p, replayParameters(&op.Request))
	return p
}

// parametersOf returns those that a verb acts on. To ignore another, such as a filter, would do more than was asked.
func parametersOf(verb Verb) (names []string, known bool) {
	switch verb {
	case PlanReplay, StartReplay, RunReplay:
		return slices.AppendSeq([]string{"filter", "all", "name"}, maps.Keys(replayParameters(new(republish.Request)))), true
	case PlanDiscard, Discard:
		return []string{"filter", "all", "reason", "as_of"}, true
	case PlanErasure, Erase, Pause:
		return []string{"filter", "reason"}, true
	case Unpark, Resume:
		return []string{"filter"}, true
	case PlaceHold:
		return []string{"name", "reason"}, true
	case ShowReplay, AwaitReplay, CancelReplay, ReleaseHold:
		return []string{"name"}, true
	case ListReplays, ListHolds, PlanSalvage, Salvage, ShowRetention, ApplyRetention:
		return nil, true
	}
	return nil, false
}

func encodeOperation(op Operation) url.Values {
	return operationParameters(&op, new(encodeFilter(op.Filter).Encode())).encode()
}

func decodeOperation(values url.Values) (op Operation, err error) {
	var encoded string
	if err := operationParameters(&op, &encoded).decode(values); err != nil {
		return op, err
	}
	if taken, known := parametersOf(op.Verb); known {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			// Nodes that write format 1 send these two with every verb.
			unset := name == "rate" && op.Rate == 0 || name == "to_original_exchange" && !op.OriginalExchange
			if name != "verb" && name != "operator" && !unset && !slices.Contains(taken, name) {
				return op, fmt.Errorf("the verb %s does not take the parameter %q", op.Verb, name)
			}
		}
	}
	filter, err := url.ParseQuery(encoded)
	if err == nil {
		op.Filter, err = decodeFilterWith(filter, replay.ParseCutoff)
	}
	return op, err
}
