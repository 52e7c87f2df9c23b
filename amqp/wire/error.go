package wire

import (
	"cmp"
	"fmt"

	"github.com/spoormq/spoor/internal/record/field"
)

// Reply codes.
const (
	ReplySuccess       = 200
	NoRoute            = 312
	ConnectionForced   = 320
	AccessRefused      = 403
	NotFound           = 404
	ResourceLocked     = 405
	PreconditionFailed = 406
	FrameError         = 501
	SyntaxError        = 502
	CommandInvalid     = 503
	ChannelError       = 504
	UnexpectedFrame    = 505
	ResourceError      = 506
	NotAllowed         = 530
	NotImplemented     = 540
	InternalError      = 541
)

// Error is the reason for closing a channel or a connection. It converts to and from
// ChannelClose and ConnectionClose.
type Error struct {
	Code   uint16
	Text   string
	Class  uint16
	Method uint16
}

// Errorf returns an Error whose text is "SYMBOL - detail", abbreviated to fit the wire.
func Errorf(code uint16, format string, args ...any) *Error {
	return &Error{Code: code, Text: field.Abbreviate(cmp.Or(symbols[code], "UNKNOWN") + " - " + fmt.Sprintf(format, args...))}
}

func (e *Error) Error() string { return fmt.Sprintf("%d %s", e.Code, e.Text) }

// ClosesConnection reports whether the code ends the connection and not just a
// channel. Before the handshake is over there is no channel, and any code does.
func (e *Error) ClosesConnection() bool {
	switch e.Code {
	case NoRoute, AccessRefused, NotFound, ResourceLocked, PreconditionFailed:
		return false
	}
	return true
}

var symbols = map[uint16]string{
	ReplySuccess:       "REPLY_SUCCESS",
	NoRoute:            "NO_ROUTE",
	ConnectionForced:   "CONNECTION_FORCED",
	AccessRefused:      "ACCESS_REFUSED",
	NotFound:           "NOT_FOUND",
	ResourceLocked:     "RESOURCE_LOCKED",
	PreconditionFailed: "PRECONDITION_FAILED",
	FrameError:         "FRAME_ERROR",
	SyntaxError:        "SYNTAX_ERROR",
	CommandInvalid:     "COMMAND_INVALID",
	ChannelError:       "CHANNEL_ERROR",
	UnexpectedFrame:    "UNEXPECTED_FRAME",
	ResourceError:      "RESOURCE_ERROR",
	NotAllowed:         "NOT_ALLOWED",
	NotImplemented:     "NOT_IMPLEMENTED",
	InternalError:      "INTERNAL_ERROR",
}
