package rabbitmq

import (
	"errors"
	"maps"
	"slices"

	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

func findPermissions(req *request) (l listing[*record.Grant], err error) {
	var users []broker.UserInfo
	err = req.scan(func(s *broker.Scan) {
		users = collect(req, s.Users(req.param("user")), func(*broker.UserInfo) bool { return true })
	})
	if err == nil && len(users) == 0 && req.param("user") != broker.Any {
		err = httpport.ErrNotFound
	}
	for _, u := range users {
		for _, vhost := range slices.Sorted(maps.Keys(u.Grants)) {
			if req.pathMatches("vhost", vhost) {
				l.items = append(l.items, u.Grants[vhost])
			}
		}
	}
	l.name = func(*record.Grant) string { return "" }
	l.show = func(g *record.Grant) object {
		return object{"user": g.User, "vhost": g.VHost, "configure": g.Configure, "write": g.Write, "read": g.Read, "powers": orEmpty(g.Powers.Names())}
	}
	return l, err
}

// putPermission keeps the history permissions unless the body has "powers", so a tool that knows only RabbitMQ neither
// grants nor revokes them.
func putPermission(req *request, body struct {
	Configure, Write, Read *string
	Powers                 *definitions.Tags
}) (any, error) {
	if body.Configure == nil || body.Write == nil || body.Read == nil {
		return nil, httpport.BadRequest("give all of configure, write and read")
	}
	g := record.Grant{User: req.Params["user"], VHost: req.Params["host"], Configure: *body.Configure, Write: *body.Write, Read: *body.Read, By: req.actor()}
	grant := (*broker.Broker).Grant
	if body.Powers != nil {
		var err error
		if g.Powers, err = record.ParsePowers(*body.Powers); err != nil {
			return nil, httpport.BadRequest("%v", err)
		}
		grant = (*broker.Broker).GrantAll
	}
	return req.put(func(b *broker.Broker) (bool, error) {
		users := b.Users(g.User)
		return users != nil && users[0].Grants[g.VHost] == nil, notFoundAsBadRequest(grant(b, g))
	})
}

// notFoundAsBadRequest gives 400 for a missing user or virtual host, as RabbitMQ does.
func notFoundAsBadRequest(err error) error {
	if errors.Is(err, broker.ErrNotFound) {
		return httpport.BadRequest("vhost_or_user_not_found")
	}
	return err
}

func deletePermission(req *request) (any, error) {
	return nil, req.do(func(b *broker.Broker) error { return b.Revoke(req.Params["user"], req.Params["vhost"], req.actor()) })
}

func (req *request) topicKey(vhost string) broker.ParameterKey {
	return broker.ParameterKey{Component: broker.TopicPermissions, VHost: vhost, Name: req.Params["user"]}
}

func findTopicPermissions(req *request) (listing[object], error) {
	if err := req.requireUser(); err != nil {
		return listing[object]{}, err
	}
	parameters, err := req.scanParameters(func(p *record.Parameter) bool {
		return p.Component == broker.TopicPermissions && req.pathMatches("vhost", p.VHost) && req.pathMatches("user", p.Name)
	})
	var all []object
	for _, p := range parameters {
		allowed := definitions.ParameterMap[broker.TopicPatterns](p)
		for _, exchange := range slices.Sorted(maps.Keys(allowed)) {
			if r := allowed[exchange]; req.pathMatches("exchange", exchange) {
				all = append(all, object{"user": p.Name, "vhost": p.VHost, "exchange": exchange, "write": r.Write, "read": r.Read})
			}
		}
	}
	return listingOf(all), err
}

// requireTopicPermissions gives 404 where there are none, because the Terraform provider needs that and not an empty list.
func requireTopicPermissions(req *request) (listing[object], error) {
	l, err := findTopicPermissions(req)
	if err == nil && len(l.items) == 0 {
		err = httpport.ErrNotFound
	}
	return l, err
}

func putTopicPermission(req *request, body struct{ Exchange, Write, Read *string }) (any, error) {
	if body.Exchange == nil || body.Write == nil || body.Read == nil {
		return nil, httpport.BadRequest("give all of exchange, write and read")
	}
	key := req.topicKey(req.Params["host"])
	return req.put(func(b *broker.Broker) (bool, error) {
		allowed := definitions.ParameterMap[broker.TopicPatterns](b.Parameter(key))
		// RabbitMQ answers 201 only for the user's first exchange.
		isNew := len(allowed) == 0
		allowed[*body.Exchange] = broker.TopicPatterns{Write: *body.Write, Read: *body.Read}
		return isNew, notFoundAsBadRequest(req.setParameter(b, key, allowed))
	})
}

func deleteTopicPermissions(req *request) (any, error) {
	return nil, req.do(func(b *broker.Broker) error {
		return deleteEntry[broker.TopicPatterns](req, b, req.topicKey(req.Params["vhost"]), req.param("exchange"))
	})
}
