package wire

import (
	"github.com/spoormq/spoor/internal/record/field"
)

// ConnectionStart opens the handshake. Mechanisms and Locales are lists separated by spaces.
type ConnectionStart struct {
	Major      uint8
	Minor      uint8
	Properties field.Table
	Mechanisms string
	Locales    string
}

func (m *ConnectionStart) fields(c field.Codec) field.Codec {
	c.Octet(&m.Major)
	c.Octet(&m.Minor)
	c.Table(&m.Properties)
	c.LongString(&m.Mechanisms)
	c.LongString(&m.Locales)
	return c
}

// ConnectionStartOk picks a SASL mechanism and carries its first response.
type ConnectionStartOk struct {
	Properties field.Table
	Mechanism  string
	Response   string
	Locale     string
}

func (m *ConnectionStartOk) fields(c field.Codec) field.Codec {
	c.Table(&m.Properties)
	c.ShortString(&m.Mechanism)
	c.LongString(&m.Response)
	c.ShortString(&m.Locale)
	return c
}

// ConnectionSecure is a further SASL challenge.
type ConnectionSecure struct {
	Challenge string
}

func (m *ConnectionSecure) fields(c field.Codec) field.Codec {
	c.LongString(&m.Challenge)
	return c
}

// ConnectionSecureOk answers ConnectionSecure.
type ConnectionSecureOk struct {
	Response string
}

func (m *ConnectionSecureOk) fields(c field.Codec) field.Codec {
	c.LongString(&m.Response)
	return c
}

// ConnectionTune offers limits, and a heartbeat interval in seconds.
type ConnectionTune struct {
	ChannelMax uint16
	FrameMax   uint32
	Heartbeat  uint16
}

func (m *ConnectionTune) fields(c field.Codec) field.Codec {
	c.Short(&m.ChannelMax)
	c.Long(&m.FrameMax)
	c.Short(&m.Heartbeat)
	return c
}

// ConnectionTuneOk fixes the limits and the heartbeat interval.
type ConnectionTuneOk ConnectionTune

func (m *ConnectionTuneOk) fields(c field.Codec) field.Codec { return (*ConnectionTune)(m).fields(c) }

// ConnectionOpen picks the virtual host.
type ConnectionOpen struct {
	VHost string
}

func (m *ConnectionOpen) fields(c field.Codec) field.Codec {
	c.ShortString(&m.VHost)
	c.ShortString(new(string))
	c.Octet(new(uint8))
	return c
}

// ConnectionOpenOk answers ConnectionOpen.
type ConnectionOpenOk struct{}

func (*ConnectionOpenOk) fields(c field.Codec) field.Codec {
	c.ShortString(new(string))
	return c
}

// ConnectionClose ends the connection. Class and Method name the method at fault, if any.
type ConnectionClose Error

func (m *ConnectionClose) fields(c field.Codec) field.Codec {
	c.Short(&m.Code)
	c.ShortString(&m.Text)
	c.Short(&m.Class)
	c.Short(&m.Method)
	return c
}

// ConnectionCloseOk answers ConnectionClose.
type ConnectionCloseOk struct{ noFields }

// ConnectionBlocked tells a publisher that the broker has stopped reading from it.
type ConnectionBlocked struct {
	Reason string
}

func (m *ConnectionBlocked) fields(c field.Codec) field.Codec {
	c.ShortString(&m.Reason)
	return c
}

// ConnectionUnblocked lifts a ConnectionBlocked.
type ConnectionUnblocked struct{ noFields }

// ConnectionUpdateSecret replaces a credential that expires.
type ConnectionUpdateSecret struct {
	Secret string
	Reason string
}

func (m *ConnectionUpdateSecret) fields(c field.Codec) field.Codec {
	c.LongString(&m.Secret)
	c.ShortString(&m.Reason)
	return c
}

// ConnectionUpdateSecretOk answers ConnectionUpdateSecret.
type ConnectionUpdateSecretOk struct{ noFields }
