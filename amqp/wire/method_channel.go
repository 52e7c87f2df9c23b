package wire

import (
	"github.com/spoormq/spoor/internal/record/field"
)

// ChannelOpen opens the channel that its frame names.
type ChannelOpen struct{}

func (*ChannelOpen) fields(c field.Codec) field.Codec {
	c.ShortString(new(string))
	return c
}

// ChannelOpenOk answers ChannelOpen.
type ChannelOpenOk struct{}

func (*ChannelOpenOk) fields(c field.Codec) field.Codec {
	c.LongString(new(string))
	return c
}

// ChannelFlow asks the peer to pause or resume content.
type ChannelFlow struct {
	Active bool
}

func (m *ChannelFlow) fields(c field.Codec) field.Codec {
	c.Bits(&m.Active)
	return c
}

// ChannelFlowOk answers ChannelFlow.
type ChannelFlowOk ChannelFlow

func (m *ChannelFlowOk) fields(c field.Codec) field.Codec { return (*ChannelFlow)(m).fields(c) }

// ChannelClose ends the channel. Class and Method name the method at fault, if any.
type ChannelClose ConnectionClose

func (m *ChannelClose) fields(c field.Codec) field.Codec { return (*ConnectionClose)(m).fields(c) }

// ChannelCloseOk answers ChannelClose.
type ChannelCloseOk struct{ noFields }

// AccessRequest is left over from AMQP 0-8. Old clients still send it.
type AccessRequest struct {
	Realm     string
	Exclusive bool
	Passive   bool
	Active    bool
	Write     bool
	Read      bool
}

func (m *AccessRequest) fields(c field.Codec) field.Codec {
	c.ShortString(&m.Realm)
	c.Bits(&m.Exclusive, &m.Passive, &m.Active, &m.Write, &m.Read)
	return c
}

// AccessRequestOk answers AccessRequest.
type AccessRequestOk struct {
	Ticket uint16
}

func (m *AccessRequestOk) fields(c field.Codec) field.Codec {
	c.Short(&m.Ticket)
	return c
}

// ConfirmSelect turns on publisher confirms.
type ConfirmSelect struct {
	NoWait bool
}

func (m *ConfirmSelect) fields(c field.Codec) field.Codec {
	c.Bits(&m.NoWait)
	return c
}

// ConfirmSelectOk answers ConfirmSelect.
type ConfirmSelectOk struct{ noFields }

// TxSelect makes a channel transactional.
type TxSelect struct{ noFields }

// TxSelectOk answers TxSelect.
type TxSelectOk struct{ noFields }

// TxCommit applies the publishes and acknowledgements since the last commit or rollback.
type TxCommit struct{ noFields }

// TxCommitOk answers TxCommit.
type TxCommitOk struct{ noFields }

// TxRollback discards the publishes and acknowledgements since the last commit or rollback.
type TxRollback struct{ noFields }

// TxRollbackOk answers TxRollback.
type TxRollbackOk struct{ noFields }
