package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// writePatience is how long a client of the HTTP port may leave an answer unread.
const writePatience = time.Minute

// Login is a user who has logged in on the HTTP port.
type Login struct {
	Name string
	// Credential is the user's record at the login. A new password or new tags replace it.
	Credential    record.Number
	Administrator bool
}

type loginKey struct{}

// As returns the context of a request that a user makes of one of the [Routes].
func As(ctx context.Context, login Login) context.Context {
	return context.WithValue(ctx, loginKey{}, login)
}

// guarded is a host that answers only within the rights of a request's Login.
// A request without one has none.
type guarded struct{ served }

// routes has handlers by their patterns.
type routes map[string]http.Handler

// Routes returns the handlers for the HTTP port, by method and path. docs/openapi.yaml describes them.
func Routes(base *engine.Node, services Services) map[string]http.Handler {
	n := guarded{served{base, services.Lookups, services.Cluster}}
	all := sharedRoutes(n, services)
	all["GET "+pathCluster] = answerStatus(n, services.Cluster)
	all["GET "+pathEvents] = answer(n, decodeQuestion, func(ctx context.Context, s Source, f replay.Filter, out *stream[replay.Event]) error {
		return s.Events(ctx, f, out.send)
	})
	return all
}

func sourceFor(r *http.Request, n host, progress func(replay.Progress)) Source {
	if socket, ok := n.(served); ok {
		return &audited{running(n, progress), socketReads(socket, operatorOf(r))}
	}
	login, _ := r.Context().Value(loginKey{}).(Login)
	return &confined{all: running(n, progress), host: n, login: login, reads: readLog{node: n, operator: login.Name}, progress: progress}
}

// impatient gives each write its own deadline, since a whole answer may take any time.
type impatient struct{ http.ResponseWriter }

func (w impatient) Write(p []byte) (int, error) {
	response := http.NewResponseController(w.ResponseWriter)
	_ = response.SetWriteDeadline(time.Now().Add(writePatience))
	n, err := w.ResponseWriter.Write(p)
	return n, errors.Join(err, response.Flush(), response.SetWriteDeadline(time.Time{}))
}

// newRemoteClient returns the Source for another machine's HTTP port. No error of its shows the password.
func newRemoteClient(server, password string, progress func(replay.Progress)) (*client, error) {
	u, err := url.Parse(server)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the server's URL must be like https://USER@HOST:PORT, with its special characters escaped")
	}
	if u.User == nil {
		u.User = url.User("guest")
	}
	if _, given := u.User.Password(); !given {
		if password == "" && u.User.Username() == "guest" {
			password = "guest"
		}
		if password == "" {
			return nil, fmt.Errorf("give the password of %q in SPOOR_PASSWORD, or in the URL", u.User.Username())
		}
		u.User = url.UserPassword(u.User.Username(), password)
	}
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &client{http: &http.Client{CheckRedirect: stay}, base: strings.TrimSuffix(u.String(), "/"), progress: progress, remote: true}, nil
}
