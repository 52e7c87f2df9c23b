package rabbitmq

import (
	"slices"

	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

func (req *request) limitsKey() broker.ParameterKey {
	if user, named := req.Params["user"]; named {
		return broker.ParameterKey{Component: broker.UserLimits, Name: user}
	}
	return broker.ParameterKey{Component: broker.VHostLimits, VHost: req.Params["vhost"], Name: "limits"}
}

func limitsOf(p *record.Parameter) broker.Limits { return definitions.ParameterMap[int64](p) }

func findVHostLimits(req *request) (listing[*record.Parameter], error) {
	return req.parameters(broker.VHostLimits, func(p *record.Parameter) object { return object{"vhost": p.VHost, "value": limitsOf(p)} })
}

func findUserLimits(req *request) (listing[*record.Parameter], error) {
	// Only users who may see another user's limits learn whether that user exists.
	if req.HasRole(httpport.Monitoring) {
		if err := req.requireUser(); err != nil {
			return listing[*record.Parameter]{}, err
		}
	}
	l, err := req.parameters(broker.UserLimits, func(p *record.Parameter) object { return object{"user": p.Name, "value": limitsOf(p)} })
	l.items = slices.DeleteFunc(l.items, func(p *record.Parameter) bool {
		return !req.pathMatches("user", p.Name) || p.Name != req.User.Name && !req.HasRole(httpport.Monitoring)
	})
	return l, err
}

func putLimit(req *request, body struct{ Value *int64 }) (any, error) {
	if body.Value == nil {
		return nil, httpport.BadRequest(`give the limit as a whole number, "value"`)
	}
	return nil, req.do(func(b *broker.Broker) error {
		limits := limitsOf(b.Parameter(req.limitsKey()))
		limits[req.Params["limit"]] = *body.Value
		return req.setParameter(b, req.limitsKey(), limits)
	})
}

// deleteLimit succeeds for a limit that is not set, as in RabbitMQ.
func deleteLimit(req *request) (any, error) {
	return nil, req.do(func(b *broker.Broker) error {
		key, name := req.limitsKey(), req.Params["limit"]
		if _, isSet := limitsOf(b.Parameter(key))[name]; isSet {
			return deleteEntry[int64](req, b, key, name)
		}
		if key.User() != "" && b.Credential(key.User()) == 0 {
			return httpport.ErrNotFound
		}
		// Validate the name, so that a misspelt one does not look like a successful delete.
		_, err := req.parameterRecord(key, broker.Limits{name: 0})
		return err
	})
}
