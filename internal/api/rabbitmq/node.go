package rabbitmq

import (
	"cmp"
	"math"
	"net/http"
	"os"
	"slices"
	"strconv"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster"
)

// nodeName takes a single broker's host, or a member's address, since several may share a host.
func nodeName(place string) string { return "spoor@" + place }

func ownName(spell *cluster.Spell) string {
	if spell != nil {
		return nodeName(spell.Address())
	}
	host, _ := os.Hostname()
	return nodeName(cmp.Or(host, "localhost"))
}

// asked returns the name of the node that the client has made its request to.
func (c *call) asked() string {
	if spell := c.services.Cluster; spell != nil {
		return nodeName(spell.Asked(c.r))
	}
	return c.name
}

// A follower passes on a login that it refuses. Should the leader accept it, its own figures must not pass for the follower's.
var errNotAsked = refuse(http.StatusServiceUnavailable, "unavailable", "this node has yet to learn of that user's login; try again")

// ownAnswer is for what only the node that was asked can say.
func ownAnswer(h handler) handler {
	return func(c *call) (any, error) {
		if c.asked() != c.name {
			return nil, errNotAsked
		}
		return h(c)
	}
}

// nodeOf returns the name of the node that a client has connected to.
func (a *API) nodeOf(client *broker.ConnectionInfo) string {
	if spell := a.services.Cluster; spell != nil {
		return nodeName(spell.NodeOf(client.Address, client.Local))
	}
	return a.name
}

// replicas are the names of the nodes that keep the log, and of those that are being sent it.
type replicas struct{ members, online []string }

// replicas is for the leader, and asks no other node.
func (a *API) replicas() (r replicas) {
	spell := a.services.Cluster
	if spell == nil {
		return replicas{[]string{a.name}, []string{a.name}}
	}
	lags := spell.Lags()
	for _, m := range spell.Report().Members {
		r.members = append(r.members, nodeName(m.Address))
		if _, hears := lags[m.Address]; hears || m.Address == spell.Address() {
			r.online = append(r.online, nodeName(m.Address))
		}
	}
	return r
}

// states says of each member whether it is running.
func (r replicas) states() object {
	o := object{}
	for _, name := range r.members {
		o[name] = map[bool]string{true: "running", false: "nodedown"}[slices.Contains(r.online, name)]
	}
	return o
}

// A member is a node as the one that answers finds it. A single broker has no role and no vote.
type member struct {
	name string
	cluster.NodeStatus
}

func (a *API) self() member { return member{a.name, cluster.NodeStatus{Vitals: new(a.Vitals())}} }

// members asks each node of a cluster.
func (c *call) members() (all []member) {
	if c.services.Cluster == nil {
		return []member{c.self()}
	}
	for _, n := range c.services.Cluster.Status(c.r.Context()).Nodes {
		all = append(all, member{nodeName(n.Address), n})
	}
	return all
}

// namedMembers returns those that the path selects.
func (c *call) namedMembers() []member {
	return slices.DeleteFunc(c.members(), func(m member) bool { return !c.asksFor("node", m.name) })
}

var listNodes, getNode = handlersOf(func(c *call) (listing[member], error) {
	withMemory := c.r.URL.Query().Get("memory") == "true"
	return listing[member]{c.namedMembers(), func(m member) string { return m.name }, func(m member) object {
		o := showNode(m)
		if withMemory {
			o["memory"] = showMemory(m.Vitals)
		}
		return o
	}}, nil
})

// noProcessLimit stands for the limit on goroutines, of which there is none. Clients divide by it, and keep it in 32 bits.
const noProcessLimit = math.MaxInt32

// showNode names no partitions, since a node that is cut off cannot be told from one that is down.
func showNode(m member) object {
	running := m.Role != cluster.Unreachable
	o := object{"name": m.name, "type": "disc", "running": running, "being_drained": false, "partitions": []string{}}
	if v := m.Vitals; v != nil {
		o["os_pid"], o["processors"], o["uptime"] = strconv.Itoa(v.PID), v.Processors, v.Uptime.Milliseconds()
		o["mem_used"], o["disk_free"], o["mem_calculation_strategy"] = v.Memory, v.DiskFree, "allocated"
		o["disk_free_alarm"], o["mem_alarm"] = alarmsIn(v)
		o["rates_mode"], o["exchange_types"], o["rabbitmq_version"] = "basic", exchangeTypes(), broker.RabbitMQVersion
		o["enabled_plugins"], o["applications"], o["erlang_version"], o["erlang_full_version"] = []string{}, []object{}, "", ""
		if v.RetentionGap {
			o["retention_gap"] = true
		}
		if v.WaitingLimits != "" {
			o["waiting_limits"] = v.WaitingLimits
		}
		if r := v.Resources; r != nil {
			o["mem_limit"], o["disk_free_limit"], o["fd_used"], o["fd_total"] = r.MemoryLimit, r.DiskLimit, r.OpenFiles, r.OpenFileLimit
			o["proc_used"], o["proc_total"], o["run_queue"] = r.Goroutines, noProcessLimit, r.Runnable
		}
	}
	if m.Role == "" {
		return o
	}
	if m.ClockProblem != "" {
		o["clock_problem"] = m.ClockProblem
	}
	if o["role"], o["voter"] = m.Role, m.Voter; running {
		o["record"], o["lag"], o["product_version"] = m.Record, m.Lag, m.Version
	} else {
		o["problem"] = m.Problem
	}
	return o
}
