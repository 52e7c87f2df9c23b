package api

import (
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

	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/replay"
)

type schema struct {
	Ref        string `yaml:"$ref"`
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
	filter, selector, scope := filterParameters(&replay.Filter{}, nil), selectorParameters(&replay.Selector{}), scopeParameters(&replay.Scope{})
	// Only the lists of events document it.
	delete(filter, "earlier")
	want := map[string]struct {
		parameters []string
		frame      any
	}{
		pathEvents: {names(filter, "type", "earlier"), frame[replay.Event]{}}, pathFollow: {names(filter, "type", "earlier"), frame[replay.Event]{}},
		pathTrace: {names(selector), frame[traceItem]{}}, pathContents: {names(selector), frame[replay.Content]{}},
		pathState: {names(scope), frame[replay.State]{}}, pathMessages: {names(scope), frame[replay.Message]{}},
		pathDeliveries: {names(filter), frame[replay.Delivery]{}}, pathConsumers: {names(filter), frame[replay.Consumer]{}},
		pathTop: {names(filter, "limit", "by"), frame[replay.Rank]{}}, pathPostmortem: {[]string{"at"}, frame[replay.Postmortem]{}},
		pathOperations: {nil, frame[Report]{}}, pathCluster: {nil, frame[cluster.Status]{}},
		pathAccess: {nil, frame[replay.Access]{}}, pathChanges: {nil, frame[struct{}]{}},
	}
	var described []string
	for route, methods := range d.Paths {
		for method, operation := range methods {
			described = append(described, strings.ToUpper(method)+" "+route)
			var parameters []string
			for _, p := range operation.Parameters {
				parameters = append(parameters, p.Name)
			}
			assert.ElementsMatch(t, want[route].parameters, parameters, route)
			require.Contains(t, operation.Responses["200"].Content, typeNDJSON, route)
			d.check(t, route, operation.Responses["200"].Content[typeNDJSON].Schema, reflect.TypeOf(want[route].frame))
		}
	}
	var routes []string
	for _, r := range Routes(nil, Services{}) {
		routes = append(routes, r.Method+" "+r.Path)
	}
	assert.ElementsMatch(t, routes, described)
	// On the HTTP port, the operator is whoever has logged in.
	assert.ElementsMatch(t, names(operationParameters(&Operation{}, nil)),
		slices.AppendSeq([]string{"operator"}, maps.Keys(d.Components.Schemas["Operation"].Properties)))
	assert.ElementsMatch(t, names(changeParameters(&Change{})),
		slices.AppendSeq([]string{"operator"}, maps.Keys(d.Components.Schemas["Change"].Properties)))
}

// check requires that a Go type has whatever a schema says.
func (d *description) check(t *testing.T, where string, s schema, of reflect.Type) {
	if of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	if s.Ref != "" {
		require.Contains(t, d.Components.Schemas, path.Base(s.Ref))
		d.check(t, where, d.Components.Schemas[path.Base(s.Ref)], of)
	}
	if s.Type != "" {
		assert.Equal(t, jsonType(of), s.Type, where)
	}
	if s.Items != nil {
		d.check(t, where, *s.Items, of.Elem())
	}
	for name, property := range s.Properties {
		fields := fieldsOf(of)
		i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return strings.HasPrefix(f.Tag.Get("json")+",", name+",") })
		require.NotEqual(t, -1, i, "%s has no field %s", where, name)
		d.check(t, where+" "+name, property, fields[i].Type)
	}
}

// fieldsOf includes those of embedded structs, even where Go hides them and JSON does not.
func fieldsOf(of reflect.Type) (all []reflect.StructField) {
	for f := range of.Fields() {
		if all = append(all, f); f.Anonymous {
			all = append(all, fieldsOf(f.Type)...)
		}
	}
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
