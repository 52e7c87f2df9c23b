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

// ID implements Method.
func (*BasicQos) ID() (class, method uint16) { return classBasic, 10 }

func (m *BasicQos) fields(c field.Codec) field.Codec {
	c.Long(&m.PrefetchSize)
	c.Short(&m.PrefetchCount)
	c.Bits(&m.Global)
	return c
}

// BasicQosOk answers BasicQos.
type BasicQosOk struct{}

// ID implements Method.
func (*BasicQosOk) ID() (class, method uint16) { return classBasic, 11 }

func (*BasicQosOk) fields(c field.Codec) field.Codec { return c }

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

// ID implements Method.
func (*BasicConsume) ID() (class, method uint16) { return classBasic, 20 }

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

// ID implements Method.
func (*BasicConsumeOk) ID() (class, method uint16) { return classBasic, 21 }

func (m *BasicConsumeOk) fields(c field.Codec) field.Codec {
	c.ShortString(&m.ConsumerTag)
	return c
}

// BasicCancel ends a consumer. Either side may send it.
type BasicCancel struct {
	ConsumerTag string
	NoWait      bool
}

// ID implements Method.
func (*BasicCancel) ID() (class, method uint16) { return classBasic, 30 }

func (m *BasicCancel) fields(c field.Codec) field.Codec {
	c.ShortString(&m.ConsumerTag)
	c.Bits(&m.NoWait)
	return c
}

// BasicCancelOk answers BasicCancel.
type BasicCancelOk struct {
	ConsumerTag string
}

// ID implements Method.
func (*BasicCancelOk) ID() (class, method uint16) { return classBasic, 31 }

func (m *BasicCancelOk) fields(c field.Codec) field.Codec {
	c.ShortString(&m.ConsumerTag)
	return c
}

// BasicPublish sends a message. Content follows it.
type BasicPublish struct {
	Exchange   string
	RoutingKey string
	Mandatory  bool
	Immediate  bool
}

// ID implements Method.
func (*BasicPublish) ID() (class, method uint16) { return classBasic, 40 }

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

// ID implements Method.
func (*BasicReturn) ID() (class, method uint16) { return classBasic, 50 }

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

// ID implements Method.
func (*BasicDeliver) ID() (class, method uint16) { return classBasic, 60 }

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

// ID implements Method.
func (*BasicGet) ID() (class, method uint16) { return classBasic, 70 }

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

// ID implements Method.
func (*BasicGetOk) ID() (class, method uint16) { return classBasic, 71 }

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

// ID implements Method.
func (*BasicGetEmpty) ID() (class, method uint16) { return classBasic, 72 }

func (*BasicGetEmpty) fields(c field.Codec) field.Codec {
	c.ShortString(new(string))
	return c
}

// BasicAck settles deliveries or, from the broker, confirms publishes.
type BasicAck struct {
	DeliveryTag uint64
	Multiple    bool
}

// ID implements Method.
func (*BasicAck) ID() (class, method uint16) { return classBasic, 80 }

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

// ID implements Method.
func (*BasicReject) ID() (class, method uint16) { return classBasic, 90 }

func (m *BasicReject) fields(c field.Codec) field.Codec {
	c.LongLong(&m.DeliveryTag)
	c.Bits(&m.Requeue)
	return c
}

// BasicRecoverAsync is BasicRecover without an answer.
type BasicRecoverAsync struct {
	Requeue bool
}

// ID implements Method.
func (*BasicRecoverAsync) ID() (class, method uint16) { return classBasic, 100 }

func (m *BasicRecoverAsync) fields(c field.Codec) field.Codec {
	c.Bits(&m.Requeue)
	return c
}

// BasicRecover gives back all of a channel's unacknowledged deliveries.
type BasicRecover struct {
	Requeue bool
}

// ID implements Method.
func (*BasicRecover) ID() (class, method uint16) { return classBasic, 110 }

func (m *BasicRecover) fields(c field.Codec) field.Codec {
	c.Bits(&m.Requeue)
	return c
}

// BasicRecoverOk answers BasicRecover.
type BasicRecoverOk struct{}

// ID implements Method.
func (*BasicRecoverOk) ID() (class, method uint16) { return classBasic, 111 }

func (*BasicRecoverOk) fields(c field.Codec) field.Codec { return c }

// BasicNack refuses deliveries or, from the broker, publishes.
type BasicNack struct {
	DeliveryTag uint64
	Multiple    bool
	Requeue     bool
}

// ID implements Method.
func (*BasicNack) ID() (class, method uint16) { return classBasic, 120 }

func (m *BasicNack) fields(c field.Codec) field.Codec {
	c.LongLong(&m.DeliveryTag)
	c.Bits(&m.Multiple, &m.Requeue)
	return c
}
