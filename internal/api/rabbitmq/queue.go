package rabbitmq

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/replay"
)

func findQueues(req *request) (l listing[broker.QueueInfo], err error) {
	s, nodes, detailed := req.rates.period(), req.replicas(), req.param("queue") != broker.Any
	owners := map[record.Number]*broker.ConnectionInfo{}
	var consuming []broker.ConnectionInfo
	err = req.scan(func(scan *broker.Scan) {
		l.items = collect(req, scan.Queues(req.param("vhost"), req.param("queue")), func(q *broker.QueueInfo) bool { return req.CanAccess(q.VHost) })
		for i := range l.items {
			if owner := l.items[i].Owner; owner != 0 {
				owners[owner] = nil
			}
		}
		if len(owners) > 0 {
			for client := range scan.Connections(req.param("vhost")) {
				if _, owns := owners[client.Number]; owns {
					owners[client.Number] = &client
				}
			}
		}
		if detailed && len(l.items) > 0 && l.items[0].Consumers > 0 {
			found := scan.Consumers(req.param("vhost"), req.param("queue"))
			for _, consumer := range collect(req, found, func(*broker.QueueConsumer) bool { return true }) {
				consuming = append(consuming, consumer.ConnectionInfo)
			}
		}
	})
	l.name = func(q broker.QueueInfo) string { return q.Name }
	l.searched = func(q broker.QueueInfo) object {
		return object{
			"name": q.Name, "vhost": q.VHost, "type": q.Type, "policy": q.Policy, "operator_policy": q.OperatorPolicy,
			"paused": q.Paused, "durable": q.Durable, "auto_delete": q.AutoDelete, "exclusive": q.Owner != 0,
		}
	}
	l.show = func(q broker.QueueInfo) object {
		o := req.showQueue(s, nodes, q)
		if owner := owners[q.Owner]; owner != nil {
			o["owner_pid_details"] = connectionDetails(owner)
		}
		if detailed {
			o["consumer_details"] = req.showConsumers(s, channelsOf(consuming))
		}
		return o
	}
	return l, err
}

func (a *API) showQueue(s ratePeriod, nodes replicas, q broker.QueueInfo) object {
	o := s.addDepths(object{
		"name": q.Name, "vhost": q.VHost, "type": q.Type, "node": a.nodeName, "state": "running", "paused": q.Paused,
		"durable": q.Durable, "auto_delete": q.AutoDelete, "exclusive": q.Owner != 0, "arguments": showArguments(q.Arguments),
		"policy": orNull(q.Policy), "operator_policy": orNull(q.OperatorPolicy), "effective_policy_definition": q.Effective,
		"consumers": q.Consumers, "single_active_consumer_tag": orNull(q.ActiveConsumer),
		"exclusive_consumer_tag": orNull(q.ExclusiveConsumer), "internal": false, "internal_owner": false,
		"messages_dlx": q.PendingDeadLetters, "message_bytes_ready": q.ReadyBytes,
		"message_stats": s.messageStats(q.Traffic, s.start.Queues[q.Number].Traffic),
	}, new(depth).add(s, &q))
	if q.Type != "classic" {
		o["leader"], o["members"], o["online"] = a.nodeName, nodes.members, nodes.online
	}
	if q.DeliveryLimit >= 0 {
		o["delivery_limit"] = q.DeliveryLimit
	} else if q.Type == "quorum" {
		o["delivery_limit"] = "unlimited"
	}
	return o
}

func putQueue(req *request, body struct {
	Durable    lenientBool
	AutoDelete lenientBool `json:"auto_delete"`
	Exclusive  lenientBool
	Arguments  table
}) (any, error) {
	if body.Exclusive {
		return nil, httpport.BadRequest("an exclusive queue would end with this request; declare it over AMQP")
	}
	op := &command.DeclareQueue{Queue: req.Params["queue"], Durable: bool(body.Durable), AutoDelete: bool(body.AutoDelete), Arguments: field.Table(body.Arguments)}
	return req.declare(op, req.queueExists)
}

func deleteQueue(req *request) (any, error) {
	op := &command.DeleteQueue{Queue: req.Params["queue"]}
	if err := req.parseFlags(map[string]*bool{"if-empty": &op.IfEmpty, "if-unused": &op.IfUnused}); err != nil {
		return nil, err
	}
	_, err := req.executeIfExists(op, req.queueExists)
	return nil, err
}

// Purge is the report of a purge.
type Purge struct {
	Record record.Number `json:"record"`
	// Messages is the sum of Ready, Waiting and Parked. The Unacked ones are not removed.
	Messages uint64 `json:"messages"`
	Ready    uint64 `json:"ready"`
	Waiting  uint64 `json:"waiting"`
	Parked   uint64 `json:"parked"`
	Unacked  uint64 `json:"unacked"`
	// Undo has the filter and the target ("to") of the replay that restores the messages, if there were any.
	Undo map[string]string `json:"undo,omitempty"`
}

// purgeQueue responds with 204 as RabbitMQ does, or with a Purge if the query asks for a report.
func purgeQueue(req *request) (any, error) {
	report, err := strconv.ParseBool(cmp.Or(req.URL.Query().Get("report"), "false"))
	if err != nil {
		return nil, httpport.BadRequest("report must be true or false")
	}
	queue := req.Params["queue"]
	events, err := req.executeIfExists(&command.PurgeQueue{Queue: queue}, req.queueExists)
	if err != nil || !report {
		return nil, err
	}
	for _, e := range events {
		if p, ok := e.Body.(event.Purged); ok {
			purge := Purge{p.Record, p.Ready + p.Waiting + p.Parked, p.Ready, p.Waiting, p.Parked, p.Unacked, nil}
			if at := fmt.Sprint(uint64(p.Record)); purge.Messages > 0 {
				purge.Undo = map[string]string{"vhost": req.Params["vhost"], "queue": queue, "type": string(replay.Purge), "since": at, "until": at, "to": queue}
			}
			return purge, nil
		}
	}
	return nil, httpport.Unavailable("the request was ended before the purge")
}

func (req *request) queueExists(b *broker.Broker) bool {
	return b.Queues(req.Params["vhost"], req.Params["queue"]) != nil
}
