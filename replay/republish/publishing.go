package republish

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record/field"
)

// These headers carry the values that a copy for another broker would otherwise lose.
const (
	exchangeHeader   = "x-spoor-exchange"
	routingKeyHeader = "x-spoor-routing-key"
	ccHeader         = "x-spoor-cc"
)

// forRemote returns the publish of a copy to another broker, as user: to queue, or if that is empty to the original exchange. The
// client library loses the order of headers, empty properties and the cluster-id.
func forRemote(m *message.Message, queue, user string) (exchange, key string, _ amqp.Publishing) {
	p := &m.Properties
	out := amqp.Publishing{
		Headers: libraryTable(p.Headers), ContentType: p.ContentType, ContentEncoding: p.ContentEncoding,
		DeliveryMode: p.DeliveryMode, Priority: p.Priority, CorrelationId: p.CorrelationID, ReplyTo: p.ReplyTo,
		Expiration: p.Expiration, MessageId: p.MessageID, Type: p.Type, UserId: p.UserID, AppId: p.AppID, Body: m.Body(),
	}
	if p.Present&field.HasTimestamp != 0 {
		out.Timestamp = time.Unix(int64(p.Timestamp), 0)
	}
	// A broker refuses a user-id that is not the publisher's.
	if p.UserID != "" && p.UserID != user {
		out.UserId, out.Headers[message.UserIDHeader] = "", p.UserID
	}
	if queue == "" {
		return m.Exchange, m.RoutingKey, out
	}
	out.Headers[exchangeHeader], out.Headers[routingKeyHeader] = m.Exchange, m.RoutingKey
	// The default exchange would route to the queues that CC and BCC name.
	if cc, ok := out.Headers["CC"]; ok {
		out.Headers[ccHeader] = cc
	}
	delete(out.Headers, "CC")
	delete(out.Headers, "BCC")
	return "", queue, out
}

func libraryTable(t field.Table) amqp.Table {
	out := make(amqp.Table, len(t))
	for _, f := range t {
		if _, seen := out[f.Name]; !seen {
			out[f.Name] = libraryValue(f.Value)
		}
	}
	return out
}

func libraryValue(v any) any {
	switch v := v.(type) {
	case field.Table:
		return libraryTable(v)
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = libraryValue(item)
		}
		return items
	case field.Decimal:
		return amqp.Decimal{Scale: v.Scale, Value: v.Value}
	case field.Timestamp:
		return time.Unix(int64(v), 0)
	}
	return v
}
