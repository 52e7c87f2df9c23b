package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

const persistentMode = 2

// Content is a message as it was published.
type Content struct {
	// Message is the number of its publish record, and Time that record's.
	Message    uint64    `json:"message"`
	Time       time.Time `json:"time"`
	VHost      string    `json:"vhost"`
	Exchange   string    `json:"exchange"`
	RoutingKey string    `json:"routing_key"`

	MessageID       string `json:"message_id,omitempty"`
	CorrelationID   string `json:"correlation_id,omitempty"`
	ContentType     string `json:"content_type,omitempty"`
	ContentEncoding string `json:"content_encoding,omitempty"`
	Persistent      bool   `json:"persistent"`
	Priority        uint8  `json:"priority,omitempty"`
	ReplyTo         string `json:"reply_to,omitempty"`
	Expiration      string `json:"expiration,omitempty"`
	// Timestamp is the publisher's property, which should be seconds since 1970.
	Timestamp int64  `json:"timestamp,omitempty"`
	Type      string `json:"type,omitempty"`
	UserID    string `json:"user_id,omitempty"`
	AppID     string `json:"app_id,omitempty"`
	// Headers is a JSON object.
	Headers json.RawMessage `json:"headers,omitempty"`
	// HeaderTypes has the type of each header that is not a string, as spoor replay --set-header names it.
	HeaderTypes map[string]string `json:"header_types,omitempty"`

	// Failure is its latest. It does not change Headers.
	Failure

	Size uint32 `json:"size"`
	Body []byte `json:"body_base64,omitempty"`
	// Unpacked is set if Body is compressed, or in a character set other than UTF-8.
	Unpacked []byte `json:"unpacked_base64,omitzero"`
	// Format is "msgpack", "cbor" or "protobuf" for a body in that format, and Decoded is then its JSON text, as expressions see it.
	Format  string `json:"format,omitempty"`
	Decoded string `json:"decoded_json,omitempty"`
	// MessageType is a Protobuf body's type. UnknownFields means that it has fields that its schema lacks, which Decoded leaves out.
	MessageType   string `json:"message_type,omitempty"`
	UnknownFields bool   `json:"unknown_fields,omitempty"`
	// Unread is why Body cannot be unpacked or decoded, such as [UnreadCorrupt]. UnreadDetail has the decoder's error.
	Unread       string `json:"unread,omitempty"`
	UnreadDetail string `json:"unread_detail,omitempty"`
	// Gone is "erased" or "not_kept" if the payload is gone, and only the record's fields are left.
	Gone string `json:"gone,omitempty"`
}

// Contents visits the selected messages, the oldest first, wherever they are
// now. It touches no queue. If there are none, the error matches [ErrNotFound].
func (h *History) Contents(ctx context.Context, s Selector, visit func(Content) error) error {
	t, err := h.find(ctx, s)
	if err != nil {
		return err
	}
	schemas := h.newSchemaCache(ctx)
	for _, n := range t.messages() {
		if err := t.visitContent(ctx, n, schemas, visit); err != nil {
			return err
		}
	}
	return nil
}

// largeContent is the size from which only one query at a time may keep a message in memory while its client reads.
const largeContent = 1 << 20

func (l *listing) visitContent(ctx context.Context, n record.Number, schemas *schemaCache, visit func(Content) error) error {
	failure, err := l.lastFailure(ctx, n)
	if err != nil {
		return err
	}
	c, err := l.content(n, schemas)
	if err != nil {
		return err
	}
	if len(c.Body)+len(c.Unpacked)+len(c.Decoded) >= largeContent {
		// The message is read again afterwards, so that a waiting query keeps no large body in memory.
		release, err := throttle.Exclusive(ctx)
		if err != nil {
			return err
		}
		defer release()
		if c, err = l.content(n, schemas); err != nil {
			return err
		}
	}
	c.Failure = failure
	return visit(*c)
}

func (ns *nameResolver) content(n record.Number, schemas *schemaCache) (*Content, error) {
	decoded, at, err := lookup.Read(ns.log, new(record.Decoder), n)
	if err != nil {
		return nil, err
	}
	r, ok := decoded.(*record.Publish)
	if !ok {
		ns.failWrongType(n, "publish")
		return nil, ns.err
	}
	c := &Content{
		Message: uint64(n), Time: ns.clock.Wall(at), VHost: ns.vhostOf(ns.cacheOrigin(n, r)),
		Exchange: r.Exchange, RoutingKey: r.RoutingKey, MessageID: r.MessageID, CorrelationID: r.CorrelationID,
		Persistent: r.Persistent, Priority: r.Priority, Expiration: r.Expiration, Size: r.Size,
	}
	var content message.Content
	var p field.Properties
	switch err := readPayload(ns.log.Payload, n, &content, &p); {
	case errors.Is(err, wal.ErrErased):
		c.Gone = record.Erased.String()
	case errors.Is(err, wal.ErrNotKept):
		c.Gone = record.NotKept.String()
	case err != nil:
		return nil, err
	}
	c.ContentType, c.ContentEncoding, c.ReplyTo, c.Timestamp = p.ContentType, p.ContentEncoding, p.ReplyTo, int64(p.Timestamp)
	// The log's cache shares the payload's bytes.
	c.Type, c.UserID, c.AppID, c.Body = p.Type, p.UserID, p.AppID, append([]byte(nil), content.Body...)
	c.setBody(schemas.read(c.VHost, &content, &p))
	if len(p.Headers) > 0 {
		c.HeaderTypes = message.HeaderTypes(p.Headers)
		if c.Headers, err = json.Marshal(p.Headers.ToJSON(field.ShortestNumbers)); err != nil {
			return nil, fmt.Errorf("the headers of message %d: %w", n, err)
		}
	}
	return c, ns.err
}

func (c *Content) setBody(b readBody) {
	if !bytes.Equal(b.unpacked, c.Body) {
		c.Unpacked = append([]byte{}, b.unpacked...)
	}
	c.Format, c.Decoded, c.MessageType, c.UnknownFields, c.Unread = string(b.format), string(b.JSON), b.Type, b.Partial, b.failure()
	if b.decodeErr != nil {
		c.UnreadDetail = b.decodeErr.Error()
	}
}

// readPayload must be given the number of a Publish, so that it never reads a password hash.
func readPayload(read func(uint64) ([]byte, error), n record.Number, content *message.Content, p *field.Properties) error {
	payload, err := read(uint64(n))
	if err != nil {
		return err
	}
	if err = content.Read(payload); err == nil {
		*p, err = field.ParseProperties(content.Properties)
	}
	if err != nil {
		return fmt.Errorf("the payload of message %d: %w; run spoor verify", n, err)
	}
	return nil
}
