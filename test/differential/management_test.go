//go:build differential

package differential

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// absentFields are those of RabbitMQ's that Spoor leaves out, or gives another type. docs/http.md says why.
var absentFields = fieldPattern(
	// Erlang's, and those of RabbitMQ's storage and plugins.
	`garbage_collection|reductions\w*|gc_\w+|context_switches\w*|metrics_gc_queue_length|net_ticktime|crypto_lib_version|cowboy_opts|socket_opts`,
	`(io|mnesia|msg_store|queue_index|ra)_\w+|disk_(reads|writes)\w*|storage_version|cached_segments|pending_raft_commands|open_files|readers|segments`,
	`applications|enabled_plugins|callbacks|(experiment|require)_level|messages?_\w*(ram|paged_out|persistent)`,
	// Figures that Spoor does not keep.
	`(recv|send)_(cnt|oct|pend)\w*|sockets_\w+|(disk_free|fd_used|mem_used|proc_used)_details|samples|avg|avg_rate|sample_retention_policies`,
	`message_bytes(_unacknowledged|_dlx)?|messages_ready_(high|normal|returned)|consumer_(capacity|utilisation)|idle_since|publishers`,
	`ssl_\w+|peer_cert_\w+|user_who_performed_action`,
)

// absentPaths are like absentFields, by the start of a route, for names that elsewhere must be there.
var absentPaths = map[string]*regexp.Regexp{
	"queues":            fieldPattern(`x-queue-type|memory`),
	"nodes":             fieldPattern(`(connection|channel|queue)_(created|closed|declared|deleted)\w*|auth_mechanisms|contexts|config_files|log_files|db_dir`),
	"definitions":       absentFromDefinitions,
	"all-configuration": absentFromDefinitions,
	"health":            fieldPattern(`missing`),
}

// The last two are those of a single virtual host.
var absentFromDefinitions = regexp.MustCompile(`^\.(rabbit|product_|original_|explanation|vhosts.*default_queue_type|metadata|description)`)

// mayLack reports whether Spoor may omit a field. It also ignores an error's reason, which in RabbitMQ may
// be a list.
func (r apiRequest) mayLack(path string) bool {
	own := absentPaths[regexp.MustCompile(`^[\w-]+`).FindString(r.path)]
	return absentFields.MatchString(path) || own != nil && own.MatchString(path) || strings.HasPrefix(path, ".reason")
}

// brokerSpecificFields are the fields whose values are not compared.
var brokerSpecificFields = fieldPattern(
	`rate`, `connected_at`, `peer_port`, `port`, `error`,
)

// fieldPattern matches the paths that have one of these names in them.
func fieldPattern(names ...string) *regexp.Regexp {
	return regexp.MustCompile(`\.(` + strings.Join(names, "|") + `)($|[.\[])`)
}

func TestManagementAPI(t *testing.T) {
	script, err := os.ReadFile("testdata/management.txt")
	require.NoError(t, err)
	b, peer := harness.Start(t), locate(t, *rabbitURL, func() string { return startRabbitMQ(t) })
	unique := strings.ToLower(rand.Text()[:8])
	spoor := newAPIClient(t, b.AMQP, b.HTTP, unique)
	rabbit := newAPIClient(t, net.JoinHostPort(peer.Host, strconv.Itoa(peer.Port)), net.JoinHostPort(peer.Host, strconv.Itoa(peer.Port+managementOffset)), unique)

	var paths, lesserTags []string
	for number, line := range strings.Split(string(script), "\n") {
		switch {
		case line == "" || line[0] == '#':
		case line == "roles":
			lesserTags = []string{"management", "monitoring", "policymaker"}
		case line == "connect":
			spoor.connect()
			rabbit.connect()
		default:
			r := parseAPIRequest(t, line)
			paths = append(paths, r.path)
			if differences := r.compare(spoor, rabbit, lesserTags); differences != nil {
				t.Errorf("line %d: %s\n\t%s", number+1, line, strings.Join(differences, "\n\t"))
			}
		}
	}
	requireReferenceCovered(t, rabbit, paths)
}

// requireReferenceCovered reads the reference that RabbitMQ serves. The routes under stream/ are a plugin's.
func requireReferenceCovered(t *testing.T, rabbit *apiClient, paths []string) {
	_, reference := rabbit.send(apiRequest{method: http.MethodGet, path: "index.html"})
	routes := regexp.MustCompile(`(?:class="path">|<br/>\s*)/api/((?:[\w/-]|<i>[\w-]+</i>)+)`).FindAllSubmatch(reference, -1)
	require.Greater(t, len(routes), 90)
	for _, route := range routes {
		pattern := regexp.MustCompile("^" + regexp.MustCompile(`<i>.*?</i>`).ReplaceAllString(string(route[1]), `[^/?]+`) + `($|\?)`)
		assert.True(t, bytes.HasPrefix(route[1], []byte("stream/")) || slices.ContainsFunc(paths, pattern.MatchString), "no request for %s", route[1])
	}
}

// An apiRequest is a line of testdata/management.txt.
type apiRequest struct {
	method, path, body, tag     string
	shapeOnly, statusOnly, form bool
	// spoorStatus is 0 unless the brokers are known to differ.
	spoorStatus int
}

func parseAPIRequest(t *testing.T, line string) (r apiRequest) {
	for r.method == "" {
		var word string
		word, line, _ = strings.Cut(line, " ")
		switch option, value, _ := strings.Cut(word, "="); option {
		case "shape":
			r.shapeOnly = true
		case "status":
			r.statusOnly = true
		case "form":
			r.form = true
		case "as":
			r.tag = value
		case "spoor":
			r.spoorStatus, _ = strconv.Atoi(value)
		default:
			require.Regexp(t, `^[A-Z]+$`, word)
			r.method = word
		}
	}
	r.path, r.body, _ = strings.Cut(line, " ")
	return r
}

func (r apiRequest) compare(spoor, rabbit *apiClient, lesserTags []string) (differences []string) {
	status, ours := spoor.send(r)
	wanted, theirs := rabbit.send(r)
	if status != cmp.Or(r.spoorStatus, wanted) || wanted == r.spoorStatus {
		return []string{fmt.Sprintf("Spoor: %d %.200s", status, bytes.TrimSpace(ours)), fmt.Sprintf("RabbitMQ: %d %.200s", wanted, theirs)}
	}
	if r.spoorStatus != 0 {
		return nil
	}
	if !r.statusOnly {
		differences = spoor.fieldsOf(ours).lacks(rabbit.fieldsOf(theirs), r)
	}
	if r.method != http.MethodGet || r.tag != "" || status != http.StatusOK {
		return differences
	}
	for _, r.tag = range lesserTags {
		status, _ := spoor.send(r)
		if wanted, _ := rabbit.send(r); status != wanted {
			differences = append(differences, fmt.Sprintf("with the tag %s, Spoor answers %d and RabbitMQ %d", r.tag, status, wanted))
		}
	}
	return differences
}

// apiClient is one broker's API, with what the script's placeholders stand for there.
type apiClient struct {
	t          *testing.T
	amqp, http string
	names      map[string]string
}

var secretHash = rabbithole.Base64EncodedSaltedPasswordHashSHA256("secret")

func newAPIClient(t *testing.T, amqpAddress, httpAddress, unique string) *apiClient {
	_, port, _ := net.SplitHostPort(amqpAddress)
	m := &apiClient{t, amqpAddress, httpAddress, map[string]string{"{v}": "v" + unique, "{u}": "u" + unique, "{hash}": secretHash, "{port}": port}}
	var overview struct{ Node string }
	_, answer := m.send(apiRequest{method: http.MethodGet, path: "overview"})
	require.NoError(t, json.Unmarshal(answer, &overview))
	m.names["{node}"] = overview.Node
	return m
}

func (m *apiClient) send(r apiRequest) (status int, answer []byte) {
	for placeholder, name := range m.names {
		r.path, r.body = strings.ReplaceAll(r.path, placeholder, url.PathEscape(name)), strings.ReplaceAll(r.body, placeholder, name)
	}
	body, kind := bytes.NewBufferString(r.body), "application/json"
	if r.form {
		body = &bytes.Buffer{}
		form := multipart.NewWriter(body)
		require.NoError(m.t, cmp.Or(form.WriteField("file", r.body), form.Close()))
		kind = form.FormDataContentType()
	}
	request, err := http.NewRequestWithContext(m.t.Context(), r.method, "http://"+m.http+"/api/"+r.path, body)
	require.NoError(m.t, err)
	// RabbitMQ sends a body after a HEAD that fails, which would spoil the next answer.
	request.Close = r.method == http.MethodHead
	request.Header.Set("Content-Type", kind)
	if request.SetBasicAuth("guest", "guest"); r.tag != "" {
		request.SetBasicAuth(m.names["{u}"]+"-"+r.tag, "secret")
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(m.t, err)
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	require.NoError(m.t, err)
	return response.StatusCode, answer
}

// connect leaves one message unacked and two ready, and returns once the API shows all of it. RabbitMQ's takes seconds.
func (m *apiClient) connect() {
	t := m.t
	c, err := amqp.DialConfig("amqp://guest:guest@"+m.amqp+"/"+m.names["{v}"], amqp.Config{Heartbeat: time.Minute, Properties: amqp.Table{"connection_name": "shop"}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	m.names["{connection}"] = c.LocalAddr().String() + " -> " + c.RemoteAddr().String()
	ch, err := c.Channel()
	require.NoError(t, err)
	require.NoError(t, cmp.Or(ch.Confirm(false), ch.Qos(1, 0, false)))
	_, err = ch.QueueDeclare("own", false, false, true, false, nil)
	require.NoError(t, err)
	_, err = ch.Consume("jobs", "worker", false, true, false, false, amqp.Table{"x-priority": int32(1)})
	require.NoError(t, err)
	for range 3 {
		require.NoError(t, ch.Publish("in", "x.y", false, false, amqp.Publishing{Body: []byte("job")}))
	}
	for path, shown := range map[string]string{
		"queues/{v}/jobs": `"messages_ready":2`, "queues/{v}/quorum": `"messages":0`, "queues/{v}/stream": `"messages":0`, "queues/{v}/own": `"messages":0`,
		"channels/{connection}%20(1)": `"confirm":3`, "connections/{connection}": `"channels":1`, "exchanges/{v}/in": `"publish_out":3`,
	} {
		harness.Await(t, path+" to have "+shown, func() bool {
			_, answer := m.send(apiRequest{method: http.MethodGet, path: path})
			return bytes.Contains(answer, []byte(shown))
		})
	}
}

// apiFields has the values at each path of an answer, such as .items[].name.
type apiFields map[string][]any

// fieldsOf puts the placeholders back in place of the broker's own names.
func (m *apiClient) fieldsOf(answer []byte) apiFields {
	text := strings.ReplaceAll(string(answer), `\u003e`, ">")
	for _, placeholder := range []string{"{connection}", "{node}"} {
		text = strings.ReplaceAll(text, cmp.Or(m.names[placeholder], placeholder), placeholder)
	}
	fields := apiFields{}
	if text != "" {
		var v any
		require.NoError(m.t, json.Unmarshal([]byte(text), &v), text)
		fields.add("", v)
	}
	return fields
}

// add leaves out nulls, and so does not tell them from absent fields.
func (f apiFields) add(path string, v any) {
	switch v := v.(type) {
	case nil:
	case map[string]any:
		f[path] = append(f[path], map[string]any{})
		for name, field := range v {
			f.add(path+"."+name, field)
		}
	case []any:
		// Erlang writes an empty object as an empty list.
		if len(v) > 0 {
			f[path] = append(f[path], []any{})
		}
		for _, element := range v {
			f.add(path+"[]", element)
		}
	default:
		f[path] = append(f[path], v)
	}
}

func (f apiFields) lacks(wanted apiFields, r apiRequest) (differences []string) {
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		format := "%v"
		if r.shapeOnly || brokerSpecificFields.MatchString(path) {
			format = "%T"
		}
		if ours, theirs := f.describe(path, format), wanted.describe(path, format); ours != theirs && !r.mayLack(path) {
			differences = append(differences, fmt.Sprintf("%s: Spoor has %s and RabbitMQ %s", path, ours, theirs))
		}
	}
	return differences
}

func (f apiFields) describe(path, format string) string {
	var all []string
	for _, v := range f[path] {
		all = append(all, fmt.Sprintf(format, v))
	}
	slices.Sort(all)
	return fmt.Sprintf("%q", slices.Compact(all))
}
