package wire

import (
	"github.com/spoormq/spoor/internal/record/field"
)

// QueueDeclare creates a queue, or checks one that exists.
type QueueDeclare struct {
	Queue      string
	Passive    bool
	Durable    bool
	Exclusive  bool
	AutoDelete bool
	NoWait     bool
	Arguments  field.Table
}

func (m *QueueDeclare) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Queue)
	c.Bits(&m.Passive, &m.Durable, &m.Exclusive, &m.AutoDelete, &m.NoWait)
	c.Table(&m.Arguments)
	return c
}

// QueueDeclareOk names the queue and counts its Ready messages and its consumers.
type QueueDeclareOk struct {
	Queue     string
	Messages  uint32
	Consumers uint32
}

func (m *QueueDeclareOk) fields(c field.Codec) field.Codec {
	c.ShortString(&m.Queue)
	c.Long(&m.Messages)
	c.Long(&m.Consumers)
	return c
}

// QueueBind routes from an exchange to a queue.
type QueueBind struct {
	Queue      string
	Exchange   string
	RoutingKey string
	NoWait     bool
	Arguments  field.Table
}

func (m *QueueBind) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Queue)
	c.ShortString(&m.Exchange)
	c.ShortString(&m.RoutingKey)
	c.Bits(&m.NoWait)
	c.Table(&m.Arguments)
	return c
}

// QueueBindOk answers QueueBind.
type QueueBindOk struct{ noFields }

// QueuePurge removes a queue's Ready messages.
type QueuePurge struct {
	Queue  string
	NoWait bool
}

func (m *QueuePurge) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Queue)
	c.Bits(&m.NoWait)
	return c
}

// QueuePurgeOk counts the messages purged.
type QueuePurgeOk struct {
	Messages uint32
}

func (m *QueuePurgeOk) fields(c field.Codec) field.Codec {
	c.Long(&m.Messages)
	return c
}

// QueueDelete removes a queue with its messages and bindings.
type QueueDelete struct {
	Queue    string
	IfUnused bool
	IfEmpty  bool
	NoWait   bool
}

func (m *QueueDelete) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Queue)
	c.Bits(&m.IfUnused, &m.IfEmpty, &m.NoWait)
	return c
}

// QueueDeleteOk counts the Ready messages that went with the queue.
type QueueDeleteOk QueuePurgeOk

func (m *QueueDeleteOk) fields(c field.Codec) field.Codec { return (*QueuePurgeOk)(m).fields(c) }

// QueueUnbind undoes a QueueBind. The protocol gives it no NoWait.
type QueueUnbind struct {
	Queue      string
	Exchange   string
	RoutingKey string
	Arguments  field.Table
}

func (m *QueueUnbind) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Queue)
	c.ShortString(&m.Exchange)
	c.ShortString(&m.RoutingKey)
	c.Table(&m.Arguments)
	return c
}

// QueueUnbindOk answers QueueUnbind.
type QueueUnbindOk struct{ noFields }
