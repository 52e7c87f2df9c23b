package wire

import (
	"github.com/spoormq/spoor/internal/record/field"
)

// ChannelOpen opens the channel that its frame names.
type ChannelOpen struct{}

// ID implements Method.
func (*ChannelOpen) ID() (class, method uint16) { return classChannel, 10 }

func (*ChannelOpen) fields(c field.Codec) field.Codec {
	c.ShortString(new(string))
	return c
}

// ChannelOpenOk answers ChannelOpen.
type ChannelOpenOk struct{}

// ID implements Method.
func (*ChannelOpenOk) ID() (class, method uint16) { return classChannel, 11 }

func (*ChannelOpenOk) fields(c field.Codec) field.Codec {
	c.LongString(new(string))
	return c
}

// ChannelFlow asks the peer to pause or resume content.
type ChannelFlow struct {
	Active bool
}

// ID implements Method.
func (*ChannelFlow) ID() (class, method uint16) { return classChannel, 20 }

func (m *ChannelFlow) fields(c field.Codec) field.Codec {
	c.Bits(&m.Active)
	return c
}

// ChannelFlowOk answers ChannelFlow.
type ChannelFlowOk struct {
	Active bool
}

// ID implements Method.
func (*ChannelFlowOk) ID() (class, method uint16) { return classChannel, 21 }

func (m *ChannelFlowOk) fields(c field.Codec) field.Codec {
	c.Bits(&m.Active)
	return c
}

// ChannelClose ends the channel. Class and Method name the method at fault, if any.
type ChannelClose struct {
	Code   uint16
	Text   string
	Class  uint16
	Method uint16
}

// ID implements Method.
func (*ChannelClose) ID() (class, method uint16) { return classChannel, 40 }

func (m *ChannelClose) fields(c field.Codec) field.Codec {
	c.Short(&m.Code)
	c.ShortString(&m.Text)
	c.Short(&m.Class)
	c.Short(&m.Method)
	return c
}

// ChannelCloseOk answers ChannelClose.
type ChannelCloseOk struct{}

// ID implements Method.
func (*ChannelCloseOk) ID() (class, method uint16) { return classChannel, 41 }

func (*ChannelCloseOk) fields(c field.Codec) field.Codec { return c }

// AccessRequest is left over from AMQP 0-8. Old clients still send it.
type AccessRequest struct {
	Realm     string
	Exclusive bool
	Passive   bool
	Active    bool
	Write     bool
	Read      bool
}

// ID implements Method.
func (*AccessRequest) ID() (class, method uint16) { return classAccess, 10 }

func (m *AccessRequest) fields(c field.Codec) field.Codec {
	c.ShortString(&m.Realm)
	c.Bits(&m.Exclusive, &m.Passive, &m.Active, &m.Write, &m.Read)
	return c
}

// AccessRequestOk answers AccessRequest.
type AccessRequestOk struct {
	Ticket uint16
}

// ID implements Method.
func (*AccessRequestOk) ID() (class, method uint16) { return classAccess, 11 }

func (m *AccessRequestOk) fields(c field.Codec) field.Codec {
	c.Short(&m.Ticket)
	return c
}

// ConfirmSelect turns on publisher confirms.
type ConfirmSelect struct {
	NoWait bool
}

// ID implements Method.
func (*ConfirmSelect) ID() (class, method uint16) { return classConfirm, 10 }

func (m *ConfirmSelect) fields(c field.Codec) field.Codec {
	c.Bits(&m.NoWait)
	return c
}

// ConfirmSelectOk answers ConfirmSelect.
type ConfirmSelectOk struct{}

// ID implements Method.
func (*ConfirmSelectOk) ID() (class, method uint16) { return classConfirm, 11 }

func (*ConfirmSelectOk) fields(c field.Codec) field.Codec { return c }

// TxSelect makes a channel transactional.
type TxSelect struct{}

// ID implements Method.
func (*TxSelect) ID() (class, method uint16) { return classTx, 10 }

func (*TxSelect) fields(c field.Codec) field.Codec { return c }

// TxSelectOk answers TxSelect.
type TxSelectOk struct{}

// ID implements Method.
func (*TxSelectOk) ID() (class, method uint16) { return classTx, 11 }

func (*TxSelectOk) fields(c field.Codec) field.Codec { return c }

// TxCommit applies the publishes and acknowledgements since the last commit or rollback.
type TxCommit struct{}

// ID implements Method.
func (*TxCommit) ID() (class, method uint16) { return classTx, 20 }

func (*TxCommit) fields(c field.Codec) field.Codec { return c }

// TxCommitOk answers TxCommit.
type TxCommitOk struct{}

// ID implements Method.
func (*TxCommitOk) ID() (class, method uint16) { return classTx, 21 }

func (*TxCommitOk) fields(c field.Codec) field.Codec { return c }

// TxRollback discards the publishes and acknowledgements since the last commit or rollback.
type TxRollback struct{}

// ID implements Method.
func (*TxRollback) ID() (class, method uint16) { return classTx, 30 }

func (*TxRollback) fields(c field.Codec) field.Codec { return c }

// TxRollbackOk answers TxRollback.
type TxRollbackOk struct{}

// ID implements Method.
func (*TxRollbackOk) ID() (class, method uint16) { return classTx, 31 }

func (*TxRollbackOk) fields(c field.Codec) field.Codec { return c }
