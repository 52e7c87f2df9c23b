package api

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/spoormq/spoor/replay"
)

// A request's parameters are URL-encoded, which unlike JSON keeps every byte
// of a name. Its answer is a stream of frames, one JSON object a line (but see
// packedEvent). The last frame says how it ended, so an answer that was cut
// short is never taken for a whole one.
const (
	pathEvents   = "/api/history/events"
	pathFollow   = "/api/history/events/follow"
	pathState    = "/api/history/state"
	pathMessages = "/api/history/messages"
	pathAccess   = "/api/access"
	pathVerify   = "/api/verify"
	pathChanges  = "/api/changes"
)

// streamBuffer is how many bytes of an answer either end handles at a time.
const streamBuffer = 256 << 10

// A frame has one of its fields set.
type frame[T any] struct {
	Item     *T               `json:"item,omitempty"`
	Progress *replay.Progress `json:"progress,omitempty"`
	Error    string           `json:"error,omitempty"`
	// Stopped is ErrStopped.
	Stopped bool `json:"stopped,omitempty"`
	Done    bool `json:"done,omitempty"`
}

// parameters ties the names of a request's parameters to the fields that hold
// them, for writing and for reading.
type parameters map[string]*string

func (p parameters) encode() url.Values {
	values := url.Values{}
	for name, field := range p {
		if *field != "" {
			values.Set(name, *field)
		}
	}
	return values
}

// decode refuses a parameter that it does not know: a newer command must not
// get an answer to less than it asked.
func (p parameters) decode(values url.Values) error {
	for name := range values {
		if p[name] == nil {
			return fmt.Errorf("this broker does not know the parameter %q; use the spoor that it runs", name)
		}
		// An empty value is most often an unset variable in a script, and must not select everything.
		if *p[name] = values.Get(name); *p[name] == "" {
			return fmt.Errorf("the parameter %q is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}

func scopeParameters(s *replay.Scope, at *string) parameters {
	return parameters{"vhost": &s.VHost, "queue": &s.Queue, "at": at}
}

func encodeScope(s replay.Scope) url.Values { return scopeParameters(&s, new(s.At.String())).encode() }

func decodeWhen(text string) (replay.When, error) {
	if text == "" {
		return replay.When{}, nil
	}
	return replay.ParseWhen(text, time.Now())
}

func filterParameters(f *replay.Filter, since, until *string) parameters {
	return parameters{
		"vhost": &f.VHost, "queue": &f.Queue, "exchange": &f.Exchange, "routing_key": &f.RoutingKey,
		"message_id": &f.MessageID, "correlation_id": &f.CorrelationID, "user": &f.User, "consumer": &f.Consumer,
		"since": since, "until": until, "where": &f.Where,
	}
}

func encodeFilter(f replay.Filter) url.Values {
	until := f.Until.String()
	if f.Until.Record == 0 && until != "" {
		// With all of its digits, a time has no unit left to cover.
		until = f.Until.Time.UTC().Format("2006-01-02T15:04:05.000000000Z")
	}
	values := filterParameters(&f, new(f.Since.String()), &until).encode()
	for _, t := range f.Types {
		values.Add("type", string(t))
	}
	if f.Earlier {
		values.Set("earlier", "true")
	}
	return values
}

// decodeQuestion reads the filter of a question, and decodeFilter that of an operation.
func decodeQuestion(values url.Values) (replay.Filter, error) {
	return decodeFilterWith(values, replay.ParseUntil)
}

func decodeFilter(values url.Values) (replay.Filter, error) {
	return decodeFilterWith(values, replay.ParseCutoff)
}

func decodeFilterWith(values url.Values, parseUntil func(string, time.Time) (replay.When, error)) (f replay.Filter, err error) {
	for _, t := range values["type"] {
		f.Types = append(f.Types, replay.Type(t))
	}
	values.Del("type")
	since, until, earlier := "", "", "false"
	known := filterParameters(&f, &since, &until)
	known["earlier"] = &earlier
	if err = known.decode(values); err == nil {
		f.Earlier, err = decodeFlag("earlier", earlier)
	}
	if err == nil {
		f.Since, err = decodeWhen(since)
	}
	if err == nil && until != "" {
		f.Until, err = parseUntil(until, time.Now())
	}
	return f, err
}

func decodeScope(values url.Values) (s replay.Scope, err error) {
	var at string
	if err = scopeParameters(&s, &at).decode(values); err == nil {
		s.At, err = decodeWhen(at)
	}
	return s, err
}

func changeParameters(c *Change) parameters {
	return parameters{
		"type": (*string)(&c.Type), "user": &c.User, "vhost": &c.VHost, "password": &c.Password, "operator": &c.Operator,
		"configure": &c.Rights.Configure, "write": &c.Rights.Write, "read": &c.Rights.Read,
	}
}

func encodeChange(c Change) url.Values {
	values := changeParameters(&c).encode()
	values["tag"], values["power"] = c.Tags, c.Powers
	return values
}

func decodeChange(values url.Values) (c Change, err error) {
	c.Tags, c.Powers = values["tag"], values["power"]
	values.Del("tag")
	values.Del("power")
	err = changeParameters(&c).decode(values)
	return c, err
}

func decodeNothing(values url.Values) (struct{}, error) {
	return struct{}{}, parameters{}.decode(values)
}

func decodeNumber(name, text string) (uint64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("%s must be a whole number, and not %.40q", name, text)
	}
	return n, nil
}

func decodeFlag(name, text string) (bool, error) {
	flag, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%s must be true or false, and not %.40q", name, text)
	}
	return flag, nil
}
