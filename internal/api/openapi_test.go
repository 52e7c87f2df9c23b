package api

import (
	"cmp"
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/whynot"
)

type schema struct {
	Ref        string   `yaml:"$ref"`
	AllOf      []schema `yaml:"allOf"`
	Type       string
	Items      *schema
	Properties map[string]schema
}

type description struct {
	Paths map[string]map[string]struct {
		Parameters []struct{ Name string }
		Responses  map[string]struct {
			Content map[string]struct{ Schema schema }
		}
	}
	Components struct{ Schemas map[string]schema }
}

func TestTheOpenAPIDescriptionFitsTheRoutes(t *testing.T) {
	text, err := os.ReadFile("../../docs/openapi.yaml")
	require.NoError(t, err)
	var d description
	require.NoError(t, yaml.Unmarshal(text, &d))

	names := func(p parameters, more ...string) []string { return slices.AppendSeq(more, maps.Keys(p)) }
	except := func(all []string, some ...string) []string {
		return slices.DeleteFunc(all, func(name string) bool { return slices.Contains(some, name) })
	}
	// Only the lists of events document "earlier".
	filter := func(more ...string) []string {
		return append(except(names(filterParameters(&replay.Filter{}, nil), "search"), "earlier"), more...)
	}
	selector := names(selectorParameters(&replay.Selector{}))
	messages := names(messagesParameters(&replay.Scope{}))
	messages = append(except(filter("type"), messages...), messages...)
	const get, post = "GET ", "POST "
	want := map[string]struct {
		parameters []string
		frame      any
	}{
		get + pathEvents:          {filter("type", "earlier", "after"), frame[replay.Event]{}},
		get + pathFollow:          {filter("type", "earlier"), frame[replay.Event]{}},
		get + pathTrace:           {selector, frame[traceItem]{}},
		get + pathContents:        {selector, frame[replay.Content]{}},
		get + pathState:           {names(scopeParameters(&replay.Scope{})), frame[replay.State]{}},
		get + pathMessages:        {messages, frame[replay.Message]{}},
		get + pathDeliveries:      {filter(), frame[replay.Delivery]{}},
		get + pathConsumers:       {filter(), frame[replay.Consumer]{}},
		get + pathTop:             {filter("limit", "by"), frame[replay.Rank]{}},
		get + pathPostmortem:      {names(pointParameters(nil)), frame[replay.Postmortem]{}},
		get + pathFailures:        {filter("type", "by"), frame[FailureGroup]{}},
		get + pathFlow:            {names(flowParameters(&replay.FlowQuery{})), frame[replay.FlowMessage]{}},
		get + pathWhyNot:          {names(whyNotParameters(&whynot.Query{})), frame[whynot.Answer]{}},
		get + pathPastDefinitions: {names(pastParameters(&definitions.PastQuery{})), frame[definitions.Past]{}},
		get + pathDefinitionsDiff: {names(diffParameters(&definitions.DiffQuery{})), frame[definitions.Change]{}},
		get + pathStats:           {names(groupingParameters(&replay.Grouping{}), except(filter(), "cause", "source")...), frame[replay.Stats]{}},
		get + pathSeries:          {names(seriesParameters(nil, nil), slices.Clone(SeriesFilters)...), frame[replay.Point]{}},
		post + pathOperations:     {nil, frame[Report]{}},
		get + pathSchemas:         {names(schemaListParameters(nil)), frame[replay.Schema]{}},
		"PUT " + pathSchemas:      {names(newSchemaParameters(&NewSchema{})), frame[AddedSchema]{}},
		"DELETE " + pathSchemas:   {names(schemaParameters(&SchemaChange{})), frame[struct{}]{}},
		get + pathCluster:         {nil, frame[cluster.Status]{}},
		get + pathAccess:          {nil, frame[replay.Access]{}},
		post + pathChanges:        {nil, frame[struct{}]{}},
	}
	// On the HTTP port, the operator is whoever has logged in.
	const operator = "operator"
	var described []string
	for urlPath, methods := range d.Paths {
		for method, operation := range methods {
			route := strings.ToUpper(method) + " " + urlPath
			described = append(described, route)
			var parameters []string
			for _, p := range operation.Parameters {
				parameters = append(parameters, p.Name)
			}
			require.Contains(t, want, route)
			assert.ElementsMatch(t, except(want[route].parameters, operator), parameters, route)
			require.Contains(t, operation.Responses["200"].Content, typeNDJSON, route)
			d.check(t, route, operation.Responses["200"].Content[typeNDJSON].Schema, reflect.TypeOf(want[route].frame))
		}
	}
	var routes []string
	for _, r := range Routes(nil, Services{}) {
		routes = append(routes, r.Method+" "+r.Path)
	}
	assert.ElementsMatch(t, routes, described)
	fields := func(name string) []string { return slices.Collect(maps.Keys(d.Components.Schemas[name].Properties)) }
	assert.ElementsMatch(t, except(names(operationParameters(&Operation{}, nil)), operator), fields("Operation"))
	assert.ElementsMatch(t, except(names(changeParameters(&Change{})), operator), fields("Change"))
}

// check requires that a Go type has whatever a schema says and no other field. Only an event's schema leaves some out.
func (d *description) check(t *testing.T, where string, s schema, of reflect.Type) {
	if of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	s = d.resolve(t, s)
	if s.Type != "" {
		assert.Equal(t, jsonType(of), s.Type, where)
	}
	if s.Items != nil {
		d.check(t, where, *s.Items, of.Elem())
	}
	if len(s.Properties) == 0 {
		return
	}
	fields := fieldsOf(of)
	for name, property := range s.Properties {
		require.Contains(t, fields, name, where)
		d.check(t, where+" "+name, property, fields[name])
		delete(fields, name)
	}
	if of != reflect.TypeFor[replay.Event]() {
		assert.Empty(t, slices.Sorted(maps.Keys(fields)), "%s does not describe these fields of %s", where, of)
	}
}

// resolve merges the schemas that s refers to into it. Its own properties take precedence.
func (d *description) resolve(t *testing.T, s schema) schema {
	parts := slices.Clone(s.AllOf)
	if s.Ref != "" {
		require.Contains(t, d.Components.Schemas, path.Base(s.Ref))
		parts = append(parts, d.Components.Schemas[path.Base(s.Ref)])
	}
	merged := schema{Type: s.Type, Items: s.Items, Properties: map[string]schema{}}
	for _, part := range parts {
		part = d.resolve(t, part)
		merged.Type = cmp.Or(merged.Type, part.Type)
		maps.Copy(merged.Properties, part.Properties)
	}
	maps.Copy(merged.Properties, s.Properties)
	return merged
}

// fieldsOf maps the JSON names of a struct's fields to their types. It includes those of embedded structs, even where Go hides them
// and JSON does not.
func fieldsOf(of reflect.Type) map[string]reflect.Type {
	all, own := map[string]reflect.Type{}, map[string]reflect.Type{}
	for f := range of.Fields() {
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name == "" && f.Anonymous:
			maps.Copy(all, fieldsOf(f.Type))
		case name != "" && name != "-":
			own[name] = f.Type
		}
	}
	maps.Copy(all, own)
	return all
}

func jsonType(of reflect.Type) string {
	switch kind := of.Kind(); {
	case kind == reflect.String, of == reflect.TypeFor[time.Time](), of == reflect.TypeFor[[]byte]():
		return "string"
	case kind == reflect.Struct, kind == reflect.Map, of.Name() == "RawMessage":
		return "object"
	case kind == reflect.Slice:
		return "array"
	case kind == reflect.Bool:
		return "boolean"
	}
	return "integer"
}
