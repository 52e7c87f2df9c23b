// Package status has the errors with which the broker refuses a client's request.
// Each has a kind, which a front end maps to its protocol's code or HTTP status.
package status

import (
	"fmt"
	"strings"

	"github.com/spoormq/spoor/internal/record/field"
)

// Kind says why a request was refused.
type Kind uint8

// The first four end only the request's channel. The others end its connection.
const (
	AccessRefused Kind = iota + 1
	NotFound
	// Locked means that another connection or consumer has exclusive use.
	Locked
	// Invalid means that the request is wrong in itself, or conflicts with what exists.
	Invalid
	// NotAllowed means that the connection may not be opened, or has exceeded a limit.
	NotAllowed
	Unsupported
	// Forced means that an operator or a shutdown ends the connection.
	Forced
)

// Error is the broker's refusal of a request. Where RabbitMQ has the same error, Message is RabbitMQ's text.
type Error struct {
	Kind    Kind
	Message string
}

// Errorf returns an Error with a formatted message, which it abbreviates since it may quote a large argument.
func Errorf(kind Kind, format string, args ...any) *Error {
	return &Error{kind, field.Abbreviate(fmt.Sprintf(format, args...))}
}

func (e *Error) Error() string { return e.Message }

// EndsConnection reports whether the error closes the whole connection, and not just one channel.
func (e *Error) EndsConnection() bool { return e.Kind >= NotAllowed }

// logged is part of the log's format: history shows each kind as RabbitMQ's users know it.
var logged = [...]struct {
	code uint16
	name string
}{
	AccessRefused: {403, "ACCESS_REFUSED"},
	NotFound:      {404, "NOT_FOUND"},
	Locked:        {405, "RESOURCE_LOCKED"},
	Invalid:       {406, "PRECONDITION_FAILED"},
	NotAllowed:    {530, "NOT_ALLOWED"},
	Unsupported:   {540, "NOT_IMPLEMENTED"},
	Forced:        {320, "CONNECTION_FORCED"},
}

// Logged returns the code and text for the record of a close that e has caused.
func (e *Error) Logged() (code uint16, text string) {
	return logged[e.Kind].code, field.Abbreviate(logged[e.Kind].name + " - " + e.Message)
}

// Redact removes the value of a message's property from an error text that is to be logged,
// since an erasure could not remove it from a record.
func Redact(text string) string {
	if before, _, found := strings.Cut(text, "user_id property set to '"); found {
		return before + "user_id property is not the authenticated user"
	}
	return text
}
