package rabbitmq

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster"
)

var passed = object{"status": "ok"}

// checkServing has little more to find out: on a single broker, the login has shown that it takes steps and commits them.
func checkServing(c *call) (any, error) {
	if spell := c.services.Cluster; spell != nil {
		if why := spell.Hindrance(); why != "" {
			return nil, failedCheck(why, object{})
		}
	}
	return passed, nil
}

func failedCheck(reason string, details object) error {
	details["status"], details["reason"] = "failed", reason
	return &refusal{http.StatusServiceUnavailable, details}
}

func checkAlarms(c *call) (any, error) { return alarmsOf(c.members()) }

func checkLocalAlarms(c *call) (any, error) { return alarmsOf([]member{c.self()}) }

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
	return passed, nil
}

// serves reports whether a member has its cluster's log and takes part. A single broker has no role.
func (m member) serves() bool {
	return slices.Contains([]cluster.Role{"", cluster.Leader, cluster.Follower, cluster.Learner}, m.Role)
}

// checkNode may be about another node than this one.
func checkNode(c *call) (any, error) {
	switch named := c.namedMembers(); {
	case len(named) == 0:
		return nil, errNotFound
	case !named[0].serves():
		return nil, failedCheck(fmt.Sprintf("%s is %s", named[0].name, named[0].Role), object{})
	}
	return checkServing(c)
}

// checkQuorum fails if this node votes, and the other voters that are running are no majority.
func checkQuorum(c *call) (any, error) {
	voters, others, votes := 0, 0, false
	for _, m := range c.members() {
		if !m.Voter {
			continue
		}
		if voters++; m.name == c.name {
			votes = true
		} else if m.Role == cluster.Leader || m.Role == cluster.Follower {
			others++
		}
	}
	if !votes || others > voters/2 {
		return passed, nil
	}
	queues, _, err := c.queuesAtRisk(func(broker.QueueInfo) bool { return true })
	reason := fmt.Sprintf("without this node the cluster would have %d of its %d voters, which is no majority", others, voters)
	return nil, cmp.Or(err, failedCheck(reason, object{"queues": queues}))
}

// checkLeaders fails for all the queues that it is asked about or for none, since they have the cluster's leader.
// A queue that is hidden from the user counts whatever the pattern, which must not find out its name.
func checkLeaders(c *call) (any, error) {
	queues, hidden, err := c.queuesAtRisk(func(q broker.QueueInfo) bool { return q.Type == "quorum" })
	l := objects(queues)
	if err = cmp.Or(err, l.filter(c.names["pattern"], true)); err != nil {
		return nil, err
	}
	if _, err := checkServing(c); err != nil && (hidden || len(l.items) > 0) {
		return nil, failedCheck(err.Error(), object{"queues": l.items})
	}
	return passed, nil
}

// queuesAtRisk returns those that the path selects and the user may see, as a failed check names them, and whether there are others.
func (c *call) queuesAtRisk(atRisk func(broker.QueueInfo) bool) (seen []object, hidden bool, err error) {
	var queues []broker.QueueInfo
	err = c.survey(func(s *broker.Survey) {
		queues = broker.Sorted(wanted(c, s.Queues(c.named("vhost"), broker.Any), func(q *broker.QueueInfo) bool {
			hidden = hidden || atRisk(*q) && !c.sees(q.VHost)
			return atRisk(*q) && c.sees(q.VHost)
		}))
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
func checkClusterSize(c *call) (any, error) {
	members := c.members()
	target := len(members)
	if spell := c.services.Cluster; spell != nil {
		target = max(target, len(spell.Report().Peers))
	}
	if online := len(slices.DeleteFunc(members, func(m member) bool { return !m.serves() })); online < target {
		return nil, failedCheck(fmt.Sprintf("%d of %d nodes are online", online, target), object{"online": online, "target": target})
	}
	return passed, nil
}

// checkConnectionLimit counts the whole cluster's connections, since they all end at its leader.
func checkConnectionLimit(c *call) (any, error) {
	var open int
	if err := c.look(func(b *broker.Broker) { open = b.ConnectionCount() }); err != nil {
		return nil, err
	}
	if open >= c.MaxConnections {
		return nil, failedCheck(fmt.Sprintf("the limit of %d connections is reached", c.MaxConnections), object{"connections": open})
	}
	return passed, nil
}

func checkReady(c *call) (any, error) {
	if _, err := checkServing(c); err != nil {
		return nil, err
	}
	if why := c.services.Keeper.Stuck(); why != "" {
		return nil, failedCheck(why, object{})
	}
	if !slices.ContainsFunc(c.Listeners, func(l Listener) bool { return strings.HasPrefix(l.Protocol, "amqp") }) {
		return nil, failedCheck("no port takes AMQP", object{})
	}
	return checkConnectionLimit(c)
}

func checkPort(c *call) (any, error) {
	wanted, err := strconv.Atoi(c.names["port"])
	if err != nil {
		return nil, badRequest("the port must be a number")
	}
	var ports []int
	for _, l := range c.Listeners {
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

// checkProtocols takes several, with commas between them. What is missing is
// one string and not a list as since RabbitMQ 4.1, for rabbit-hole takes nothing else.
func checkProtocols(c *call) (any, error) {
	var protocols, missing []string
	for _, l := range c.Listeners {
		protocols = append(protocols, l.Protocol)
	}
	for wanted := range strings.SplitSeq(strings.ToLower(c.names["protocol"]), ",") {
		if !slices.Contains(protocols, cmp.Or(protocolAliases[wanted], wanted)) {
			missing = append(missing, wanted)
		}
	}
	if missing != nil {
		return nil, failedCheck("No active listener", object{"missing": strings.Join(missing, ","), "protocols": protocols})
	}
	return object{"status": "ok", "protocols": protocols}, nil
}
