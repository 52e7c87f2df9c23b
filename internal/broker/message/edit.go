package message

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/internal/record/field"
)

// The headers of an edited copy.
const (
	// EditedByHeader is the operator who made the edit.
	EditedByHeader = "x-spoor-edited-by"
	// UserIDHeader has the user-id property of a message whose copy may not claim it.
	UserIDHeader = "x-spoor-user-id"
)

// NoEncoding as an Edit's ContentEncoding removes that property.
const NoEncoding = "identity"

// An Edit is how a replay changes its copies. It is stored as the payload of the replay's first record:
//
//	salt    16 random bytes
//	table   an AMQP field table, with set, remove, content-type, content-encoding and has-body
//	body    the rest
type Edit struct {
	// Set has the headers to add or replace, and Remove names those to leave out.
	Set    field.Table
	Remove []string
	// ContentType and ContentEncoding replace those properties, unless they are empty.
	ContentType, ContentEncoding string
	// Body replaces the body if HasBody is set.
	Body    []byte
	HasBody bool
}

// Encode returns the payload that stores e. With one salt, edits that do the same have the same payload.
func (e *Edit) Encode(salt Salt) []byte {
	return append(field.AppendTable(salt[:], field.Table{
		{Name: "set", Value: e.Set.Sorted()}, {Name: "remove", Value: arrayOf(slices.Sorted(slices.Values(e.Remove)))},
		{Name: "content-type", Value: e.ContentType}, {Name: "content-encoding", Value: e.ContentEncoding}, {Name: "has-body", Value: e.HasBody},
	}), e.Body...)
}

// ReadEdit reads what Encode has written. The body aliases the payload.
func ReadEdit(payload []byte) (*Edit, error) {
	rest := payload[min(len(payload), len(Salt{})):]
	if len(rest) < 4 || uint64(binary.BigEndian.Uint32(rest)) > uint64(len(rest)-4) {
		return nil, ErrMalformed
	}
	end := 4 + int(binary.BigEndian.Uint32(rest))
	t, err := field.ParseTable(rest[:end])
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return &Edit{
		Set: field.Lookup[field.Table](t, "set"), Remove: stringsOf(field.Lookup[any](t, "remove")),
		ContentType: field.Lookup[string](t, "content-type"), ContentEncoding: field.Lookup[string](t, "content-encoding"),
		Body: rest[end:], HasBody: field.Lookup[bool](t, "has-body"),
	}, nil
}

// Apply changes a copy's properties. The user-id property is the broker's word that this user published this content, which is no
// longer so.
func (e *Edit) Apply(p *field.Properties, editor string) {
	for _, name := range e.Remove {
		p.Headers = p.Headers.Without(name)
	}
	// Only an earlier edit can have set this header on the broker's word.
	if _, edited := p.Headers.Get(EditedByHeader); !edited {
		p.Headers = p.Headers.Without(UserIDHeader)
	}
	p.Present |= field.HasHeaders
	p.Headers = p.Headers.With(EditedByHeader, editor)
	for _, f := range e.Set {
		p.Headers.Set(f.Name, f.Value)
	}
	if p.Present&field.HasUserID != 0 {
		p.Headers.Set(UserIDHeader, p.UserID)
		p.Present, p.UserID = p.Present&^field.HasUserID, ""
	}
	if e.ContentType != "" {
		p.Present, p.ContentType = p.Present|field.HasContentType, e.ContentType
	}
	if e.ContentEncoding == NoEncoding {
		p.Present, p.ContentEncoding = p.Present&^field.HasContentEncoding, ""
	} else if e.ContentEncoding != "" {
		p.Present, p.ContentEncoding = p.Present|field.HasContentEncoding, e.ContentEncoding
	}
}
