package rabbitmq

import (
	"cmp"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// policies is the component of policies, or that of operator policies.
type policies string

func (p policies) readers() (all, one handler) {
	return handlersOf(func(c *call) (listing[*record.Parameter], error) {
		return c.parameters(string(p), func(r *record.Parameter) object {
			v := valueOf[broker.PolicyValue](r)
			return object{
				"vhost": r.VHost, "name": r.Name, "pattern": v.Pattern, "apply-to": cmp.Or(v.ApplyTo, "all"), "definition": v.Definition, "priority": v.Priority,
			}
		})
	})
}

func (p policies) key(c *call) broker.ParameterKey {
	return broker.ParameterKey{Component: string(p), VHost: c.names["vhost"], Name: c.names["name"]}
}

func (p policies) put(c *call) (any, error) {
	var body struct {
		broker.PolicyValue
		// A pattern that was forgotten must not match everything.
		Pattern *string `json:"pattern"`
	}
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if body.Pattern == nil {
		return nil, badRequest(`give the policy's "pattern"`)
	}
	v := body.PolicyValue
	v.Pattern, v.ApplyTo = *body.Pattern, cmp.Or(v.ApplyTo, "all")
	var isNew bool
	var passed []broker.PassedOver
	err := c.do(func(b *broker.Broker) error {
		key := p.key(c)
		isNew = b.Parameter(key) == nil
		err := c.setParameter(b, key, v)
		passed = b.PassedOver(key)
		return err
	})
	if len(passed) > 0 {
		return reported{isNew, object{"passed_over": passed}}, err
	}
	return created(isNew), err
}

func (p policies) delete(c *call) (any, error) {
	return nil, c.do(func(b *broker.Broker) error { return b.ClearParameter(p.key(c), c.by()) })
}
