// Package definitions reads and writes a broker's users, rights, policies and
// topology in the JSON that RabbitMQ calls definitions.
//
// Invariant: an import makes all of its changes or none, and whatever it leaves
// out of a file, it names.
package definitions

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/spoormq/spoor/internal/broker"
)

// MaxSize is the size of the largest file, in bytes.
const MaxSize = 64 << 20

// File is a set of definitions. That of one virtual host names none, and has no users.
type File struct {
	SpoorVersion     string            `json:"spoor_version"`
	Users            []user            `json:"users,omitzero"`
	VHosts           []vhost           `json:"vhosts,omitzero"`
	Permissions      []permission      `json:"permissions,omitzero"`
	TopicPermissions []topicPermission `json:"topic_permissions,omitzero"`
	Parameters       []parameter       `json:"parameters"`
	GlobalParameters []parameter       `json:"global_parameters,omitzero"`
	Policies         []policy          `json:"policies"`
	Queues           []Queue           `json:"queues"`
	Exchanges        []exchange        `json:"exchanges"`
	Bindings         []binding         `json:"bindings"`
}

type user struct {
	Name         string `json:"name"`
	PasswordHash string `json:"password_hash"`
	Algorithm    string `json:"hashing_algorithm"`
	// Password is only in files that people write.
	Password string `json:"password,omitempty"`
	Tags     tags   `json:"tags"`
	// Administrator is what the oldest files have in place of tags.
	Administrator bool   `json:"administrator,omitempty"`
	Limits        object `json:"limits"`
}

func (u user) effectiveTags() tags {
	if u.Administrator && u.Tags == nil {
		return tags{"administrator"}
	}
	return u.Tags
}

type vhost struct {
	Name string `json:"name"`
	// Versions of RabbitMQ have had these in either place, or in both.
	metadata
	Metadata metadata `json:"metadata"`
	// Limits only repeats the parameter vhost-limits, which is what counts.
	Limits json.RawMessage `json:"limits,omitempty"`
}

// effective returns what RabbitMQ takes from a vhost's fields.
func (v vhost) effective() broker.Metadata {
	m := broker.Metadata{Description: cmp.Or(v.Metadata.Description, v.Description), Tags: v.Metadata.Tags, Protected: v.Metadata.Protected || v.Protected}
	if len(m.Tags) == 0 {
		m.Tags = append([]string{}, v.Tags...)
	}
	if kind := v.Metadata.DefaultQueueType; kind != "undefined" {
		m.DefaultQueueType = kind
	}
	return m
}

type metadata struct {
	Description      string `json:"description"`
	Tags             tags   `json:"tags"`
	DefaultQueueType string `json:"default_queue_type,omitempty"`
	Protected        bool   `json:"protected_from_deletion,omitempty"`
}

type permission struct {
	User      string `json:"user"`
	VHost     string `json:"vhost"`
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
	// Powers is Spoor's own field. If it is absent, they stay as they are.
	Powers []string `json:"powers"`
}

type topicPermission struct {
	User     string `json:"user"`
	VHost    string `json:"vhost"`
	Exchange string `json:"exchange"`
	Write    string `json:"write"`
	Read     string `json:"read"`
}

type parameter struct {
	VHost     string          `json:"vhost,omitempty"`
	Component string          `json:"component,omitempty"`
	Name      string          `json:"name"`
	Value     json.RawMessage `json:"value"`
}

type policy struct {
	VHost      string  `json:"vhost,omitempty"`
	Name       string  `json:"name"`
	Pattern    *string `json:"pattern"`
	ApplyTo    string  `json:"apply-to"`
	Definition object  `json:"definition"`
	Priority   int64   `json:"priority"`
}

// Queue is a queue's definition.
type Queue struct {
	Name  string `json:"name"`
	VHost string `json:"vhost,omitempty"`
	// Type is what some versions of RabbitMQ export. No import goes by it.
	Type string `json:"type,omitempty"`
	// Durable is true if it is absent.
	Durable    *bool  `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Arguments  object `json:"arguments"`
}

// statedType returns Type, which some versions write as an Erlang module's name.
func (q Queue) statedType() string {
	return strings.TrimSuffix(strings.TrimPrefix(q.Type, "rabbit_"), "_queue")
}

// IsStream reports whether the queue is a stream.
func (q Queue) IsStream() bool {
	return q.statedType() == "stream" || q.Arguments[queueType] == "stream"
}

const queueType = "x-queue-type"

type exchange struct {
	Name       string `json:"name"`
	VHost      string `json:"vhost,omitempty"`
	Type       string `json:"type"`
	Durable    *bool  `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Internal   bool   `json:"internal"`
	Arguments  object `json:"arguments"`
}

type binding struct {
	Source          string `json:"source"`
	VHost           string `json:"vhost,omitempty"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	RoutingKey      string `json:"routing_key"`
	Arguments       object `json:"arguments"`
}

// tags are a list, or in older files one text with commas.
type tags []string

func (t *tags) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return json.Unmarshal(data, (*[]string)(t))
	}
	*t = tags{}
	for tag := range strings.SplitSeq(text, ",") {
		if tag = strings.TrimSpace(tag); tag != "" {
			*t = append(*t, tag)
		}
	}
	return nil
}

// An object keeps its numbers exact. RabbitMQ writes some empty ones as [].
type object map[string]any

func (o *object) UnmarshalJSON(data []byte) error {
	var list []any
	if json.Unmarshal(data, &list) == nil && len(list) == 0 {
		return nil
	}
	d := json.NewDecoder(strings.NewReader(string(data)))
	d.UseNumber()
	return d.Decode((*map[string]any)(o))
}
