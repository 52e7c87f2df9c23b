package rabbitmq

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster"
)

var checkPassed = object{"status": "ok"}

// checkServing checks only the cluster. On a single broker, the login has already shown that it runs and commits
// steps.
func checkServing(req *request) (any, error) {
	if c := req.services.Cluster; c != nil {
		if why := c.UnavailableReason(); why != "" {
			return nil, failedCheck(why, object{})
		}
	}
	return checkPassed, nil
}

func failedCheck(reason string, details object) error {
	details["status"], details["reason"] = "failed", reason
	return &httpport.Error{Status: http.StatusServiceUnavailable, Body: details}
}

func checkAlarms(req *request) (any, error) { return alarmsOf(req.members()) }

func checkLocalAlarms(req *request) (any, error) { return alarmsOf([]member{req.self()}) }

func alarmsOf(members []member) (any, error) {
	var reasons []string
	var alarms []object
	for _, m := range members {
		if m.Vitals == nil || m.Vitals.Alarm == "" {
			continue
		}
		reasons = append(reasons, m.Vitals.Alarm)
		disk, memory := alarmsIn(m.Vitals)
		if disk {
			alarms = append(alarms, object{"node": m.name, "resource": "disk"})
		}
		if memory {
			alarms = append(alarms, object{"node": m.name, "resource": "memory"})
		}
	}
	if alarms != nil {
		return nil, failedCheck(strings.Join(reasons, "; "), object{"alarms": alarms})
	}
	return checkPassed, nil
}

// inService reports whether a member has the cluster's log and takes part in replication. A single broker has no role.
func (m member) inService() bool {
	return slices.Contains([]cluster.Role{"", cluster.Leader, cluster.Follower, cluster.Learner}, m.Role)
}

// checkNode checks the node in the path, which need not be this one.
func checkNode(req *request) (any, error) {
	switch named := req.namedMembers(); {
	case len(named) == 0:
		return nil, httpport.ErrNotFound
	case !named[0].inService():
		return nil, failedCheck(fmt.Sprintf("%s is %s", named[0].name, named[0].Role), object{})
	}
	return checkServing(req)
}

// checkQuorum fails if this node is a voter, and the other running voters are not a majority.
func checkQuorum(req *request) (any, error) {
	voters, others, votes := 0, 0, false
	for _, m := range req.members() {
		if !m.Voter {
			continue
		}
		if voters++; m.name == req.nodeName {
			votes = true
		} else if m.Role == cluster.Leader || m.Role == cluster.Follower {
			others++
		}
	}
	if !votes || others > voters/2 {
		return checkPassed, nil
	}
	queues, _, err := req.queuesAtRisk(func(broker.QueueInfo) bool { return true })
	reason := fmt.Sprintf("without this node the cluster would have %d of its %d voters, which is no majority", others, voters)
	return nil, cmp.Or(err, failedCheck(reason, object{"queues": queues}))
}

// checkLeaders fails for all selected queues or for none, since the cluster's leader leads them all. A queue that the
// user may not see counts whatever the pattern is, so that patterns cannot reveal its name.
func checkLeaders(req *request) (any, error) {
	queues, hidden, err := req.queuesAtRisk(func(q broker.QueueInfo) bool { return q.Type == "quorum" })
	l := listingOf(queues)
	if err = cmp.Or(err, l.filter(req.Params["pattern"], true)); err != nil {
		return nil, err
	}
	if _, err := checkServing(req); err != nil && (hidden || len(l.items) > 0) {
		return nil, failedCheck(err.Error(), object{"queues": l.items})
	}
	return checkPassed, nil
}

// queuesAtRisk returns the queues that the path selects and the user may see, in the form of a failed check, and
// whether there are hidden ones.
func (req *request) queuesAtRisk(atRisk func(broker.QueueInfo) bool) (seen []object, hidden bool, err error) {
	var queues []broker.QueueInfo
	err = req.scan(func(s *broker.Scan) {
		queues = collect(req, s.Queues(req.param("vhost"), broker.Any), func(q *broker.QueueInfo) bool {
			hidden = hidden || atRisk(*q) && !req.CanAccess(q.VHost)
			return atRisk(*q) && req.CanAccess(q.VHost)
		})
	})
	seen = []object{}
	for _, q := range queues {
		seen = append(seen, object{
			"name": q.Name, "virtual_host": q.VHost, "type": q.Type, "readable_name": fmt.Sprintf("queue '%s' in vhost '%s'", q.Name, q.VHost),
		})
	}
	return seen, hidden, err
}

// checkClusterSize fails while a member is down, or one of the configured peers has yet to join.
func checkClusterSize(req *request) (any, error) {
	members := req.members()
	target := len(members)
	if c := req.services.Cluster; c != nil {
		target = max(target, len(c.Report().Peers))
	}
	if online := len(slices.DeleteFunc(members, func(m member) bool { return !m.inService() })); online < target {
		return nil, failedCheck(fmt.Sprintf("%d of %d nodes are online", online, target), object{"online": online, "target": target})
	}
	return checkPassed, nil
}

// checkConnectionLimit counts the whole cluster's connections, since the leader serves them all.
func checkConnectionLimit(req *request) (any, error) {
	var open int
	if err := req.read(func(b *broker.Broker) { open = b.ConnectionCount() }); err != nil {
		return nil, err
	}
	if open >= req.MaxConnections {
		return nil, failedCheck(fmt.Sprintf("the limit of %d connections is reached", req.MaxConnections), object{"connections": open})
	}
	return checkPassed, nil
}

func checkReady(req *request) (any, error) {
	if _, err := checkServing(req); err != nil {
		return nil, err
	}
	if why := req.services.Retention.Stuck(); why != "" {
		return nil, failedCheck(why, object{})
	}
	if !slices.ContainsFunc(req.Listeners, func(l Listener) bool { return strings.HasPrefix(l.Protocol, "amqp") }) {
		return nil, failedCheck("no port takes AMQP", object{})
	}
	return checkConnectionLimit(req)
}

func checkPort(req *request) (any, error) {
	wanted, err := strconv.Atoi(req.Params["port"])
	if err != nil {
		return nil, httpport.BadRequest("the port must be a number")
	}
	var ports []int
	for _, l := range req.Listeners {
		_, port := splitAddress(l.Address)
		ports = append(ports, port)
	}
	if !slices.Contains(ports, wanted) {
		return nil, failedCheck("No active listener", object{"missing": wanted, "ports": ports})
	}
	return object{"status": "ok", "port": wanted}, nil
}

// protocolAliases leave out AMQP 1.0, which shares RabbitMQ's port and which Spoor does not speak.
var protocolAliases = map[string]string{
	"amqp091": "amqp", "amqp0.9.1": "amqp", "amqp0-9-1": "amqp", "amqp0_9_1": "amqp", "amqps": "amqp/ssl",
	"http1": "http", "http1.1": "http", "http_api": "http", "management": "http", "management_ui": "http", "ui": "http",
	"distribution": "clustering",
}

// checkProtocols takes a comma-separated list. "missing" is a string, although RabbitMQ has sent a list since 4.1,
// because the client rabbit-hole accepts only a string.
func checkProtocols(req *request) (any, error) {
	var protocols, missing []string
	for _, l := range req.Listeners {
		protocols = append(protocols, l.Protocol)
	}
	for wanted := range strings.SplitSeq(strings.ToLower(req.Params["protocol"]), ",") {
		if !slices.Contains(protocols, cmp.Or(protocolAliases[wanted], wanted)) {
			missing = append(missing, wanted)
		}
	}
	if missing != nil {
		return nil, failedCheck("No active listener", object{"missing": strings.Join(missing, ","), "protocols": protocols})
	}
	return object{"status": "ok", "protocols": protocols}, nil
}
