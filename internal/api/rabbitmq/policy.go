package rabbitmq

import (
	"cmp"
	"net/http"

	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// policies is a parameter component: broker.Policy or broker.OperatorPolicy.
type policies string

func (p policies) find(req *request) (listing[*record.Parameter], error) {
	return req.parameters(string(p), func(r *record.Parameter) object {
		v := definitions.ParameterValue[broker.PolicyValue](r)
		return object{
			"vhost": r.VHost, "name": r.Name, "pattern": v.Pattern, "apply-to": cmp.Or(v.ApplyTo, "all"), "definition": v.Definition, "priority": v.Priority,
		}
	})
}

func (p policies) key(req *request) broker.ParameterKey {
	return broker.ParameterKey{Component: string(p), VHost: req.Params["vhost"], Name: req.Params["name"]}
}

func (p policies) put(req *request, body struct {
	broker.PolicyValue
	// Pattern is a pointer, so that a missing pattern is an error and does not match everything.
	Pattern *string `json:"pattern"`
}) (any, error) {
	if body.Pattern == nil {
		return nil, httpport.BadRequest(`give the policy's "pattern"`)
	}
	v := body.PolicyValue
	v.Pattern, v.ApplyTo = *body.Pattern, cmp.Or(v.ApplyTo, "all")
	var skipped []broker.SkippedQueues
	response, err := req.put(func(b *broker.Broker) (bool, error) {
		key := p.key(req)
		isNew := b.Parameter(key) == nil
		err := req.setParameter(b, key, v)
		skipped = b.SkippedQueues(key)
		return isNew, err
	})
	if len(skipped) > 0 {
		response.Body = object{"passed_over": skipped}
		if response.Status == http.StatusNoContent {
			response.Status = http.StatusOK
		}
	}
	return response, err
}

func (p policies) delete(req *request) (any, error) {
	return nil, req.do(func(b *broker.Broker) error { return b.ClearParameter(p.key(req), req.actor()) })
}
