package harness

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Spawn starts a command on the broker's directory.
func (b *Broker) Spawn(stdin string, args ...string) *Process {
	b.t.Helper()
	return spawn(b.t, stdin, slices.Concat([]string{b.binary()}, args, []string{"--data", b.Dir}))
}

// Run runs a command on the broker's directory.
func (b *Broker) Run(args ...string) Result {
	b.t.Helper()
	return b.Spawn("", args...).Wait()
}

// MustRun runs a command that must succeed, and returns its standard output.
func (b *Broker) MustRun(args ...string) string {
	b.t.Helper()
	return b.MustRunWithInput("", args...)
}

// MustRunWithInput is MustRun with text on standard input.
func (b *Broker) MustRunWithInput(stdin string, args ...string) string {
	b.t.Helper()
	r := b.Spawn(stdin, args...).Wait()
	require.Zero(b.t, r.Status, "spoor %s:\n%s%s", strings.Join(args, " "), r.Stdout, r.Stderr)
	return r.Stdout
}

// State is the output of spoor state.
type State struct {
	Record uint64
	Time   time.Time
	Digest string
	Queues []Queue
}

// Queue is one queue in a [State].
type Queue struct {
	Vhost, Name            string
	Ready, Unacked, Parked int
	// Deleted marks a deleted queue that still has unacked messages.
	Deleted bool
}

// State runs spoor state.
func (b *Broker) State() State {
	b.t.Helper()
	var s State
	require.NoError(b.t, json.Unmarshal([]byte(b.MustRun("state", "--json")), &s))
	require.NotEmpty(b.t, s.Digest)
	return s
}

// Message is one line of spoor state --messages.
type Message struct {
	State       string
	Message     uint64
	MessageID   string `json:"message_id"`
	Redelivered bool
	Consumer    string
	Connection  uint64
	Channel     int
	DeliveryTag uint64 `json:"delivery_tag"`
}

// Messages lists a queue of the default virtual host.
func (b *Broker) Messages(queue string) []Message {
	b.t.Helper()
	return DecodeLines[Message](b.t, b.MustRun("state", "--json", "--queue", queue, "--messages"))
}

// Event is one line of spoor log.
type Event struct {
	Record      uint64
	Time        time.Time
	Type        string
	Message     uint64
	MessageID   string `json:"message_id"`
	Vhost       string
	Queue       string
	Exchange    string
	RoutingKey  string `json:"routing_key"`
	User        string
	Connection  uint64
	Channel     int
	Consumer    string
	DeliveryTag uint64 `json:"delivery_tag"`
	Redelivered bool
	Auto        bool
	Reason      string
}

// Log runs spoor log with the given filters.
func (b *Broker) Log(filters ...string) []Event {
	b.t.Helper()
	return DecodeLines[Event](b.t, b.MustRun(append([]string{"log", "--json"}, filters...)...))
}

// DecodeLines decodes one JSON value from each line of text.
func DecodeLines[T any](t testing.TB, text string) []T {
	t.Helper()
	var values []T
	for line := range strings.Lines(text) {
		var v T
		require.NoError(t, json.Unmarshal([]byte(line), &v), line)
		values = append(values, v)
	}
	return values
}
