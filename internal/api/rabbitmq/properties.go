package rabbitmq

import (
	"encoding/json"
	"fmt"

	"github.com/spoormq/spoor/internal/record/field"
)

// properties are a message's, as a JSON object.
type properties field.Properties

type property struct {
	flag  field.PropertyFlags
	value any
}

// byName returns pointers to p's fields.
func (p *properties) byName() map[string]property {
	return map[string]property{
		"content_type": {field.HasContentType, (*short)(&p.ContentType)}, "content_encoding": {field.HasContentEncoding, (*short)(&p.ContentEncoding)},
		"headers": {field.HasHeaders, (*table)(&p.Headers)}, "delivery_mode": {field.HasDeliveryMode, &p.DeliveryMode},
		"priority": {field.HasPriority, &p.Priority}, "correlation_id": {field.HasCorrelationID, (*short)(&p.CorrelationID)},
		"reply_to": {field.HasReplyTo, (*short)(&p.ReplyTo)}, "expiration": {field.HasExpiration, (*short)(&p.Expiration)},
		"message_id": {field.HasMessageID, (*short)(&p.MessageID)}, "timestamp": {field.HasTimestamp, &p.Timestamp},
		"type": {field.HasType, (*short)(&p.Type)}, "user_id": {field.HasUserID, (*short)(&p.UserID)},
		"app_id": {field.HasAppID, (*short)(&p.AppID)}, "cluster_id": {field.HasClusterID, (*short)(&p.ClusterID)},
	}
}

// UnmarshalJSON refuses a property that does not exist, since it would be lost.
func (p *properties) UnmarshalJSON(text []byte) error {
	if len(text) > maxBody {
		return fmt.Errorf("the properties take %d bytes as JSON, and the limit is %d", len(text), maxBody)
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
