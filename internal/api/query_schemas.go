package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/codec"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

const pathSchemas = "/api/schemas"

// schemaQueries manage the Protobuf schemas with which bodies are decoded.
type schemaQueries interface {
	// Schemas visits those of one virtual host, or of all for "".
	Schemas(ctx context.Context, vhost string, visit func(replay.Schema) error) error
	// AddSchema replaces any schema of the same name. It and DeleteSchema return once the change is durable.
	AddSchema(ctx context.Context, s NewSchema) (*AddedSchema, error)
	DeleteSchema(ctx context.Context, s SchemaChange) error
}

// A SchemaChange names a schema, and who changes it.
type SchemaChange struct{ VHost, Name, Operator string }

// A NewSchema is a schema to add.
type NewSchema struct {
	SchemaChange
	DescriptorSet []byte
	// Exchanges and RoutingKeys give the types of messages that name none, each as NAME=TYPE. DefaultType is for all others.
	Exchanges, RoutingKeys []string
	DefaultType            string
}

// An AddedSchema is the result of adding a schema.
type AddedSchema struct {
	replay.Schema
	Replaced bool `json:"replaced"`
}

// A schema decides what an erasure or a discard by expression selects, so changing one needs the same role as a policy.
func schemaRoutes(b *backend) []route {
	add := handle(b, decoder(newSchemaParameters), serveAddSchema)
	return []route{
		{http.MethodGet, pathSchemas, httpport.Management, handleList(b, decoder(schemaListParameters), Source.Schemas)},
		{http.MethodPut, pathSchemas, httpport.Policymaker, func(w http.ResponseWriter, r *http.Request, user login) {
			// The body is the file, even though curl calls it a form.
			r.Header.Del("Content-Type")
			add(w, r, user)
		}},
		{http.MethodDelete, pathSchemas, httpport.Policymaker, handle(b, decoder(schemaParameters), serveDeleteSchema)},
	}
}

func schemaListParameters(vhost *string) parameters { return parameters{"vhost": vhost} }

func schemaParameters(s *SchemaChange) parameters {
	return parameters{"vhost": &s.VHost, "name": &s.Name, "operator": &s.Operator}
}

func newSchemaParameters(s *NewSchema) parameters {
	p := schemaParameters(&s.SchemaChange)
	p["exchange"], p["routing_key"], p["default_type"] = &s.Exchanges, &s.RoutingKeys, &s.DefaultType
	return p
}

func serveAddSchema(r *request, s NewSchema, out *stream[AddedSchema]) (err error) {
	if s.DescriptorSet, err = io.ReadAll(r.Body); err != nil {
		return err
	}
	return out.sendResult(r.source.AddSchema(r.Context(), s))
}

func serveDeleteSchema(r *request, s SchemaChange, _ *stream[struct{}]) error {
	return r.source.DeleteSchema(r.Context(), s)
}

func (s SchemaChange) key() (broker.ParameterKey, error) {
	if s.VHost == "" || s.Name == "" {
		return broker.ParameterKey{}, errors.New("give the schema's vhost and name")
	}
	return broker.ParameterKey{Component: broker.ProtobufSchema, VHost: s.VHost, Name: s.Name}, nil
}

func (s *NewSchema) mappings() (all []codec.Mapping, err error) {
	// A name may contain "=", and a type cannot.
	split := func(what, text string) (name, messageType string) {
		i := strings.LastIndexByte(text, '=')
		if i <= 0 || i == len(text)-1 {
			err = fmt.Errorf("write the %s and its messages' type as NAME=TYPE, such as orders=shop.Order, and not %.100q", what, text)
		}
		return text[:max(i, 0)], text[i+1:]
	}
	for _, text := range s.RoutingKeys {
		key, messageType := split("routing key", text)
		all = append(all, codec.Mapping{RoutingKey: key, Type: messageType})
	}
	for _, text := range s.Exchanges {
		exchange, messageType := split("exchange", text)
		all = append(all, codec.Mapping{Exchange: exchange, Type: messageType})
	}
	if s.DefaultType != "" {
		all = append(all, codec.Mapping{Type: s.DefaultType})
	}
	return all, err
}

// parameter returns the record that stores the schema.
func (s *NewSchema) parameter() (*record.Parameter, error) {
	key, keyErr := s.key()
	mappings, mappingErr := s.mappings()
	set, err := codec.Trim(s.DescriptorSet)
	if err = errors.Join(keyErr, mappingErr, err); err != nil {
		return nil, err
	}
	value, err := json.Marshal(codec.Schema{Mappings: mappings, DescriptorSet: set})
	return &record.Parameter{Component: key.Component, VHost: key.VHost, Name: key.Name, Value: string(value), By: record.Actor{Operator: s.Operator}}, err
}

func (l *localSource) Schemas(ctx context.Context, vhost string, visit func(replay.Schema) error) error {
	return l.schemas(ctx, func(name string) bool { return vhost == "" || name == vhost }, visit)
}

func (l *localSource) schemas(ctx context.Context, chosen func(vhost string) bool, visit func(replay.Schema) error) error {
	return l.query(ctx, func(h *replay.History) error { return replay.Schemas(ctx, h, chosen, visit) })
}

func (l *localSource) AddSchema(ctx context.Context, s NewSchema) (added *AddedSchema, err error) {
	r, err := s.parameter()
	if err != nil {
		return nil, err
	}
	added = new(AddedSchema)
	if added.Schema, err = replay.DescribeSchema(r); err != nil {
		return nil, err
	}
	return added, l.change(ctx, func(n *engine.Engine) error {
		return n.Do(ctx, func(b *broker.Broker) error {
			added.Replaced = b.Parameter(broker.ParameterKey{Component: r.Component, VHost: r.VHost, Name: r.Name}) != nil
			return b.SetParameter(*r)
		})
	})
}

func (l *localSource) DeleteSchema(ctx context.Context, s SchemaChange) error {
	key, err := s.key()
	if err != nil {
		return err
	}
	return l.change(ctx, func(n *engine.Engine) error {
		return n.Do(ctx, func(b *broker.Broker) error { return b.ClearParameter(key, record.Actor{Operator: s.Operator}) })
	})
}

func (c *client) Schemas(ctx context.Context, vhost string, visit func(replay.Schema) error) error {
	return list(ctx, c, pathSchemas, schemaListParameters(&vhost).encode(), visit)
}

// AddSchema trims the file first, since one with comments may be larger than a request may be.
func (c *client) AddSchema(ctx context.Context, s NewSchema) (added *AddedSchema, err error) {
	set, err := codec.Trim(s.DescriptorSet)
	if err == nil {
		err = call(ctx, c, http.MethodPut, pathSchemas, newSchemaParameters(&s).encode(), bytes.NewReader(set), storeIn(&added))
	}
	return added, err
}

func (c *client) DeleteSchema(ctx context.Context, s SchemaChange) error {
	return call(ctx, c, http.MethodDelete, pathSchemas, schemaParameters(&s).encode(), nil, discard)
}

// schemaAccess returns the test for the virtual hosts whose schemas the user may see. It fails if vhost is set and is not one.
func (a *authorizedSource) schemaAccess(ctx context.Context, vhost string) (func(string) bool, error) {
	p, err := a.loadPermissions(ctx, 0)
	accessible := func(name string) bool {
		_, granted := p.allowed[name]
		return (granted || p.administrator) && (vhost == "" || name == vhost)
	}
	if err == nil && vhost != "" && !accessible(vhost) {
		err = fmt.Errorf("%w: user %q has no permissions in vhost %q", errAccessRefused, p.name, vhost)
	}
	return accessible, err
}

func (a *authorizedSource) Schemas(ctx context.Context, vhost string, visit func(replay.Schema) error) error {
	accessible, err := a.schemaAccess(ctx, vhost)
	if err != nil {
		return err
	}
	return a.local.schemas(ctx, accessible, visit)
}

func (a *authorizedSource) AddSchema(ctx context.Context, s NewSchema) (*AddedSchema, error) {
	if _, err := a.schemaAccess(ctx, s.VHost); err != nil {
		return nil, err
	}
	s.Operator = a.login.name
	return a.local.AddSchema(ctx, s)
}

func (a *authorizedSource) DeleteSchema(ctx context.Context, s SchemaChange) error {
	if _, err := a.schemaAccess(ctx, s.VHost); err != nil {
		return err
	}
	s.Operator = a.login.name
	return a.local.DeleteSchema(ctx, s)
}
