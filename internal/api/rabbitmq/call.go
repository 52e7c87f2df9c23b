package rabbitmq

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// A call is one request under way.
type call struct {
	*API
	w http.ResponseWriter
	r *http.Request
	// names are those in the path, by what the route calls them.
	names map[string]string
	body  []byte
	user  broker.UserInfo

	holding holding
}

type object = map[string]any

// These are the answers that are no plain JSON value.
type (
	// created is 201 if it is true, and else 204, as nil is.
	created bool
	// reported is created with something to tell: 201 or 200, and a body.
	reported struct {
		isNew bool
		body  any
	}
	// streamed writes JSON that may be too long to hold.
	streamed func(io.Writer) error
	// written is an answer that the handler has given itself.
	written struct{}
)

// A refusal is an answer with an error's status.
type refusal struct {
	status int
	body   object
}

func (r *refusal) Error() string { return fmt.Sprint(r.body["reason"]) }

func refuse(status int, kind, format string, args ...any) error {
	return &refusal{status, object{"error": kind, "reason": fmt.Sprintf(format, args...)}}
}

var errNotFound = refuse(http.StatusNotFound, "Object Not Found", "Not Found")

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, "bad_request", format, args...)
}

// unauthorised is 401 and not 403, as in RabbitMQ.
func unauthorised(reason string) error {
	return refuse(http.StatusUnauthorized, "not_authorised", "%s", reason)
}

// refusalFor gives the broker's errors their status.
func refusalFor(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	if e, ok := errors.AsType[*wire.Error](err); ok {
		_, reason, _ := strings.Cut(e.Text, " - ")
		switch e.Code {
		case wire.AccessRefused, wire.NotAllowed:
			return refusalFor(unauthorised(reason))
		case wire.NotFound:
			return refusalFor(refuse(http.StatusNotFound, "not_found", "%s", reason))
		}
		return refusalFor(badRequest("%s", reason))
	}
	switch {
	case errors.Is(err, broker.ErrInvalid), errors.Is(err, broker.ErrExists):
		return refusalFor(badRequest("%v", err))
	case errors.Is(err, broker.ErrNotFound):
		return refusalFor(refuse(http.StatusNotFound, "Object Not Found", "%v", err))
	}
	return refusalFor(refuse(http.StatusServiceUnavailable, "unavailable", "%v", err))
}

func (c *call) reply(answer any, err error) {
	if _, done := answer.(written); done {
		return
	}
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(patience))
	status := http.StatusOK
	if err != nil {
		r := refusalFor(err)
		status, answer = r.status, r.body
	} else if o, ok := answer.(object); ok {
		answer = c.selection().apply(o)
	} else if r, ok := answer.(reported); ok {
		status, answer = map[bool]int{true: http.StatusCreated, false: http.StatusOK}[r.isNew], r.body
	}
	switch answer := answer.(type) {
	case nil:
		c.w.WriteHeader(http.StatusNoContent)
	case created:
		c.w.WriteHeader(map[created]int{true: http.StatusCreated, false: http.StatusNoContent}[answer])
	case streamed:
		c.w.Header().Set("Content-Type", "application/json")
		out := bufio.NewWriter(c.w)
		if answer(out) != nil || out.Flush() != nil {
			// Half an answer must not pass for a whole one.
			panic(http.ErrAbortHandler)
		}
	default:
		c.w.Header().Set("Content-Type", "application/json")
		c.w.WriteHeader(status)
		// It fails only if the client has gone.
		_ = json.NewEncoder(c.w).Encode(answer)
	}
}

// decode reads the body, in which unknown fields are passed over as RabbitMQ does. No body is an empty object.
func (c *call) decode(v any) error {
	text := bytes.TrimSpace(bytes.TrimPrefix(c.body, []byte("\ufeff")))
	if len(text) == 0 {
		return nil
	}
	if err := decodeJSON(text, v); err != nil {
		return badRequest("the body is not the JSON that this route takes: %v", err)
	}
	return nil
}

// decodeJSON keeps numbers exact.
func decodeJSON(text []byte, v any) error {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if err := d.Decode(v); err != nil {
		return err
	}
	if d.InputOffset() < int64(len(text)) {
		return errors.New("more follows the value")
	}
	return nil
}

// safeguards reads the booleans in a query that hold a change back. Any other
// parameter is refused, since a safeguard that is misspelt must not pass for an absent one.
func (c *call) safeguards(known map[string]*bool) error {
	query, err := url.ParseQuery(c.r.URL.RawQuery)
	if err != nil {
		return badRequest("the query: %v", err)
	}
	for name := range query {
		if known[name] == nil {
			return badRequest("this route has no parameter %q; it takes %s", name, strings.Join(slices.Sorted(maps.Keys(known)), " and "))
		}
		if *known[name], err = strconv.ParseBool(query.Get(name)); err != nil {
			return badRequest("%s must be true or false", name)
		}
	}
	return nil
}

// A flag is a boolean, which scripts also send as a string.
type flag bool

func (f *flag) UnmarshalJSON(text []byte) error {
	return json.Unmarshal(bytes.Trim(text, `"`), (*bool)(f))
}

// tags are a list, or a string with commas between them.
type tags []string

func (t *tags) UnmarshalJSON(text []byte) error {
	var joined string
	if json.Unmarshal(text, &joined) != nil {
		return json.Unmarshal(text, (*[]string)(t))
	}
	*t = tags{}
	for tag := range strings.SplitSeq(joined, ",") {
		if tag = strings.TrimSpace(tag); tag != "" {
			*t = append(*t, tag)
		}
	}
	return nil
}

func (c *call) look(f func(*broker.Broker)) error { return c.node.Look(c.r.Context(), f) }

// do waits for the step's commit even if the client has gone, since the step has happened anyway.
func (c *call) do(f func(*broker.Broker) error) error {
	return c.node.Do(context.WithoutCancel(c.r.Context()), f)
}

// put makes a change, which reports whether it has added something.
func (c *call) put(f func(*broker.Broker) (isNew bool, err error)) (any, error) {
	var isNew bool
	err := c.do(func(b *broker.Broker) (err error) {
		isNew, err = f(b)
		return err
	})
	return created(isNew), err
}

func (c *call) by() record.Actor { return record.Actor{Operator: c.user.Name} }

// visit carries out AMQP methods in the path's virtual host, with the user's rights.
func (c *call) visit(b *broker.Broker, methods ...wire.Method) ([]broker.Effect, error) {
	commands := make([]broker.Command, len(methods))
	for i, m := range methods {
		commands[i].Method = m
	}
	return b.Visit(c.visitor(), commands...)
}

func (c *call) visitor() record.ConnectionOpen {
	return record.ConnectionOpen{VHost: c.names["vhost"], User: c.user.Name, Address: c.r.RemoteAddr, Name: "HTTP API"}
}

// orNull returns nil for a zero value.
func orNull[T comparable](v T) any {
	if v == *new(T) {
		return nil
	}
	return v
}
