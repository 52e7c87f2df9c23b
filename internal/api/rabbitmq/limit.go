package rabbitmq

import (
	"maps"
	"slices"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

func userLimitsKey(user string) broker.ParameterKey {
	return broker.ParameterKey{Component: broker.UserLimits, Name: user}
}

func (c *call) limitsKey() broker.ParameterKey {
	if user, named := c.names["user"]; named {
		return userLimitsKey(user)
	}
	return broker.ParameterKey{Component: broker.VHostLimits, VHost: c.names["vhost"], Name: "limits"}
}

// limitsOf never returns nil.
func limitsOf(p *record.Parameter) broker.Limits {
	limits := broker.Limits{}
	maps.Copy(limits, valueOf[broker.Limits](p))
	return limits
}

var listVHostLimits, _ = handlersOf(func(c *call) (listing[*record.Parameter], error) {
	return c.parameters(broker.VHostLimits, func(p *record.Parameter) object { return object{"vhost": p.VHost, "value": limitsOf(p)} })
})

var listUserLimits, _ = handlersOf(func(c *call) (listing[*record.Parameter], error) {
	// Only those who may see another's limits learn whether that user exists.
	if c.is(monitoring) {
		if err := c.requireUser(); err != nil {
			return listing[*record.Parameter]{}, err
		}
	}
	l, err := c.parameters(broker.UserLimits, func(p *record.Parameter) object { return object{"user": p.Name, "value": limitsOf(p)} })
	l.items = slices.DeleteFunc(l.items, func(p *record.Parameter) bool {
		return !c.asksFor("user", p.Name) || p.Name != c.user.Name && !c.is(monitoring)
	})
	return l, err
})

func putLimit(c *call) (any, error) {
	var body struct{ Value *int64 }
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if body.Value == nil {
		return nil, badRequest(`give the limit as a whole number, "value"`)
	}
	return nil, c.do(func(b *broker.Broker) error {
		limits := limitsOf(b.Parameter(c.limitsKey()))
		limits[c.names["limit"]] = *body.Value
		return c.setParameter(b, c.limitsKey(), limits)
	})
}

// deleteLimit succeeds for a limit that is not set, as in RabbitMQ.
func deleteLimit(c *call) (any, error) {
	return nil, c.do(func(b *broker.Broker) error {
		key, name := c.limitsKey(), c.names["limit"]
		if _, isSet := limitsOf(b.Parameter(key))[name]; isSet {
			return deleteEntry[int64](c, b, key, name)
		}
		if key.User() != "" && b.Credential(key.User()) == 0 {
			return errNotFound
		}
		// A name that is misspelt must not pass for a limit that is gone.
		_, err := c.parameter(key, broker.Limits{name: 0})
		return err
	})
}
