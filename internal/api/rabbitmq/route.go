package rabbitmq

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/broker"
)

// maxName is the longest name that AMQP can carry, in bytes.
const maxName = 255

// A handler returns what [call.reply] takes.
type handler func(*call) (any, error)

// A route's segments are words, or {names} that match any. The user must have
// access to a {vhost}. A {host} is a virtual host that need not exist.
type route struct {
	method   string
	segments []string
	role     role
	handle   handler
}

// Routes returns the method and the path of every route, in the order in which they are tried.
func Routes() (all []string) {
	for _, r := range newRoutes(api.Routes(nil, api.Services{})) {
		all = append(all, r.method+" /api/"+strings.Join(r.segments, "/"))
	}
	return all
}

func newRoutes(history map[string]http.Handler) (all []route) {
	add := func(method string, who role, h handler, paths ...string) {
		for _, path := range paths {
			all = append(all, route{method, strings.Split(path, "/"), who, h})
		}
	}
	const get, put, post, remove = http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete

	add(get, management, overview, "overview")
	add(get, management, whoami, "whoami")
	add(get, management, clusterName, "cluster-name")
	add(put, administrator, putClusterName, "cluster-name")
	add(get, management, fixed(broker.RabbitMQVersion), "version")
	add(get, management, fixed(object{"oauth_enabled": false}), "auth")
	add(get, management, fixed([]object{}), "extensions", "deprecated-features", "deprecated-features/used")
	add(get, management, listFeatureFlags, "feature-flags")
	add(put, administrator, enableFeatureFlag, "feature-flags/{flag}/enable")
	add(get, monitoring, listNodes, "nodes")
	add(get, monitoring, getNode, "nodes/{node}")
	add(get, monitoring, nodeMemory(showMemory), "nodes/{node}/memory")
	add(get, monitoring, nodeMemory(showMemoryShares), "nodes/{node}/memory/relative")
	add(get, administrator, exportDefinitions, "definitions", "definitions/{vhost}", "all-configuration")
	add(post, administrator, importDefinitions, "definitions", "definitions/{vhost}", "all-configuration")

	const leaderless = "health/checks/quorum-queues-without-elected-leaders/"
	add(get, management, checkAlarms, "health/checks/alarms")
	add(get, management, ownAnswer(checkLocalAlarms), "health/checks/local-alarms")
	add(get, management, ownAnswer(checkQuorum), "health/checks/node-is-quorum-critical")
	add(get, management, ownAnswer(checkServing), "health/checks/virtual-hosts", "health/checks/is-in-service", "healthchecks/node",
		"health/checks/metadata-store/initialized", "health/checks/metadata-store/initialized/with-data")
	add(get, management, ownAnswer(checkLeaders), leaderless+"all-vhosts", leaderless+"all-vhosts/pattern/{pattern}",
		leaderless+"vhost/{vhost}", leaderless+"vhost/{vhost}/pattern/{pattern}")
	add(get, management, ownAnswer(checkClusterSize), "health/checks/reached-target-cluster-size")
	add(get, management, ownAnswer(checkPort), "health/checks/port-listener/{port}")
	add(get, management, ownAnswer(checkProtocols), "health/checks/protocol-listener/{protocol}")
	add(get, management, ownAnswer(checkCertificates), "health/checks/certificate-expiration/{within}/{unit}")
	add(get, management, ownAnswer(checkConnectionLimit), "health/checks/below-node-connection-limit")
	add(get, management, ownAnswer(checkReady), "health/checks/ready-to-serve-clients")
	add(get, management, checkNode, "healthchecks/node/{node}")
	add(get, management, checkServing, "aliveness-test/{vhost}")

	add(get, management, listVHosts, "vhosts")
	add(get, administrator, getVHost, "vhosts/{vhost}")
	add(put, administrator, putVHost, "vhosts/{host}")
	add(remove, administrator, deleteVHost, "vhosts/{vhost}")
	add(post, administrator, protectVHost, "vhosts/{vhost}/deletion/protection")
	add(remove, administrator, protectVHost, "vhosts/{vhost}/deletion/protection")

	add(get, administrator, listUsers, "users")
	add(get, administrator, listUsersWithoutPermissions, "users/without-permissions")
	add(post, administrator, deleteUsers, "users/bulk-delete")
	add(get, administrator, getUser, "users/{user}")
	add(put, administrator, putUser, "users/{user}")
	add(remove, administrator, deleteUser, "users/{user}")

	add(get, administrator, listPermissions, "permissions", "users/{user}/permissions", "vhosts/{vhost}/permissions")
	add(get, administrator, getPermission, "permissions/{vhost}/{user}")
	add(put, administrator, putPermission, "permissions/{host}/{user}")
	add(remove, administrator, deletePermission, "permissions/{vhost}/{user}")
	add(get, administrator, listTopicPermissions, "topic-permissions", "users/{user}/topic-permissions", "vhosts/{vhost}/topic-permissions")
	add(get, administrator, getTopicPermissions, "topic-permissions/{vhost}/{user}", "topic-permissions/{vhost}/{user}/{exchange}")
	add(put, administrator, putTopicPermission, "topic-permissions/{host}/{user}")
	add(remove, administrator, deleteTopicPermissions, "topic-permissions/{vhost}/{user}", "topic-permissions/{vhost}/{user}/{exchange}")

	add(get, management, listVHostLimits, "vhost-limits", "vhost-limits/{vhost}")
	add(get, management, listUserLimits, "user-limits", "user-limits/{user}")
	add(put, administrator, putLimit, "vhost-limits/{vhost}/{limit}", "user-limits/{user}/{limit}")
	add(remove, administrator, deleteLimit, "vhost-limits/{vhost}/{limit}", "user-limits/{user}/{limit}")

	for _, p := range []struct {
		path      string
		component policies
		writer    role
	}{{"policies", broker.Policy, policymaker}, {"operator-policies", broker.OperatorPolicy, administrator}} {
		listAll, getOne := p.component.readers()
		add(get, management, listAll, p.path, p.path+"/{vhost}")
		add(get, policymaker, getOne, p.path+"/{vhost}/{name}")
		add(put, p.writer, p.component.put, p.path+"/{vhost}/{name}")
		add(remove, p.writer, p.component.delete, p.path+"/{vhost}/{name}")
	}
	add(get, policymaker, listParameters, "parameters", "parameters/{component}", "parameters/{component}/{vhost}")
	add(get, policymaker, getParameter, "parameters/{component}/{vhost}/{name}", "global-parameters/{name}")
	add(get, policymaker, listGlobalParameters, "global-parameters")
	add(put, administrator, putParameter, "parameters/{component}/{vhost}/{name}", "global-parameters/{name}")
	add(remove, administrator, deleteParameter, "parameters/{component}/{vhost}/{name}", "global-parameters/{name}")

	add(get, management, listExchanges, "exchanges", "exchanges/{vhost}")
	add(get, management, getExchange, "exchanges/{vhost}/{exchange}")
	add(put, management, putExchange, "exchanges/{vhost}/{exchange}")
	add(remove, management, deleteExchange, "exchanges/{vhost}/{exchange}")
	add(post, management, publish, "exchanges/{vhost}/{exchange}/publish")

	add(get, management, listQueues, "queues", "queues/detailed", "queues/{vhost}")
	add(get, management, getQueue, "queues/{vhost}/{queue}")
	add(put, management, putQueue, "queues/{vhost}/{queue}")
	add(remove, management, deleteQueue, "queues/{vhost}/{queue}")
	add(remove, management, purgeQueue, "queues/{vhost}/{queue}/contents")
	add(post, management, takeMessages, "queues/{vhost}/{queue}/get")

	const toQueue, toExchange = "bindings/{vhost}/e/{source}/q/{queue}", "bindings/{vhost}/e/{source}/e/{exchange}"
	add(get, management, listBindings, "bindings", "bindings/{vhost}", toQueue, toExchange, "queues/{vhost}/{queue}/bindings",
		"exchanges/{vhost}/{source}/bindings/source", "exchanges/{vhost}/{exchange}/bindings/destination")
	add(post, management, bind, toQueue, toExchange)
	add(get, management, getBinding, toQueue+"/{key}", toExchange+"/{key}")
	add(remove, management, unbind, toQueue+"/{key}", toExchange+"/{key}")

	add(get, management, listConnections, "connections", "vhosts/{vhost}/connections", "connections/username/{user}")
	add(get, management, getConnection, "connections/{connection}")
	add(remove, management, closeConnections, "connections/{connection}", "connections/username/{user}")
	add(get, management, listChannels, "channels", "vhosts/{vhost}/channels", "connections/{connection}/channels")
	add(get, management, getChannel, "channels/{channel}")
	add(get, management, listConsumers, "consumers", "consumers/{vhost}")

	for _, pattern := range slices.Sorted(maps.Keys(history)) {
		method, path, _ := strings.Cut(pattern, " /api/")
		switch path {
		case "cluster":
			add(method, monitoring, ownAnswer(askHistory(history[pattern])), path)
		case "access", "changes":
			add(method, administrator, askHistory(history[pattern]), path)
		default:
			add(method, management, askHistory(history[pattern]), path)
		}
	}
	return all
}

// findRoute also sets the call's names. [http.ServeMux] cannot do this, since
// it takes the virtual host %2F for the end of the path.
func (c *call) findRoute() (*route, error) {
	segments := strings.Split(strings.TrimSuffix(strings.TrimPrefix(c.r.URL.EscapedPath(), "/api/"), "/"), "/")
	for i := range segments {
		// EscapedPath is always valid.
		segments[i], _ = url.PathUnescape(segments[i])
	}
	var allowed []string
	for i := range c.routes {
		r := &c.routes[i]
		if !r.matches(segments) {
			continue
		}
		if r.method == c.r.Method || r.method == http.MethodGet && c.r.Method == http.MethodHead {
			return r, c.readNames(r, segments)
		}
		allowed = append(allowed, r.method)
	}
	if allowed == nil {
		return nil, errNotFound
	}
	c.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return nil, refuse(http.StatusMethodNotAllowed, "method_not_allowed", "use %s", strings.Join(allowed, " or "))
}

func (r *route) matches(segments []string) bool {
	return slices.EqualFunc(r.segments, segments, func(want, got string) bool { return want == got || want[0] == '{' && got != "" })
}

// readNames refuses line breaks, so that no name is ever [broker.Any].
func (c *call) readNames(r *route, segments []string) error {
	c.names = map[string]string{}
	for i, pattern := range r.segments {
		if pattern[0] != '{' {
			continue
		}
		what, name := strings.Trim(pattern, "{}"), segments[i]
		// A binding's key is an escaped routing key and more.
		if len(name) > maxName && what != "key" || !utf8.ValidString(name) || strings.ContainsAny(name, "\r\n") {
			return badRequest("the %s in the path must be up to %d bytes of UTF-8 with no line break", what, maxName)
		}
		if (what == "exchange" || what == "source") && name == "amq.default" {
			name = ""
		}
		c.names[what] = name
	}
	return nil
}

// named returns a name from the path, or [broker.Any] if the route has none of that kind.
func (c *call) named(what string) string {
	if name, ok := c.names[what]; ok {
		return name
	}
	return broker.Any
}

// asksFor reports whether the path leaves room for this name.
func (c *call) asksFor(what, name string) bool {
	return c.named(what) == broker.Any || c.named(what) == name
}
