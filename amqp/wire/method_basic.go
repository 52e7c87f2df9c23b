package wire

import (
	"github.com/spoormq/spoor/internal/record/field"
)

// BasicQos limits unacknowledged deliveries, per consumer or (Global) per channel.
type BasicQos struct {
	PrefetchSize  uint32
	PrefetchCount uint16
	Global        bool
}

func (m *BasicQos) fields(c field.Codec) field.Codec {
	c.Long(&m.PrefetchSize)
	c.Short(&m.PrefetchCount)
	c.Bits(&m.Global)
	return c
}

// BasicQosOk answers BasicQos.
type BasicQosOk struct{ noFields }

// BasicConsume starts a consumer.
type BasicConsume struct {
	Queue       string
	ConsumerTag string
	NoLocal     bool
	NoAck       bool
	Exclusive   bool
	NoWait      bool
	Arguments   field.Table
}

func (m *BasicConsume) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Queue)
	c.ShortString(&m.ConsumerTag)
	c.Bits(&m.NoLocal, &m.NoAck, &m.Exclusive, &m.NoWait)
	c.Table(&m.Arguments)
	return c
}

// BasicConsumeOk answers BasicConsume.
type BasicConsumeOk struct {
	ConsumerTag string
}

func (m *BasicConsumeOk) fields(c field.Codec) field.Codec {
	c.ShortString(&m.ConsumerTag)
	return c
}

// BasicCancel ends a consumer. Either side may send it.
type BasicCancel struct {
	ConsumerTag string
	NoWait      bool
}

func (m *BasicCancel) fields(c field.Codec) field.Codec {
	c.ShortString(&m.ConsumerTag)
	c.Bits(&m.NoWait)
	return c
}

// BasicCancelOk answers BasicCancel.
type BasicCancelOk BasicConsumeOk

func (m *BasicCancelOk) fields(c field.Codec) field.Codec { return (*BasicConsumeOk)(m).fields(c) }

// BasicPublish sends a message. Content follows it.
type BasicPublish struct {
	Exchange   string
	RoutingKey string
	Mandatory  bool
	Immediate  bool
}

func (m *BasicPublish) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Exchange)
	c.ShortString(&m.RoutingKey)
	c.Bits(&m.Mandatory, &m.Immediate)
	return c
}

// BasicReturn hands back a mandatory message that no queue took. Content follows it.
type BasicReturn struct {
	Code       uint16
	Text       string
	Exchange   string
	RoutingKey string
}

func (m *BasicReturn) fields(c field.Codec) field.Codec {
	c.Short(&m.Code)
	c.ShortString(&m.Text)
	c.ShortString(&m.Exchange)
	c.ShortString(&m.RoutingKey)
	return c
}

// BasicDeliver hands a message to a consumer. Content follows it.
type BasicDeliver struct {
	ConsumerTag string
	DeliveryTag uint64
	Redelivered bool
	Exchange    string
	RoutingKey  string
}

func (m *BasicDeliver) fields(c field.Codec) field.Codec {
	c.ShortString(&m.ConsumerTag)
	c.LongLong(&m.DeliveryTag)
	c.Bits(&m.Redelivered)
	c.ShortString(&m.Exchange)
	c.ShortString(&m.RoutingKey)
	return c
}

// BasicGet asks for one message.
type BasicGet struct {
	Queue string
	NoAck bool
}

func (m *BasicGet) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Queue)
	c.Bits(&m.NoAck)
	return c
}

// BasicGetOk answers BasicGet and counts the messages left. Content follows it.
type BasicGetOk struct {
	DeliveryTag uint64
	Redelivered bool
	Exchange    string
	RoutingKey  string
	Messages    uint32
}

func (m *BasicGetOk) fields(c field.Codec) field.Codec {
	c.LongLong(&m.DeliveryTag)
	c.Bits(&m.Redelivered)
	c.ShortString(&m.Exchange)
	c.ShortString(&m.RoutingKey)
	c.Long(&m.Messages)
	return c
}

// BasicGetEmpty answers BasicGet when no message is Ready.
type BasicGetEmpty struct{}

func (*BasicGetEmpty) fields(c field.Codec) field.Codec {
	c.ShortString(new(string))
	return c
}

// BasicAck settles deliveries or, from the broker, confirms publishes.
type BasicAck struct {
	DeliveryTag uint64
	Multiple    bool
}

func (m *BasicAck) fields(c field.Codec) field.Codec {
	c.LongLong(&m.DeliveryTag)
	c.Bits(&m.Multiple)
	return c
}

// BasicReject refuses one delivery.
type BasicReject struct {
	DeliveryTag uint64
	Requeue     bool
}

func (m *BasicReject) fields(c field.Codec) field.Codec {
	c.LongLong(&m.DeliveryTag)
	c.Bits(&m.Requeue)
	return c
}

// BasicRecoverAsync is BasicRecover without an answer.
type BasicRecoverAsync BasicRecover

func (m *BasicRecoverAsync) fields(c field.Codec) field.Codec { return (*BasicRecover)(m).fields(c) }

// BasicRecover gives back all of a channel's unacknowledged deliveries.
type BasicRecover struct {
	Requeue bool
}

func (m *BasicRecover) fields(c field.Codec) field.Codec {
	c.Bits(&m.Requeue)
	return c
}

// BasicRecoverOk answers BasicRecover.
type BasicRecoverOk struct{ noFields }

// BasicNack refuses deliveries or, from the broker, publishes.
type BasicNack struct {
	DeliveryTag uint64
	Multiple    bool
	Requeue     bool
}

func (m *BasicNack) fields(c field.Codec) field.Codec {
	c.LongLong(&m.DeliveryTag)
	c.Bits(&m.Multiple, &m.Requeue)
	return c
}
