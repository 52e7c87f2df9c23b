package rabbitmq

import (
	"encoding/json"
	"fmt"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/record/field"
)

// properties are a message's properties, as a JSON object.
type properties field.Properties

type property struct {
	flag  field.PropertyFlags
	value any
}

// byName returns pointers to p's fields.
func (p *properties) byName() map[string]property {
	return map[string]property{
		"content_type": {field.HasContentType, (*shortString)(&p.ContentType)}, "content_encoding": {field.HasContentEncoding, (*shortString)(&p.ContentEncoding)},
		"headers": {field.HasHeaders, (*table)(&p.Headers)}, "delivery_mode": {field.HasDeliveryMode, &p.DeliveryMode},
		"priority": {field.HasPriority, &p.Priority}, "correlation_id": {field.HasCorrelationID, (*shortString)(&p.CorrelationID)},
		"reply_to": {field.HasReplyTo, (*shortString)(&p.ReplyTo)}, "expiration": {field.HasExpiration, (*shortString)(&p.Expiration)},
		"message_id": {field.HasMessageID, (*shortString)(&p.MessageID)}, "timestamp": {field.HasTimestamp, &p.Timestamp},
		"type": {field.HasType, (*shortString)(&p.Type)}, "user_id": {field.HasUserID, (*shortString)(&p.UserID)},
		"app_id": {field.HasAppID, (*shortString)(&p.AppID)}, "cluster_id": {field.HasClusterID, (*shortString)(&p.ClusterID)},
	}
}

// UnmarshalJSON rejects an unknown property, since it would be lost.
func (p *properties) UnmarshalJSON(text []byte) error {
	if len(text) > httpport.DefaultMaxBody {
		return fmt.Errorf("the properties take %d bytes as JSON, and the limit is %d", len(text), httpport.DefaultMaxBody)
	}
	var given map[string]json.RawMessage
	if err := json.Unmarshal(text, &given); err != nil && string(text) != "[]" {
		return err
	}
	known := p.byName()
	for name, value := range given {
		if known[name].flag == 0 {
			return fmt.Errorf("a message has no property %q; put it among the headers", name)
		}
		if string(value) == "null" {
			continue
		}
		if err := json.Unmarshal(value, known[name].value); err != nil {
			return fmt.Errorf("the property %s: %w", name, err)
		}
		p.Present |= known[name].flag
	}
	return nil
}

func (p *properties) show() object {
	o := object{}
	for name, known := range p.byName() {
		if p.Present&known.flag != 0 {
			o[name] = known.value
		}
	}
	return o
}
