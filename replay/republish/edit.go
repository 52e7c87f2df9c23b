package republish

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/replay"
)

// The limits of an edit. With them its request fits the 1 MiB that the API accepts.
const (
	// MaxBody is the most bytes of a new body.
	MaxBody = 512 << 10
	// maxHeaderEdits is the most headers that are set or removed, and maxHeaderBytes the most bytes of their text.
	maxHeaderEdits = 256
	maxHeaderBytes = 64 << 10
)

// ErrBodyTooLarge means that a new body has more than MaxBody bytes.
var ErrBodyTooLarge = fmt.Errorf("a new body may have up to %s; publish a larger one with a client", humanize.IBytes(MaxBody))

// Edit says how a replay's copies differ from their originals, as a request states it. The zero value changes nothing.
type Edit struct {
	// BodyBase64 is the new body of the one selected message, in either alphabet of base64. An empty body is "=".
	BodyBase64 string `json:"body_base64,omitempty"`
	// SetHeaders are as [message.ParseHeader] reads them, and RemoveHeaders are names.
	SetHeaders    []string `json:"set_headers,omitempty"`
	RemoveHeaders []string `json:"remove_headers,omitempty"`
	// ContentType and ContentEncoding replace those properties. Without ContentEncoding a new body is packed as the original was.
	ContentType     string `json:"content_type,omitempty"`
	ContentEncoding string `json:"content_encoding,omitempty"`
}

// SetBody sets BodyBase64, in the alphabet that a form need not escape.
func (e *Edit) SetBody(body []byte) {
	e.BodyBase64 = cmp.Or(base64.RawURLEncoding.EncodeToString(body), "=")
}

// IsZero reports whether e changes nothing.
func (e *Edit) IsZero() bool {
	return len(e.BodyBase64)+len(e.SetHeaders)+len(e.RemoveHeaders)+len(e.ContentType)+len(e.ContentEncoding) == 0
}

// parse returns nil if e changes nothing.
func (e *Edit) parse() (_ *message.Edit, err error) {
	if e.IsZero() {
		return nil, nil
	}
	parsed := &message.Edit{Remove: e.RemoveHeaders, ContentType: e.ContentType, ContentEncoding: e.ContentEncoding, HasBody: e.BodyBase64 != ""}
	text := strings.NewReplacer("+", "-", "/", "_").Replace(strings.TrimRight(e.BodyBase64, "="))
	parsed.Body, err = base64.RawURLEncoding.DecodeString(text)
	switch all := slices.Concat(e.SetHeaders, e.RemoveHeaders); {
	case err != nil:
		return nil, fmt.Errorf("the new body is not base64: %w", err)
	case len(parsed.Body) > MaxBody:
		return nil, ErrBodyTooLarge
	case max(len(e.ContentType), len(e.ContentEncoding)) > field.MaxShortString:
		return nil, errors.New("a content type or encoding may have up to 255 bytes")
	case len(all) > maxHeaderEdits || len(strings.Join(all, "")) > maxHeaderBytes:
		return nil, fmt.Errorf("an edit may set or remove up to %d headers, of %s in all", maxHeaderEdits, humanize.IBytes(maxHeaderBytes))
	}
	names := slices.Clone(e.RemoveHeaders)
	for _, text := range e.SetHeaders {
		f, err := message.ParseHeader(text)
		if err != nil {
			return nil, err
		}
		if isDeathHeader(f.Name) {
			return nil, fmt.Errorf("header %q says where a message died, so an edit cannot set it", f.Name)
		}
		parsed.Set, names = append(parsed.Set, f), append(names, f.Name)
	}
	return parsed, checkHeaderNames(names)
}

func checkHeaderNames(names []string) error {
	for i, name := range names {
		switch {
		case name == "" || len(name) > field.MaxShortString:
			return errors.New("a header's name must have from 1 to 255 bytes")
		case name == "CC" || name == "BCC":
			return fmt.Errorf("header %q has routing keys, so an edit cannot change it; name the target queue instead", name)
		case strings.HasPrefix(strings.ToLower(name), "x-spoor-"):
			return fmt.Errorf("header %q is the broker's own, so an edit cannot change it", name)
		case slices.Contains(names[:i], name):
			return fmt.Errorf("the edit changes header %q twice", name)
		}
	}
	return nil
}

// An editor applies one job's edit to its copies.
type editor struct {
	*message.Edit
	operator string
	// packing is what was last done to the new body, and movedUserID says whether a copy has lost its user-id.
	packing     []string
	movedUserID bool
}

// apply does nothing if e is nil.
func (e *editor) apply(c *message.Content, p *field.Properties) (err error) {
	if e == nil {
		return nil
	}
	switch {
	case !e.HasBody:
	case e.ContentEncoding != "":
		c.Body = e.Body
	default:
		// A new content type has the last word on the character set.
		packed := *p
		packed.ContentType = cmp.Or(e.ContentType, p.ContentType)
		if c.Body, e.packing, err = replay.Repack(e.Body, c.Body, &packed); err != nil {
			return fmt.Errorf("%w; to send it exactly as it is, give its content encoding, or %s for none", err, message.NoEncoding)
		}
	}
	e.movedUserID = e.movedUserID || p.Present&field.HasUserID != 0
	e.Apply(p, e.operator)
	return nil
}

// describe returns a phrase for each change, without the values of headers. It goes into no record.
func (e *editor) describe() (changes []string) {
	add := func(wanted bool, format string, arguments ...any) {
		if wanted {
			changes = append(changes, fmt.Sprintf(format, arguments...))
		}
	}
	add(e.HasBody, "replace the body with %s", strings.Join(append([]string{humanize.IBytes(uint64(len(e.Body)))}, e.packing...), ", "))
	types := message.HeaderTypes(e.Set)
	for _, f := range e.Set {
		add(true, "set header %q (%s)", f.Name, strings.Replace(cmp.Or(types[f.Name], "string"), "other", "json", 1))
	}
	for _, name := range e.Remove {
		add(true, "remove header %q", name)
	}
	add(e.ContentType != "", "set the content type to %q", e.ContentType)
	add(e.ContentEncoding == message.NoEncoding, "remove the content encoding")
	add(e.ContentEncoding != "" && e.ContentEncoding != message.NoEncoding, "set the content encoding to %q", e.ContentEncoding)
	add(e.movedUserID, "move the user id to header %q, since that user did not publish the edited message", message.UserIDHeader)
	return changes
}
