package rabbitmq

import (
	"cmp"
	"math"
	"os"
	"slices"
	"strconv"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster"
)

// nodeName takes a single broker's host name, or a cluster member's address, since several members may share a host.
func nodeName(host string) string { return "spoor@" + host }

func localNodeName(c *cluster.Cluster) string {
	if c != nil {
		return nodeName(c.Address())
	}
	host, _ := os.Hostname()
	return nodeName(cmp.Or(host, "localhost"))
}

// requestedNode returns the name of the node that the client sent its request to.
func (req *request) requestedNode() string {
	if c := req.services.Cluster; c != nil {
		return nodeName(c.ReceivedBy(req.Request.Request))
	}
	return req.nodeName
}

// nodeOf returns the name of the node that a client has connected to.
func (a *API) nodeOf(client *broker.ConnectionInfo) string {
	if c := a.services.Cluster; c != nil {
		return nodeName(c.NodeOf(client.Address, client.Local))
	}
	return a.nodeName
}

// replicas has the names of the nodes that store the log, and of those that the leader is replicating to.
type replicas struct{ members, online []string }

// replicas runs on the leader, and contacts no other node.
func (a *API) replicas() (r replicas) {
	c := a.services.Cluster
	if c == nil {
		return replicas{[]string{a.nodeName}, []string{a.nodeName}}
	}
	lags := c.Lags()
	for _, m := range c.Report().Members {
		r.members = append(r.members, nodeName(m.Address))
		if _, connected := lags[m.Address]; connected || m.Address == c.Address() {
			r.online = append(r.online, nodeName(m.Address))
		}
	}
	return r
}

// states reports whether each member is running.
func (r replicas) states() object {
	o := object{}
	for _, name := range r.members {
		o[name] = map[bool]string{true: "running", false: "nodedown"}[slices.Contains(r.online, name)]
	}
	return o
}

// A member is a node's status, as seen by this node. A single broker has no role and no vote.
type member struct {
	name string
	cluster.NodeStatus
}

func (a *API) self() member { return member{a.nodeName, cluster.NodeStatus{Vitals: new(a.Vitals())}} }

// members queries each node of the cluster.
func (req *request) members() (all []member) {
	if req.services.Cluster == nil {
		return []member{req.self()}
	}
	for _, n := range req.services.Cluster.Status(req.Context()).Nodes {
		all = append(all, member{nodeName(n.Address), n})
	}
	return all
}

// namedMembers returns the members that the path selects.
func (req *request) namedMembers() []member {
	return slices.DeleteFunc(req.members(), func(m member) bool { return !req.pathMatches("node", m.name) })
}

func findNodes(req *request) (listing[member], error) {
	withMemory := req.URL.Query().Get("memory") == "true"
	return newListing(req.namedMembers(), func(m member) string { return m.name }, func(m member) object {
		o := showNode(m)
		if withMemory {
			o["memory"] = showMemory(m.Vitals)
		}
		return o
	}), nil
}

// noProcessLimit is reported as the limit on goroutines, although there is none. Clients divide by it, and store it in
// 32 bits.
const noProcessLimit = math.MaxInt32

// showNode lists no partitions, since a partitioned node looks the same as one that is down.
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
