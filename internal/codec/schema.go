package codec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/spoormq/spoor/internal/broker/routing"
)

// The limits on a schema's mappings. A name is as long as AMQP allows.
const (
	maxMappings = 200
	maxName     = 255
)

// A Schema is a Protobuf descriptor set, and says which messages have which of its types. Its JSON form is stored in the log.
type Schema struct {
	Mappings      []Mapping `json:"mappings,omitempty"`
	DescriptorSet []byte    `json:"descriptor_set"`
}

// A Mapping gives the type of the messages that do not name their own. With neither Exchange nor RoutingKey, it is the default.
type Mapping struct {
	// Exchange is "amq.default" for the default exchange.
	Exchange string `json:"exchange,omitempty"`
	// RoutingKey is a topic pattern.
	RoutingKey string `json:"routing_key,omitempty"`
	Type       string `json:"type"`
}

// rank orders mappings from the most specific.
func (m Mapping) rank() int {
	switch {
	case m.RoutingKey != "":
		return 0
	case m.Exchange != "":
		return 1
	}
	return 2
}

// A Registry has the schemas of one virtual host. The zero value has none. Once they are added, it is safe for concurrent use.
type Registry struct {
	types map[string]protoreflect.MessageDescriptor
	// shortNames has the types by their names without the package, and nil for a name that several have.
	shortNames map[string]protoreflect.MessageDescriptor

	// matching guards the rules' patterns, which have state.
	matching sync.Mutex
	rules    []rule
}

type rule struct {
	Mapping
	key         *routing.Pattern
	messageType protoreflect.MessageDescriptor
}

// Add checks a schema, adds it, and returns the names of its types. Where schemas disagree, the one that was added first counts.
func (r *Registry) Add(s Schema) (names []string, err error) {
	types, err := messageTypes(s.DescriptorSet)
	if err != nil {
		return nil, err
	}
	if len(s.Mappings) > maxMappings {
		return nil, fmt.Errorf("the schema has %d mappings, and the limit is %d", len(s.Mappings), maxMappings)
	}
	names = slices.Sorted(maps.Keys(types))
	for i, m := range s.Mappings {
		switch {
		case types[m.Type] == nil:
			return nil, fmt.Errorf("the descriptor set has no message type %.200q; %s", m.Type, suggest(m.Type, names))
		case len(m.Exchange) > maxName || len(m.RoutingKey) > maxName:
			return nil, fmt.Errorf("an exchange or a routing key may have at most %d bytes", maxName)
		case slices.ContainsFunc(s.Mappings[:i], func(o Mapping) bool { return o.Exchange == m.Exchange && o.RoutingKey == m.RoutingKey }):
			return nil, fmt.Errorf("%q is mapped to a type twice", m.Exchange+m.RoutingKey)
		}
		r.rules = append(r.rules, rule{m, routing.NewPattern(m.RoutingKey), types[m.Type]})
	}
	slices.SortStableFunc(r.rules, func(a, b rule) int { return cmp.Compare(a.rank(), b.rank()) })
	if r.types == nil {
		r.types, r.shortNames = map[string]protoreflect.MessageDescriptor{}, map[string]protoreflect.MessageDescriptor{}
	}
	for name, t := range types {
		if r.types[name] != nil {
			continue
		}
		r.types[name] = t
		if _, taken := r.shortNames[string(t.Name())]; taken {
			r.shortNames[string(t.Name())] = nil
		} else {
			r.shortNames[string(t.Name())] = t
		}
	}
	return names, nil
}

func suggest(wanted string, names []string) string {
	const listed = 10
	if i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, "."+wanted) }); i >= 0 {
		return "give its full name, as in " + names[i]
	}
	if len(names) > listed {
		return fmt.Sprintf("it has %s and %d more", strings.Join(names[:listed], ", "), len(names)-listed)
	}
	return "it has " + strings.Join(names, ", ")
}

// An Envelope is what may tell a Protobuf message's type: its properties, and where it was published.
type Envelope struct{ ContentType, Type, Exchange, RoutingKey string }

// Decode decodes a body whose content type says that it is Protobuf.
func (r *Registry) Decode(body []byte, e Envelope) (Decoded, error) {
	named := typeParameter(e.ContentType)
	t := r.findShort(cmp.Or(named, e.Type))
	if t == nil && named == "" {
		t = r.mapped(e)
	}
	switch {
	case t != nil:
		return decodeProtobuf(body, t, r.find)
	case named != "" || e.Type != "":
		return Decoded{}, fmt.Errorf("%w of its vhost has the type %q; add one with spoor schema add", ErrNoSchema, cmp.Or(named, e.Type))
	}
	return Decoded{}, fmt.Errorf("%w of its vhost gives a type for its exchange or routing key, and it names none; "+
		"give one with spoor schema add --exchange, --routing-key or --default-type", ErrNoSchema)
}

// DecodeUntyped decodes a body whose content type says nothing. It is Protobuf if its type property is the full name of a type
// or a mapping covers it, unless it is text that does not fit that type.
func (r *Registry) DecodeUntyped(body []byte, e Envelope) (d Decoded, isProtobuf bool, err error) {
	t := r.find(cmp.Or(typeParameter(e.ContentType), e.Type))
	if t == nil {
		t = r.mapped(e)
	}
	if t == nil {
		return d, false, nil
	}
	d, err = decodeProtobuf(body, t, r.find)
	if (err != nil || d.Partial) && isText(body) {
		return Decoded{}, false, nil
	}
	return d, true, err
}

// MayBeProtobuf spares the look-up of schemas for an untyped body that begins as plain text. A line break is also the tag of field 1.
func MayBeProtobuf(body []byte) bool {
	const sample = 256
	return len(body) > 0 && (body[0] == '\n' || !isText(body[:min(len(body), sample)]))
}

func isText(body []byte) bool {
	return utf8.Valid(body) && !slices.ContainsFunc(body, func(c byte) bool { return c < ' ' && c != '\n' && c != '\r' && c != '\t' })
}

// typeParameter is lenient, since publishers do not quote a value such as type.googleapis.com/shop.Order.
func typeParameter(contentType string) string {
	for parameter := range strings.SplitSeq(contentType, ";") {
		name, value, _ := strings.Cut(parameter, "=")
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "proto", "messagetype", "message-type", "type":
			return strings.Trim(value, ` "`)
		}
	}
	if strings.HasPrefix(contentType, "application/cloudevents+") {
		return "io.cloudevents.v1.CloudEvent"
	}
	return ""
}

// find returns the type that a full name or a type URL names, or nil.
func (r *Registry) find(name string) protoreflect.MessageDescriptor {
	name = strings.TrimPrefix(name[strings.LastIndexByte(name, '/')+1:], ".")
	if t := r.types[name]; t != nil {
		return t
	}
	if short, ok := strings.CutPrefix(name, "google.protobuf."); ok {
		for _, f := range wellKnown {
			if t := f.Messages().ByName(protoreflect.Name(short)); t != nil {
				return t
			}
		}
	}
	return nil
}

// findShort also accepts a name without its package, if only one type has it.
func (r *Registry) findShort(name string) protoreflect.MessageDescriptor {
	return cmp.Or(r.find(name), r.shortNames[name])
}

func (r *Registry) mapped(e Envelope) protoreflect.MessageDescriptor {
	r.matching.Lock()
	defer r.matching.Unlock()
	for _, m := range r.rules {
		if (m.Exchange == "" || m.Exchange == cmp.Or(e.Exchange, "amq.default")) && (m.RoutingKey == "" || m.key.Matches(e.RoutingKey)) {
			return m.messageType
		}
	}
	return nil
}
