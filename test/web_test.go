package test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// A webUser is one user of a broker's HTTP API.
type webUser struct {
	*broker
	as login
}

func (b *broker) web(as login) webUser { return webUser{b, as} }

// hole is the same user through rabbit-hole.
func (w webUser) hole() *rabbithole.Client {
	w.t.Helper()
	c, err := rabbithole.NewClient("http://"+w.HTTP, w.as.user, w.as.password)
	require.NoError(w.t, err)
	c.SetTimeout(harness.Timeout)
	return c
}

// try returns an answer's status and body. headers are names and values in turn.
func (w webUser) try(method, path, body string, headers ...string) (int, string) {
	w.t.Helper()
	return w.request(method, "/api/"+path, body, headers...)
}

// request is try for any path of the port.
func (w webUser) request(method, path, body string, headers ...string) (int, string) {
	w.t.Helper()
	request, err := http.NewRequestWithContext(w.t.Context(), method, "http://"+w.HTTP+path, strings.NewReader(body))
	require.NoError(w.t, err)
	if w.as.user != "" {
		request.SetBasicAuth(w.as.user, w.as.password)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := (&http.Client{Timeout: harness.Timeout}).Do(request)
	require.NoError(w.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(w.t, err)
	return response.StatusCode, string(text)
}

// expect requires a status, and returns the body.
func (w webUser) expect(status int, method, path, body string, headers ...string) string {
	w.t.Helper()
	got, text := w.try(method, path, body, headers...)
	require.Equal(w.t, status, got, "%s %s as %s: %s", method, path, w.as.user, text)
	return text
}

func (w webUser) get(path string) string {
	w.t.Helper()
	return w.expect(http.StatusOK, http.MethodGet, path, "")
}

// change requires any status of success.
func (w webUser) change(method, path, body string) {
	w.t.Helper()
	status, text := w.try(method, path, body)
	require.Less(w.t, status, http.StatusMultipleChoices, "%s %s as %s: %s", method, path, w.as.user, text)
}

// quickHash is RabbitMQ's hash of the password "secret", which is quick to check.
var quickHash = rabbithole.Base64EncodedSaltedPasswordHashSHA256("secret")

// enrol adds a user with all of a virtual host's queues and exchanges, and with these history permissions.
func (b *broker) enrol(name, tags, vhost, powers string) webUser {
	b.t.Helper()
	b.web(guest).change(http.MethodPut, "users/"+name, `{"password_hash":"`+quickHash+`","tags":"`+tags+`"}`)
	w := b.web(login{name, "secret", vhost})
	w.empower(vhost, powers)
	return w
}

func (w webUser) empower(vhost, powers string) {
	w.t.Helper()
	w.web(guest).change(http.MethodPut, "permissions/"+url.PathEscape(vhost)+"/"+w.as.user, `{"configure":".*","write":".*","read":".*","powers":"`+powers+`"}`)
}

// spawn starts a command that queries over HTTP.
func (w webUser) spawn(args ...string) *harness.Process {
	w.t.Helper()
	return harness.Spawn(w.t, "", append(args, "--server", "http://"+w.as.user+":"+w.as.password+"@"+w.HTTP)...)
}

func (w webUser) run(args ...string) string {
	w.t.Helper()
	r := w.spawn(args...).Wait()
	require.Zero(w.t, r.Status, "%v as %s: %s", args, w.as.user, r.Stderr)
	return r.Stdout
}

// items returns the items of a history response, which must be complete.
func (w webUser) items(path string) (all []map[string]any) {
	w.t.Helper()
	frames := harness.DecodeLines[struct {
		Item map[string]any
		Done bool
	}](w.t, w.get("history/"+path))
	require.True(w.t, frames[len(frames)-1].Done)
	for _, f := range frames {
		if f.Item != nil {
			all = append(all, f.Item)
		}
	}
	return all
}

// operation is the body of a request to history/operations. more are names and values in turn.
func operation(verb, filter string, more ...string) string {
	values := url.Values{"verb": {verb}}
	if filter != "" {
		values.Set("filter", filter)
	}
	for i := 0; i < len(more); i += 2 {
		values.Set(more[i], more[i+1])
	}
	return values.Encode()
}

var asForm = []string{"Content-Type", "application/x-www-form-urlencoded"}

func (w webUser) operate(status int, body string) string {
	w.t.Helper()
	return w.expect(status, http.MethodPost, "history/operations", body, asForm...)
}

func (w webUser) decode(text string) (v map[string]any) {
	w.t.Helper()
	require.NoError(w.t, json.Unmarshal([]byte(text), &v), text)
	return v
}
