package wire

import (
	"github.com/spoormq/spoor/internal/record/field"
)

// ExchangeDeclare creates an exchange, or checks one that exists.
type ExchangeDeclare struct {
	Exchange   string
	Type       string
	Passive    bool
	Durable    bool
	AutoDelete bool
	Internal   bool
	NoWait     bool
	Arguments  field.Table
}

// ID implements Method.
func (*ExchangeDeclare) ID() (class, method uint16) { return classExchange, 10 }

func (m *ExchangeDeclare) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Exchange)
	c.ShortString(&m.Type)
	c.Bits(&m.Passive, &m.Durable, &m.AutoDelete, &m.Internal, &m.NoWait)
	c.Table(&m.Arguments)
	return c
}

// ExchangeDeclareOk answers ExchangeDeclare.
type ExchangeDeclareOk struct{}

// ID implements Method.
func (*ExchangeDeclareOk) ID() (class, method uint16) { return classExchange, 11 }

func (*ExchangeDeclareOk) fields(c field.Codec) field.Codec { return c }

// ExchangeDelete removes an exchange and its bindings.
type ExchangeDelete struct {
	Exchange string
	IfUnused bool
	NoWait   bool
}

// ID implements Method.
func (*ExchangeDelete) ID() (class, method uint16) { return classExchange, 20 }

func (m *ExchangeDelete) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Exchange)
	c.Bits(&m.IfUnused, &m.NoWait)
	return c
}

// ExchangeDeleteOk answers ExchangeDelete.
type ExchangeDeleteOk struct{}

// ID implements Method.
func (*ExchangeDeleteOk) ID() (class, method uint16) { return classExchange, 21 }

func (*ExchangeDeleteOk) fields(c field.Codec) field.Codec { return c }

// ExchangeBind routes from one exchange to another.
type ExchangeBind struct {
	Destination string
	Source      string
	RoutingKey  string
	NoWait      bool
	Arguments   field.Table
}

// ID implements Method.
func (*ExchangeBind) ID() (class, method uint16) { return classExchange, 30 }

func (m *ExchangeBind) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Destination)
	c.ShortString(&m.Source)
	c.ShortString(&m.RoutingKey)
	c.Bits(&m.NoWait)
	c.Table(&m.Arguments)
	return c
}

// ExchangeBindOk answers ExchangeBind.
type ExchangeBindOk struct{}

// ID implements Method.
func (*ExchangeBindOk) ID() (class, method uint16) { return classExchange, 31 }

func (*ExchangeBindOk) fields(c field.Codec) field.Codec { return c }

// ExchangeUnbind undoes an ExchangeBind.
type ExchangeUnbind struct {
	Destination string
	Source      string
	RoutingKey  string
	NoWait      bool
	Arguments   field.Table
}

// ID implements Method.
func (*ExchangeUnbind) ID() (class, method uint16) { return classExchange, 40 }

func (m *ExchangeUnbind) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Destination)
	c.ShortString(&m.Source)
	c.ShortString(&m.RoutingKey)
	c.Bits(&m.NoWait)
	c.Table(&m.Arguments)
	return c
}

// ExchangeUnbindOk answers ExchangeUnbind. Its number is 51 on the wire, not 41.
type ExchangeUnbindOk struct{}

// ID implements Method.
func (*ExchangeUnbindOk) ID() (class, method uint16) { return classExchange, 51 }

func (*ExchangeUnbindOk) fields(c field.Codec) field.Codec { return c }
