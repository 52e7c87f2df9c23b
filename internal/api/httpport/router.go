package httpport

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// MaxNameSize is the longest name that AMQP can carry, in bytes.
const MaxNameSize = 255

// A Route connects a method and a path to a handler.
type Route struct {
	Method string
	// Path has literal segments, and {parameters} that match any segment but an empty one. A {vhost} must exist, and
	// the user must have access to it. A {host} is a virtual host that need not exist.
	Path    string
	Role    Role
	Handler Handler
	// MaxBody limits the request's body, in bytes. Zero means DefaultMaxBody.
	MaxBody int64
	// Expensive limits how many such requests one user may have in progress.
	Expensive bool
	// NodeLocal means that the response is about the node that the client called, so no other node may give it.
	NodeLocal bool
	// ForOperator means that [Server.ServeOperator] serves it too.
	ForOperator bool

	segments []string
}

// A Handler returns the arguments for [Request.Reply].
type Handler func(*Request) (any, error)

func splitPath(path string) []string {
	return strings.Split(strings.TrimSuffix(strings.TrimPrefix(path, "/api/"), "/"), "/")
}

// findRoute returns the first route that matches, and sets the request's Params.
//
// [http.ServeMux] cannot do this. It unescapes the default virtual host, %2F, to "/", takes that for a trailing slash,
// and matches no wildcard with it. It also panics on patterns that overlap, as several of RabbitMQ's do, and its 404
// and 405 responses are not JSON.
func (s *Server) findRoute(req *Request) (*Route, error) {
	segments := splitPath(req.URL.EscapedPath())
	for i := range segments {
		// EscapedPath is always valid.
		segments[i], _ = url.PathUnescape(segments[i])
	}
	var allowed []string
	for i := range s.routes {
		r := &s.routes[i]
		if !r.matches(segments) || req.IsOperator && !r.ForOperator {
			continue
		}
		if r.Method == req.Method || r.Method == http.MethodGet && req.Method == http.MethodHead {
			return r, req.setParams(r, segments)
		}
		allowed = append(allowed, r.Method)
	}
	if allowed == nil {
		return nil, ErrNotFound
	}
	req.Writer.Header().Set("Allow", strings.Join(allowed, ", "))
	return nil, Errorf(http.StatusMethodNotAllowed, "method_not_allowed", "use %s", strings.Join(allowed, " or "))
}

func (r *Route) matches(segments []string) bool {
	return slices.EqualFunc(r.segments, segments, func(want, got string) bool { return want == got || want[0] == '{' && got != "" })
}

// setParams rejects line breaks, so that no parameter is ever [broker.Any].
func (req *Request) setParams(r *Route, segments []string) error {
	req.Params = map[string]string{}
	for i, pattern := range r.segments {
		if pattern[0] != '{' {
			continue
		}
		what, name := strings.Trim(pattern, "{}"), segments[i]
		// A binding's key is an escaped routing key plus a hash, so it may be longer.
		if len(name) > MaxNameSize && what != "key" || !utf8.ValidString(name) || strings.ContainsAny(name, "\r\n") {
			return BadRequest("the %s in the path must be up to %d bytes of UTF-8 with no line break", what, MaxNameSize)
		}
		if (what == "exchange" || what == "source") && name == "amq.default" {
			name = ""
		}
		req.Params[what] = name
	}
	return nil
}
