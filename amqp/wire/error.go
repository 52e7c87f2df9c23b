package wire

import (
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
	return &Error{Code: code, Text: field.Abbreviate(symbol(code) + " - " + fmt.Sprintf(format, args...))}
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

func symbol(code uint16) string {
	switch code {
	case ReplySuccess:
		return "REPLY_SUCCESS"
	case NoRoute:
		return "NO_ROUTE"
	case ConnectionForced:
		return "CONNECTION_FORCED"
	case AccessRefused:
		return "ACCESS_REFUSED"
	case NotFound:
		return "NOT_FOUND"
	case ResourceLocked:
		return "RESOURCE_LOCKED"
	case PreconditionFailed:
		return "PRECONDITION_FAILED"
	case FrameError:
		return "FRAME_ERROR"
	case SyntaxError:
		return "SYNTAX_ERROR"
	case CommandInvalid:
		return "COMMAND_INVALID"
	case ChannelError:
		return "CHANNEL_ERROR"
	case UnexpectedFrame:
		return "UNEXPECTED_FRAME"
	case ResourceError:
		return "RESOURCE_ERROR"
	case NotAllowed:
		return "NOT_ALLOWED"
	case NotImplemented:
		return "NOT_IMPLEMENTED"
	case InternalError:
		return "INTERNAL_ERROR"
	}
	return "UNKNOWN"
}
