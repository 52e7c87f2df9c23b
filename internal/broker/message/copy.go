package message

import (
	"errors"
	"fmt"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// The headers that identify the source of a replay's copy.
const (
	// CopyOfHeader is the number of the message that was copied.
	CopyOfHeader = "x-spoor-copy-of"
	// ReplayHeader is the name of the replay.
	ReplayHeader = "x-spoor-replay"
	// OriginalHeader is the number of the first message, in a copy of a copy.
	OriginalHeader = "x-spoor-original"
)

// flagCopy marks the payload of a replay's copy, so that it is still known as one after a delay or dead-lettering.
const flagCopy = flagReply << 1

// MaxProperties is what the content header in a frame of 128 KiB has room for.
const MaxProperties = 128<<10 - 8 - 12

// ErrNoRoom means that a copy's properties would fit no frame.
var ErrNoRoom = errors.New("its properties leave no room for a copy's headers")

// Lineage is where a copy comes from.
type Lineage struct {
	Replay string
	Of     record.Number
	// OfCopy means that a replay made that message too. Only then are its own x-spoor headers trusted.
	OfCopy bool
}

// Copy returns a new message with the content of a Publish record's payload, plus the lineage headers. A direct reply-to becomes
// the address that the original's consumers saw.
func Copy(payload []byte, lineage Lineage, salt Salt) (*Message, error) {
	return CopyChanged(payload, lineage, salt, nil)
}

// CopyChanged is Copy, and lets change alter the envelope, the body and the properties before the lineage headers are added. The
// bytes of the body belong to the payload.
func CopyChanged(payload []byte, lineage Lineage, salt Salt, change func(*Content, *field.Properties) error) (*Message, error) {
	var c Content
	if err := c.Read(payload); err != nil {
		return nil, err
	}
	p, err := field.ParseProperties(c.Properties)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	if c.flags&flagReply != 0 {
		p.ReplyTo = c.replyAddress
	}
	if !lineage.OfCopy {
		p.Headers = p.Headers.Without(OriginalHeader).Without(EditedByHeader)
	} else if _, ok := p.Headers.Get(OriginalHeader); !ok {
		p.Headers = p.Headers.With(OriginalHeader, tableValue[int64](p.Headers, CopyOfHeader))
	}
	if change != nil {
		if err := change(&c, &p); err != nil {
			return nil, err
		}
	}
	p.Present |= field.HasHeaders
	p.Headers = p.Headers.With(CopyOfHeader, int64(lineage.Of)).With(ReplayHeader, lineage.Replay)
	properties := field.AppendProperties(nil, &p)
	if len(properties) > MaxProperties {
		return nil, ErrNoRoom
	}
	m, problem := Begin(Envelope{Exchange: c.Exchange, RoutingKey: c.RoutingKey}, properties, len(c.Body), salt, c.replyAddress)
	if problem != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, problem)
	}
	m.IsCopy = true
	m.Payload[len(salt)] |= flagCopy
	m.Append(c.Body)
	m.Seal()
	return m, nil
}

// Body returns the body of a message whose Payload is complete.
func (m *Message) Body() []byte { return m.Payload[len(m.Payload)-m.Size:] }

// LastDiedIn returns the x-last-death-queue in a DeadLetter record's payload.
func LastDiedIn(overlay []byte) (string, error) {
	var m Message
	if err := m.readOverlay(overlay); err != nil {
		return "", err
	}
	return tableValue[string](m.deaths, "x-last-death-queue"), nil
}
