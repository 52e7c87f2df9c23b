package rabbitmq

import (
	"errors"
	"maps"
	"slices"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

var listPermissions, getPermission = handlersOf(func(c *call) (l listing[*record.Grant], err error) {
	var users []broker.UserInfo
	err = c.survey(func(s *broker.Survey) {
		users = broker.Sorted(wanted(c, s.Users(c.named("user")), func(*broker.UserInfo) bool { return true }))
	})
	if err == nil && len(users) == 0 && c.named("user") != broker.Any {
		err = errNotFound
	}
	for _, u := range users {
		for _, vhost := range slices.Sorted(maps.Keys(u.Grants)) {
			if c.asksFor("vhost", vhost) {
				l.items = append(l.items, u.Grants[vhost])
			}
		}
	}
	l.name = func(*record.Grant) string { return "" }
	l.show = func(g *record.Grant) object {
		return object{"user": g.User, "vhost": g.VHost, "configure": g.Configure, "write": g.Write, "read": g.Read, "powers": list(g.Powers.Names())}
	}
	return l, err
})

// putPermission leaves the rights over history as they are unless the body
// names them, so a tool that knows only RabbitMQ neither gives nor takes them.
func putPermission(c *call) (any, error) {
	var body struct {
		Configure, Write, Read *string
		Powers                 *tags
	}
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if body.Configure == nil || body.Write == nil || body.Read == nil {
		return nil, badRequest("give all of configure, write and read")
	}
	g := record.Grant{User: c.names["user"], VHost: c.names["host"], Configure: *body.Configure, Write: *body.Write, Read: *body.Read, By: c.by()}
	grant := (*broker.Broker).Grant
	if body.Powers != nil {
		var err error
		if g.Powers, err = record.ParsePowers(*body.Powers); err != nil {
			return nil, badRequest("%v", err)
		}
		grant = (*broker.Broker).GrantAll
	}
	return c.put(func(b *broker.Broker) (bool, error) {
		users := b.Users(g.User)
		return users != nil && users[0].Grants[g.VHost] == nil, notFoundIsBad(grant(b, g))
	})
}

// notFoundIsBad makes a missing user or virtual host 400, as in RabbitMQ.
func notFoundIsBad(err error) error {
	if errors.Is(err, broker.ErrNotFound) {
		return badRequest("vhost_or_user_not_found")
	}
	return err
}

func deletePermission(c *call) (any, error) {
	return nil, c.do(func(b *broker.Broker) error { return b.Revoke(c.names["user"], c.names["vhost"], c.by()) })
}

type topicRights = map[string]broker.TopicRights

func (c *call) topicKey(vhost string) broker.ParameterKey {
	return broker.ParameterKey{Component: broker.TopicPermissions, VHost: vhost, Name: c.names["user"]}
}

func (c *call) topicPermissions() (listing[object], error) {
	if err := c.requireUser(); err != nil {
		return listing[object]{}, err
	}
	parameters, err := c.findParameters(func(p *record.Parameter) bool {
		return p.Component == broker.TopicPermissions && c.asksFor("vhost", p.VHost) && c.asksFor("user", p.Name)
	})
	var all []object
	for _, p := range parameters {
		rights := valueOf[topicRights](p)
		for _, exchange := range slices.Sorted(maps.Keys(rights)) {
			if r := rights[exchange]; c.asksFor("exchange", exchange) {
				all = append(all, object{"user": p.Name, "vhost": p.VHost, "exchange": exchange, "write": r.Write, "read": r.Read})
			}
		}
	}
	return objects(all), err
}

var (
	listTopicPermissions, _ = handlersOf((*call).topicPermissions)
	// Where there are none, the Terraform provider needs 404 and not an empty list.
	getTopicPermissions, _ = handlersOf(func(c *call) (listing[object], error) {
		l, err := c.topicPermissions()
		if err == nil && len(l.items) == 0 {
			err = errNotFound
		}
		return l, err
	})
)

func putTopicPermission(c *call) (any, error) {
	var body struct{ Exchange, Write, Read *string }
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if body.Exchange == nil || body.Write == nil || body.Read == nil {
		return nil, badRequest("give all of exchange, write and read")
	}
	key := c.topicKey(c.names["host"])
	return c.put(func(b *broker.Broker) (bool, error) {
		rights := topicRights{}
		maps.Copy(rights, valueOf[topicRights](b.Parameter(key)))
		// RabbitMQ answers 201 only for the user's first exchange.
		isNew := len(rights) == 0
		rights[*body.Exchange] = broker.TopicRights{Write: *body.Write, Read: *body.Read}
		return isNew, notFoundIsBad(c.setParameter(b, key, rights))
	})
}

func deleteTopicPermissions(c *call) (any, error) {
	return nil, c.do(func(b *broker.Broker) error {
		return deleteEntry[broker.TopicRights](c, b, c.topicKey(c.names["vhost"]), c.named("exchange"))
	})
}
