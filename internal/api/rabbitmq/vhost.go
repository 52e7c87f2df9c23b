package rabbitmq

import (
	"cmp"
	"errors"
	"maps"
	"net/http"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

func metadataKey(vhost string) broker.ParameterKey {
	return broker.ParameterKey{Component: broker.VHostMetadata, VHost: vhost, Name: "metadata"}
}

func (c *call) vhosts() (l listing[broker.VHostInfo], err error) {
	s, states := c.rates.span(), c.replicas().states()
	depths := map[string]*depth{}
	var traffic map[string]*broker.Traffic
	l.name = func(v broker.VHostInfo) string { return v.Name }
	l.show = func(v broker.VHostInfo) object {
		m, now := v.Metadata, cmp.Or(traffic[v.Name], new(broker.Traffic))
		metadata := object{
			"description": m.Description, "tags": list(m.Tags), "default_queue_type": cmp.Or(m.DefaultQueueType, "classic"), "protected_from_deletion": m.Protected,
		}
		o := object{
			"name": v.Name, "metadata": metadata, "tracing": false, "cluster_state": states, "message_stats": s.messageStats(*now, s.vhostTraffic(v.Name)),
		}
		maps.Copy(o, metadata)
		return s.depths(o, depths[v.Name])
	}
	err = c.survey(func(survey *broker.Survey) {
		l.items = broker.Sorted(wanted(c, survey.VHosts(c.named("vhost")), func(v *broker.VHostInfo) bool { return c.watches(v.Name) }))
		for _, v := range l.items {
			depths[v.Name] = new(depth)
			for q := range survey.Queues(v.Name, broker.Any) {
				depths[v.Name].add(s, &q)
			}
		}
		_, traffic = survey.Traffic()
	})
	return l, err
}

var listVHosts, getVHost = handlersOf((*call).vhosts)

// putVHost gives whoever adds a virtual host all rights in it. What the body leaves out stays as it is.
func putVHost(c *call) (any, error) {
	var body struct {
		Description      *string
		Tags             *tags
		DefaultQueueType string `json:"default_queue_type"`
		// OldQueueType is the name that RabbitMQ first gave it, which clients still send.
		OldQueueType string `json:"defaultqueuetype"`
		Tracing      flag
	}
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if body.Tracing {
		return nil, badRequest("there is no tracing to turn on, as the log has every message; see spoor log")
	}
	name := c.names["host"]
	return c.put(func(b *broker.Broker) (bool, error) {
		m := valueOf[broker.Metadata](b.Parameter(metadataKey(name)))
		if body.Description != nil {
			m.Description = *body.Description
		}
		if body.Tags != nil {
			m.Tags = *body.Tags
		}
		if kind := cmp.Or(body.DefaultQueueType, body.OldQueueType); kind != "" && kind != "undefined" {
			m.DefaultQueueType = kind
		}
		metadata, err := c.parameter(metadataKey(name), m)
		isNew := b.VHostBegan(name) == 0
		if err == nil && isNew {
			err = c.addVHost(b, name)
		}
		if err != nil || isNew && m.IsZero() {
			return isNew, err
		}
		return isNew, b.SetParameter(metadata)
	})
}

func (c *call) addVHost(b *broker.Broker, name string) error {
	if err := b.AddVHost(name, c.by()); err != nil {
		return err
	}
	grant := record.FullGrant(c.user.Name, name)
	grant.By = c.by()
	return b.GrantAll(grant)
}

func deleteVHost(c *call) (any, error) {
	err := c.do(func(b *broker.Broker) error { return b.DeleteVHost(c.names["vhost"], c.by()) })
	if errors.Is(err, broker.ErrProtected) {
		return nil, refuse(http.StatusPreconditionFailed, "precondition_failed", "%v", err)
	}
	return nil, err
}

// protectVHost protects a virtual host from deletion for a POST, and lifts that for a DELETE.
func protectVHost(c *call) (any, error) {
	key, wanted := metadataKey(c.names["vhost"]), c.r.Method == http.MethodPost
	return nil, c.do(func(b *broker.Broker) error {
		m := valueOf[broker.Metadata](b.Parameter(key))
		if m.Protected == wanted {
			return nil
		}
		m.Protected = wanted
		return c.setParameter(b, key, m)
	})
}
