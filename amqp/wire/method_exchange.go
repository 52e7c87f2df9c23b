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

func (m *ExchangeDeclare) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Exchange)
	c.ShortString(&m.Type)
	c.Bits(&m.Passive, &m.Durable, &m.AutoDelete, &m.Internal, &m.NoWait)
	c.Table(&m.Arguments)
	return c
}

// ExchangeDeclareOk answers ExchangeDeclare.
type ExchangeDeclareOk struct{ noFields }

// ExchangeDelete removes an exchange and its bindings.
type ExchangeDelete struct {
	Exchange string
	IfUnused bool
	NoWait   bool
}

func (m *ExchangeDelete) fields(c field.Codec) field.Codec {
	c.Short(new(uint16))
	c.ShortString(&m.Exchange)
	c.Bits(&m.IfUnused, &m.NoWait)
	return c
}

// ExchangeDeleteOk answers ExchangeDelete.
type ExchangeDeleteOk struct{ noFields }

// ExchangeBind routes from one exchange to another.
type ExchangeBind struct {
	Destination string
	Source      string
	RoutingKey  string
	NoWait      bool
	Arguments   field.Table
}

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
type ExchangeBindOk struct{ noFields }

// ExchangeUnbind undoes an ExchangeBind.
type ExchangeUnbind ExchangeBind

func (m *ExchangeUnbind) fields(c field.Codec) field.Codec { return (*ExchangeBind)(m).fields(c) }

// ExchangeUnbindOk answers ExchangeUnbind.
type ExchangeUnbindOk struct{ noFields }
