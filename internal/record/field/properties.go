package field

import (
	"encoding/binary"
	"fmt"
)

// Properties are a message's properties. Only those in Present count, since an
// empty value and an absent one differ on the wire.
type Properties struct {
	Present         PropertyFlags
	ContentType     string
	ContentEncoding string
	Headers         Table
	DeliveryMode    uint8
	Priority        uint8
	CorrelationID   string
	ReplyTo         string
	Expiration      string
	MessageID       string
	Timestamp       Timestamp
	Type            string
	UserID          string
	AppID           string
	ClusterID       string
}

// PropertyFlags is a set of properties, as the content header encodes it.
type PropertyFlags uint16

// One flag for each field of Properties.
const (
	HasContentType PropertyFlags = 0x8000 >> iota
	HasContentEncoding
	HasHeaders
	HasDeliveryMode
	HasPriority
	HasCorrelationID
	HasReplyTo
	HasExpiration
	HasMessageID
	HasTimestamp
	HasType
	HasUserID
	HasAppID
	HasClusterID

	undefinedFlags = HasClusterID - 1
)

// ParseProperties decodes a flags word and the properties it names. The result does
// not alias raw. The headers' strings share one allocation, so clone any that is to be kept.
func ParseProperties(raw []byte) (Properties, error) {
	c := Decoder(raw)
	p := Properties{Present: PropertyFlags(c.takeUint(2))}
	if p.Present&undefinedFlags != 0 {
		c.fail(fmt.Errorf("flags %#04x name a property that does not exist", uint16(p.Present)))
	}
	p.fields(&c)
	if err := c.Finish(); err != nil {
		return Properties{}, fmt.Errorf("message properties: %w", err)
	}
	return p, nil
}

// AppendProperties appends the flags word and the properties in p.Present.
func AppendProperties(dst []byte, p *Properties) []byte {
	c := Encoder(binary.BigEndian.AppendUint16(dst, uint16(p.Present&^undefinedFlags)))
	p.fields(&c)
	return c.buf
}

func (p *Properties) fields(c *Codec) {
	text := func(flag PropertyFlags, v *string) {
		if p.Present&flag != 0 {
			c.ShortString(v)
		}
	}
	text(HasContentType, &p.ContentType)
	text(HasContentEncoding, &p.ContentEncoding)
	switch {
	case p.Present&HasHeaders == 0:
	case c.decoding:
		p.Headers = c.takeSharedTable()
	default:
		c.Table(&p.Headers)
	}
	if p.Present&HasDeliveryMode != 0 {
		c.Octet(&p.DeliveryMode)
	}
	if p.Present&HasPriority != 0 {
		c.Octet(&p.Priority)
	}
	text(HasCorrelationID, &p.CorrelationID)
	text(HasReplyTo, &p.ReplyTo)
	text(HasExpiration, &p.Expiration)
	text(HasMessageID, &p.MessageID)
	if p.Present&HasTimestamp != 0 {
		c.timestamp(&p.Timestamp)
	}
	text(HasType, &p.Type)
	text(HasUserID, &p.UserID)
	text(HasAppID, &p.AppID)
	text(HasClusterID, &p.ClusterID)
}
