package rabbitmq

import (
	"encoding/json"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// valueOf reads a parameter, which was checked when it was set. It returns zero for nil.
func valueOf[T any](p *record.Parameter) (v T) {
	if p != nil {
		_ = decodeJSON([]byte(p.Value), &v)
	}
	return v
}

// parameter returns the record that sets a value, if that is valid.
func (c *call) parameter(key broker.ParameterKey, value any) (record.Parameter, error) {
	text, err := json.Marshal(value)
	p := record.Parameter{Component: key.Component, VHost: key.VHost, Name: key.Name, Value: string(text), By: c.by()}
	if err != nil {
		return p, err
	}
	return p, broker.CheckParameter(&p)
}

func (c *call) setParameter(b *broker.Broker, key broker.ParameterKey, value any) error {
	p, err := c.parameter(key, value)
	if err != nil {
		return err
	}
	return b.SetParameter(p)
}

func (c *call) putValue(key broker.ParameterKey, value any) (any, error) {
	return c.put(func(b *broker.Broker) (bool, error) { return b.Parameter(key) == nil, c.setParameter(b, key, value) })
}

// deleteEntry takes one entry, or for [broker.Any] all, out of a parameter that is an object.
func deleteEntry[T any](c *call, b *broker.Broker, key broker.ParameterKey, name string) error {
	entries := valueOf[map[string]T](b.Parameter(key))
	if _, ok := entries[name]; !ok && name != broker.Any {
		return errNotFound
	}
	if delete(entries, name); len(entries) == 0 || name == broker.Any {
		return b.ClearParameter(key, c.by())
	}
	return c.setParameter(b, key, entries)
}

// parameters returns those of a component that the path selects and the user may see.
func (c *call) parameters(component string, show func(*record.Parameter) object) (listing[*record.Parameter], error) {
	all, err := c.findParameters(func(p *record.Parameter) bool {
		return p.Component == component && (p.VHost == "" || c.sees(p.VHost)) &&
			c.asksFor("component", p.Component) && c.asksFor("vhost", p.VHost) && c.asksFor("name", p.Name)
	})
	return listing[*record.Parameter]{all, func(p *record.Parameter) string { return p.Name }, show}, err
}

func (c *call) findParameters(keep func(*record.Parameter) bool) (all []*record.Parameter, err error) {
	err = c.survey(func(s *broker.Survey) {
		for _, p := range broker.Sorted(wanted(c, s.Parameters(), func(p *broker.ParameterInfo) bool { return keep(p.Parameter) })) {
			all = append(all, p.Parameter)
		}
	})
	return all, err
}

// Of RabbitMQ's components, only the limits of a virtual host have a meaning here.
var (
	listParameters, getParameter = handlersOf(func(c *call) (listing[*record.Parameter], error) {
		if c.named("component") == broker.Any && c.named("name") != broker.Any {
			return c.globalParameters()
		}
		return c.parameters(broker.VHostLimits, func(p *record.Parameter) object {
			return object{"component": p.Component, "vhost": p.VHost, "name": p.Name, "value": valueOf[any](p)}
		})
	})
	listGlobalParameters, _ = handlersOf((*call).globalParameters)
)

func (c *call) globalParameters() (listing[*record.Parameter], error) {
	return c.parameters(broker.Global, func(p *record.Parameter) object { return object{"name": p.Name, "value": valueOf[any](p)} })
}

// parameterKey reports whether the path names a parameter that there can be.
func (c *call) parameterKey() (broker.ParameterKey, bool) {
	component, named := c.names["component"]
	if !named {
		return broker.ParameterKey{Component: broker.Global, Name: c.names["name"]}, true
	}
	return broker.ParameterKey{Component: component, VHost: c.names["vhost"], Name: c.names["name"]}, component == broker.VHostLimits
}

func putParameter(c *call) (any, error) {
	var body struct{ Value any }
	key, known := c.parameterKey()
	switch err := c.decode(&body); {
	case err != nil:
		return nil, err
	case !known:
		return nil, badRequest("there is no component %q: the only one is %s, as Spoor has neither shovels nor federation", key.Component, broker.VHostLimits)
	case body.Value == nil:
		return nil, badRequest(`give the parameter's "value"`)
	}
	return c.putValue(key, body.Value)
}

func deleteParameter(c *call) (any, error) {
	key, known := c.parameterKey()
	if !known {
		return nil, errNotFound
	}
	return nil, c.do(func(b *broker.Broker) error { return b.ClearParameter(key, c.by()) })
}
