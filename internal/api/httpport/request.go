package httpport

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spoormq/spoor/internal/broker"
)

// A Request is a request whose user has logged in and may use its route.
type Request struct {
	*http.Request
	Writer http.ResponseWriter
	// Params are the path's parameters, by the names that the route gives them.
	Params map[string]string
	// BodyBytes is the whole body of a PUT or a POST. It is valid until the handler returns.
	BodyBytes []byte
	User      broker.UserInfo
	// IsOperator means that User is not one of the broker's, but stands for whoever may use the data directory.
	IsOperator bool
	// Cleanup is called after the response has been written. A handler may replace it.
	Cleanup func()
}

// A handler returns one of these types, or nil for 204, or any other value to send it as JSON with 200.
type (
	// Response has a status of the handler's choice. A nil Body is left out.
	Response struct {
		Status int
		Body   any
	}
	// Streamed writes JSON that may be too large to keep in memory.
	Streamed func(io.Writer) error
	// Written means that the handler has written the response itself.
	Written struct{}
)

// Reply writes the response. An error that is not an [Error] is sent as 503.
func (req *Request) Reply(result any, err error) {
	if _, done := result.(Written); done {
		return
	}
	w := req.Writer
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ClientTimeout))
	response, ok := result.(Response)
	switch {
	case err != nil:
		e, ok := errors.AsType[*Error](err)
		if !ok {
			e = Unavailable(err.Error())
		}
		response = Response{e.Status, e.Body}
	case result == nil:
		response = Response{Status: http.StatusNoContent}
	case !ok:
		response = Response{http.StatusOK, result}
	}
	if response.Body != nil {
		w.Header().Set("Content-Type", "application/json")
	}
	w.WriteHeader(response.Status)
	switch body := response.Body.(type) {
	case nil:
	case Streamed:
		out := bufio.NewWriter(w)
		if body(out) != nil || out.Flush() != nil {
			// Abort the connection, so that the client cannot mistake a partial response for a complete one.
			panic(http.ErrAbortHandler)
		}
	default:
		// This fails only if the client has disconnected.
		_ = json.NewEncoder(w).Encode(body)
	}
}

// An Error is an error response. As in RabbitMQ, its body has the message in "reason".
type Error struct {
	Status int
	Body   map[string]any
}

func (e *Error) Error() string { return fmt.Sprint(e.Body["reason"]) }

// Errorf returns an Error whose field "error" is kind.
func Errorf(status int, kind, format string, args ...any) *Error {
	return &Error{status, map[string]any{"error": kind, "reason": fmt.Sprintf(format, args...)}}
}

// ErrNotFound is RabbitMQ's 404.
var ErrNotFound error = Errorf(http.StatusNotFound, "Object Not Found", "Not Found")

// BadRequest returns a 400.
func BadRequest(format string, args ...any) error {
	return Errorf(http.StatusBadRequest, "bad_request", format, args...)
}

// Unauthorized returns a 401, which RabbitMQ also uses where 403 would be usual.
func Unauthorized(reason string) error {
	return Errorf(http.StatusUnauthorized, "not_authorised", "%s", reason)
}

// Unavailable returns a 503.
func Unavailable(reason string) *Error {
	return Errorf(http.StatusServiceUnavailable, "unavailable", "%s", reason)
}
