package httpport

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

// A Role is the tag that a route requires of its user.
type Role string

// An administrator has every role, and each role includes management.
const (
	Management    Role = "management"
	Policymaker   Role = "policymaker"
	Monitoring    Role = "monitoring"
	Administrator Role = "administrator"
)

var errNoAccess = Unauthorized("User not authorised to access virtual host")

// HasRole reports whether the user's tags give a role.
func (req *Request) HasRole(r Role) bool {
	return slices.ContainsFunc(req.User.Tags, func(tag string) bool {
		has := Role(tag)
		return has == r || has == Administrator || r == Management && (has == Policymaker || has == Monitoring)
	})
}

// CanAccess reports whether the user may see the objects in a virtual host.
func (req *Request) CanAccess(vhost string) bool {
	return req.User.Grants[vhost] != nil || req.HasRole(Administrator)
}

// CanMonitor reports whether the user may see a virtual host's totals.
func (req *Request) CanMonitor(vhost string) bool {
	return req.CanAccess(vhost) || req.HasRole(Monitoring)
}

// logIn sets the user's name and credential.
func (s *Server) logIn(req *Request) error {
	// Apply the cross-origin check to GETs too: one can be expensive, and be logged as a read of payloads.
	asPost := *req.Request
	asPost.Method = http.MethodPost
	if err := s.origins.Check(&asPost); err != nil {
		return Errorf(http.StatusForbidden, "forbidden", "a page of another site may not use this API: %v", err)
	}
	name, password, given := req.BasicAuth()
	if !given {
		return req.challenge("log in with HTTP basic authentication")
	}
	if name == "guest" && !isLocal(req.Request) {
		return req.challenge("user 'guest' can only log in at localhost or a loopback address, and through no proxy; add a user with 'spoor user add'")
	}
	from, err := netip.ParseAddrPort(req.RemoteAddr)
	if err != nil {
		return err
	}
	req.User.Name = name
	switch req.User.Credential, err = s.engine.Authenticate(req.Context(), name, password, net.TCPAddrFromAddrPort(from)); {
	case errors.Is(err, auth.ErrRateLimited):
		return Errorf(http.StatusTooManyRequests, "too_many_requests", "%v", err)
	case err != nil:
		return req.challenge(err.Error())
	}
	return nil
}

func (req *Request) challenge(reason string) error {
	req.Writer.Header().Set("WWW-Authenticate", `Basic realm="Spoor", charset="UTF-8"`)
	return Unauthorized(reason)
}

// isLocal reports whether a client on this machine addressed the request to this machine. A loopback source address
// does not prove that: requests from a proxy have one, and so do those from a web page that uses DNS rebinding.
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

// authorize loads the user's current tags and permissions, and checks them against the route.
func (s *Server) authorize(req *Request, needed Role) error {
	vhost, inVHost := req.Params["vhost"]
	var users []broker.UserInfo
	var exists bool
	err := s.state.Scan(req.Context(), func(scan *broker.Scan) {
		users = slices.Collect(scan.Users(req.User.Name))
		scan.Peek(func(b *broker.Broker) { exists = b.VHostRecord(vhost) != 0 })
	})
	if err != nil {
		return err
	}
	if req.IsOperator {
		users = []broker.UserInfo{req.User}
	}
	if len(users) != 1 || users[0].Credential != req.User.Credential {
		return req.challenge("the user was changed or deleted during the login")
	}
	switch req.User = users[0]; {
	case !req.HasRole(Management):
		return Unauthorized("Not management user")
	case !req.HasRole(needed):
		return Unauthorized("Not " + string(needed) + " user")
	case inVHost && !exists && req.IsOperator:
		return Errorf(http.StatusNotFound, "not_found", "vhost %q %v", vhost, broker.ErrNotFound)
	case inVHost && !exists:
		return ErrNotFound
	case inVHost && !req.CanAccess(vhost):
		return errNoAccess
	}
	return nil
}
