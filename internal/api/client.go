package api

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/replay"
)

// These bound how much of a refusal is shown, in bytes: of a broker's, which may
// list a file's problems, and of one in another form, such as a proxy's page.
const (
	maxReason  = 1 << 20
	maxRefusal = 4096
)

// client is the Source that asks a running broker.
type client struct {
	http     *http.Client
	base     string
	progress func(replay.Progress)
	// remote means that it asks the HTTP port, and not the socket.
	remote bool
	// operator is who asks on the socket.
	operator string
}

func newClient(dataDir string, progress func(replay.Progress)) *client {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, dataDir) },
	}
	return &client{http: &http.Client{Transport: transport}, base: "http://" + datadir.SocketName, progress: progress}
}

func (c *client) Events(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	if c.remote {
		return list(ctx, c, pathEvents, encodeFilter(f), visit)
	}
	return list(ctx, c, pathEvents, encodeFilter(f), func(p packedEvent) error { return visit(p.unpack()) })
}

func (c *client) Follow(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	return list(ctx, c, pathFollow, encodeFilter(f), visit)
}

func (c *client) State(ctx context.Context, scope replay.Scope) (*replay.State, error) {
	return get[replay.State](ctx, c, pathState, encodeScope(scope))
}

func (c *client) Messages(ctx context.Context, scope replay.Scope, visit func(replay.Message) error) error {
	return list(ctx, c, pathMessages, encodeScope(scope), visit)
}

func (c *client) Access(ctx context.Context) (*replay.Access, error) {
	return get[replay.Access](ctx, c, pathAccess, nil)
}

func (c *client) Apply(ctx context.Context, change Change) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base+pathChanges, strings.NewReader(encodeChange(change).Encode()))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return exchange(c, request, func(struct{}) error { return nil })
}

func get[T any](ctx context.Context, c *client, path string, query url.Values) (result *T, err error) {
	err = list(ctx, c, path, query, func(item T) error {
		result = &item
		return nil
	})
	if err == nil && result == nil {
		err = errors.New("the broker's answer is empty")
	}
	return result, err
}

func list[T any](ctx context.Context, c *client, path string, query url.Values, visit func(T) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+path+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	return exchange(c, request, visit)
}

// send returns an answer whose body the caller must close. A refusal that is not in frames is an error.
func (c *client) send(request *http.Request) (*http.Response, error) {
	if !c.remote {
		request.Header.Set(headerOperator, url.QueryEscape(c.operator))
	}
	response, err := c.http.Do(request)
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return nil, fmt.Errorf("the certificate of %s is from an unknown authority; name that authority's PEM file in SSL_CERT_FILE", request.URL.Host)
	}
	if err != nil && c.remote && request.Context().Err() == nil {
		return nil, fmt.Errorf("no broker answers at %s: %s", request.URL.Host, errors.Unwrap(err).Error())
	}
	if err != nil {
		return nil, brokenOff(request.Context(), errors.Unwrap(err))
	}
	if response.Header.Get(cluster.HeaderStale) != "" && c.progress != nil {
		c.progress(replay.Progress{Note: "this node is cut off from its cluster's leader or behind it, so the answer may lack the latest events"})
	}
	if kind := response.Header.Get("Content-Type"); response.StatusCode == http.StatusOK || kind == typeGob || kind == typeLines {
		return response, nil
	}
	defer response.Body.Close()
	return nil, refusalIn(response)
}

// A refusal is an answer with an error's status, and no frames.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

func refusalIn(response *http.Response) refusal {
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxReason))
	var body struct{ Reason string }
	if _ = json.Unmarshal(text, &body); body.Reason == "" {
		body.Reason = string(text[:min(len(text), maxRefusal)])
	} else if response.StatusCode == http.StatusBadRequest {
		// A mistake reads as it does on the broker's own machine.
		return refusal{response.StatusCode, body.Reason}
	}
	if response.StatusCode == http.StatusUnauthorized {
		body.Reason += "; check the URL's user, SPOOR_PASSWORD, and the user's tags (spoor user tag)"
	}
	return refusal{response.StatusCode, fmt.Sprintf("the broker answered %s: %s", response.Status, body.Reason)}
}

// exchange sends a request, and visits the items of its answer as they come.
func exchange[T any](c *client, request *http.Request, visit func(T) error) error {
	response, err := c.send(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for decode := decoderFor[T](bufio.NewReaderSize(response.Body, streamBuffer)); ; {
		var f frame[T]
		switch err := decode(&f); {
		case err != nil:
			return brokenOff(request.Context(), err)
		case f.Item != nil:
			if err := visit(*f.Item); err != nil {
				return err
			}
		case f.Progress != nil && c.progress != nil:
			c.progress(*f.Progress)
		case f.Error != "":
			return errors.New(f.Error)
		case f.Stopped:
			return ErrStopped
		case f.Done:
			return nil
		}
	}
}

// brokenOff does not wrap its cause, which callers would take for an error of their own output.
func brokenOff(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.New("the broker's answer broke off, as it does when the broker dies; ask again: " + cause.Error())
}
