package rabbitmq

import (
	"encoding/json"
	"fmt"
	"net"
	"strconv"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

var (
	clusterNameKey = broker.ParameterKey{Component: broker.Global, Name: "cluster_name"}
	clusterTagsKey = broker.ParameterKey{Component: broker.Global, Name: "cluster_tags"}
)

func overview(c *call) (any, error) {
	s := c.rates.span()
	var (
		name         string
		tagsSet      *record.Parameter
		counted      totals
		now, then    broker.Traffic
		vhostTraffic map[string]*broker.Traffic
	)
	err := c.survey(func(survey *broker.Survey) {
		survey.Peek(func(b *broker.Broker) { name, tagsSet = c.ClusterName(b), b.Parameter(clusterTagsKey) })
		counted = c.count(s, survey)
		now, vhostTraffic = survey.Traffic()
	})
	churn := s.churnRates(c.churn(), now)
	if then = s.then.All; !c.is(monitoring) {
		now, then = broker.Traffic{}, broker.Traffic{}
		for vhost, t := range vhostTraffic {
			if c.sees(vhost) {
				now.Add(t)
				then.Add(new(s.vhostTraffic(vhost)))
			}
		}
	}
	tags := valueOf[object](tagsSet)
	if tags == nil {
		tags = object{}
	}
	o := object{
		"erlang_version": "", "erlang_full_version": "", "statistics_db_event_queue": 0, "cluster_tags": tags, "node_tags": object{},
		"default_queue_type": "classic", "is_op_policy_updating_enabled": true, "enable_queue_totals": false,
		"sample_retention_policies": object{"global": []int{}, "basic": []int{}, "detailed": []int{}},
		"product_name":              "Spoor", "product_version": c.Version, "rabbitmq_version": broker.RabbitMQVersion, "management_version": broker.RabbitMQVersion,
		"cluster_name": name, "node": c.asked(), "rates_mode": "basic", "disable_stats": false, "exchange_types": exchangeTypes(),
		"churn_rates": churn, "message_stats": s.messageStats(now, then), "queue_totals": s.depths(object{}, &counted.depth),
		"object_totals": object{
			"connections": counted.connections, "channels": counted.channels, "consumers": counted.consumers,
			"queues": counted.queues, "exchanges": counted.exchanges,
		},
	}
	if c.is(monitoring) {
		o["listeners"], o["contexts"] = c.showListeners()
	}
	return o, err
}

// totals count what a user may know of.
type totals struct {
	connections, channels, consumers, queues, exchanges int
	depth                                               depth
}

func (c *call) count(s span, survey *broker.Survey) (t totals) {
	for q := range survey.Queues(broker.Any, broker.Any) {
		if c.watches(q.VHost) {
			t.queues, t.consumers = t.queues+1, t.consumers+q.Consumers
			t.depth.add(s, &q)
		}
	}
	for x := range survey.Exchanges(broker.Any, broker.Any) {
		if c.watches(x.VHost) {
			t.exchanges++
		}
	}
	for client := range survey.Connections(broker.Any) {
		if c.seesClient(&client) {
			t.connections, t.channels = t.connections+1, t.channels+client.ChannelCount
		}
	}
	return t
}

func exchangeTypes() (all []object) {
	for _, kind := range [][2]string{
		{"direct", "Routes by the whole routing key"},
		{"fanout", "Routes to every binding"},
		{"headers", "Routes by headers"},
		{"topic", "Routes by a pattern of words"},
		{"x-consistent-hash", "Shares messages among its bindings by a hash"},
		{"x-delayed-message", "Holds a message back before it routes it"},
		{"x-message-deduplication", "Drops repeated messages"},
	} {
		all = append(all, object{"name": kind[0], "description": kind[1], "enabled": true})
	}
	return all
}

// showListeners also returns the HTTP ports alone, which RabbitMQ calls contexts.
func (a *API) showListeners() (all, contexts []object) {
	for _, l := range a.Listeners {
		host, port := splitAddress(l.Address)
		all = append(all, object{
			"node": a.name, "protocol": l.Protocol, "ip_address": host, "port": port, "tls": l.Certificates != nil, "socket_opts": []object{},
		})
		if l.Protocol == "http" || l.Protocol == "https" {
			contexts = append(contexts, object{"node": a.name, "description": "Spoor", "path": "/", "ip": host, "port": strconv.Itoa(port)})
		}
	}
	return all, contexts
}

func splitAddress(address string) (host string, port int) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ = strconv.Atoi(digits)
	return host, port
}

func whoami(c *call) (any, error) {
	powers := object{}
	for vhost, g := range c.user.Grants {
		powers[vhost] = list(g.Powers.Names())
	}
	o := object{"name": c.user.Name, "tags": list(c.user.Tags), "powers": powers, "is_internal_user": true}
	if c.services.Cluster != nil {
		o["node"] = c.asked()
	}
	return o, nil
}

// list returns what JSON shows as an array even if it is empty.
func list(all []string) []string { return append([]string{}, all...) }

// ClusterName returns the name that was set. Without one, a cluster is named for its log, which outlasts any node.
func (a *API) ClusterName(b *broker.Broker) string {
	name := a.name
	if id := a.node.Log().ID(); a.services.Cluster != nil {
		name = fmt.Sprintf("spoor-%x", id[:4])
	}
	if p := b.Parameter(clusterNameKey); p != nil {
		// A value that is no string names nothing.
		_ = json.Unmarshal([]byte(p.Value), &name)
	}
	return name
}

// Identity returns the names of the node and its cluster, and the version of RabbitMQ that it stands in for.
func (a *API) Identity() (node, cluster, version string) {
	a.node.Peek(func(b *broker.Broker, _ *index.State) { cluster = a.ClusterName(b) })
	return a.name, cluster, broker.RabbitMQVersion
}

func clusterName(c *call) (any, error) {
	o := object{}
	return o, c.look(func(b *broker.Broker) { o["name"] = c.ClusterName(b) })
}

func putClusterName(c *call) (any, error) {
	var body struct{ Name string }
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if body.Name == "" {
		return nil, badRequest(`give the cluster's "name"`)
	}
	return nil, c.do(func(b *broker.Broker) error { return c.setParameter(b, clusterNameKey, body.Name) })
}
