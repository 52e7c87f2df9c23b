package rabbitmq

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/broker"
)

// A role is what a route asks of a user's tags.
type role string

// An administrator has every role, and each role includes management.
const (
	management    role = "management"
	policymaker   role = "policymaker"
	monitoring    role = "monitoring"
	administrator role = "administrator"
)

var errNoAccess = unauthorised("User not authorised to access virtual host")

func (c *call) is(r role) bool {
	return slices.ContainsFunc(c.user.Tags, func(tag string) bool {
		has := role(tag)
		return has == r || has == administrator || r == management && (has == policymaker || has == monitoring)
	})
}

// sees reports whether the user may be shown what is in a virtual host.
func (c *call) sees(vhost string) bool { return c.user.Grants[vhost] != nil || c.is(administrator) }

// watches reports whether the user may be shown a virtual host's totals.
func (c *call) watches(vhost string) bool { return c.sees(vhost) || c.is(monitoring) }

// logIn sets the user's name and credential.
func (c *call) logIn() error {
	// A GET is held to the rule too: it can cost much, and be logged as a read of payloads.
	unsafe := *c.r
	unsafe.Method = http.MethodPost
	if err := c.origins.Check(&unsafe); err != nil {
		return refuse(http.StatusForbidden, "forbidden", "a page of another site may not use this API: %v", err)
	}
	name, password, given := c.r.BasicAuth()
	if !given {
		return c.challenge("log in with HTTP basic authentication")
	}
	if name == "guest" && !isLocal(c.r) {
		return c.challenge("user 'guest' can only log in at localhost or a loopback address, and through no proxy; add a user with 'spoor user add'")
	}
	from, err := netip.ParseAddrPort(c.r.RemoteAddr)
	if err != nil {
		return err
	}
	c.user.Name = name
	switch c.user.Credential, err = c.node.Authenticate(c.r.Context(), name, password, net.TCPAddrFromAddrPort(from)); {
	case errors.Is(err, auth.ErrGuessing):
		return refuse(http.StatusTooManyRequests, "too_many_requests", "%v", err)
	case err != nil:
		return c.challenge(err.Error())
	}
	return nil
}

func (c *call) challenge(reason string) error {
	c.w.Header().Set("WWW-Authenticate", `Basic realm="Spoor", charset="UTF-8"`)
	return unauthorised(reason)
}

// isLocal reports whether a request was meant for this machine by a client on
// it. Coming from loopback does not show that: a proxy's requests do, and so do
// those of a page whose owner has pointed its name at 127.0.0.1.
func isLocal(r *http.Request) bool {
	for _, header := range []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"} {
		if r.Header.Get(header) != "" {
			return false
		}
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	address, _ := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || address.IsLoopback() || address.IsUnspecified()
}

// admit reads the user's present tags and grants, and checks them against the route.
func (c *call) admit(needed role) error {
	vhost, inVHost := c.names["vhost"]
	var users []broker.UserInfo
	var exists bool
	err := c.survey(func(s *broker.Survey) {
		users = slices.Collect(s.Users(c.user.Name))
		s.Peek(func(b *broker.Broker) { exists = b.VHostBegan(vhost) != 0 })
	})
	if err != nil {
		return err
	}
	if len(users) != 1 || users[0].Credential != c.user.Credential {
		return c.challenge("the user was changed or deleted during the login")
	}
	switch c.user = users[0]; {
	case !c.is(management):
		return unauthorised("Not management user")
	case !c.is(needed):
		return unauthorised("Not " + string(needed) + " user")
	case inVHost && !exists:
		return errNotFound
	case inVHost && !c.sees(vhost):
		return errNoAccess
	}
	return nil
}
