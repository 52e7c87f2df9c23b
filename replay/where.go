package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"

	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/wal"
)

// maxWhere is the longest expression, in bytes.
const maxWhere = 4096

// variables are what an expression knows of a message.
type variables struct {
	Exchange        string         `expr:"exchange"`
	RoutingKey      string         `expr:"routing_key"`
	MessageID       string         `expr:"message_id"`
	CorrelationID   string         `expr:"correlation_id"`
	ContentType     string         `expr:"content_type"`
	ContentEncoding string         `expr:"content_encoding"`
	Persistent      bool           `expr:"persistent"`
	Priority        int            `expr:"priority"`
	ReplyTo         string         `expr:"reply_to"`
	Expiration      string         `expr:"expiration"`
	Timestamp       time.Time      `expr:"timestamp"`
	Type            string         `expr:"type"`
	UserID          string         `expr:"user_id"`
	AppID           string         `expr:"app_id"`
	Headers         map[string]any `expr:"headers"`
	Size            int            `expr:"size"`
	Text            string         `expr:"text"`
	Body            any            `expr:"body"`
}

const whereHelp = `write a condition such as body.total > 100 && headers["x-tenant"] == "acme"; its names are ` +
	"body, text, size, headers, exchange, routing_key, message_id, correlation_id, content_type, content_encoding, " +
	"persistent, priority, reply_to, expiration, timestamp, type, user_id and app_id"

// A condition is a [Filter.Where], for one question.
type condition struct {
	program *vm.Program
	machine vm.VM
	effort  effort
	// wholeEnv says that it uses $env, and so may use any name.
	wholeEnv bool
	// body is that of the message that is being judged.
	body lazyBody

	// gone says that there were messages without a payload.
	gone bool
	// unread counts the messages in counted. reported and noted are the counts that the asker last got.
	unread          Unread
	counted         roaring64.Bitmap
	reported, noted uint64
	// failure is the expression's first error, and judged says that on some message it had none.
	failure string
	judged  bool
}

// These name the functions that stand for text and body. No expression can spell them.
const (
	readText = "read text"
	readJSON = "read body"
)

// A lazyBody is unpacked and parsed only when an expression gets to it. So a test that comes
// first, as of content_type, saves that work and keeps a message from counting as unread.
type lazyBody struct {
	raw        []byte
	properties *field.Properties

	unpacked, parsed, isJSON bool
	text                     string
	value                    any
	// packed is why it could not be unpacked, and missed is why the expression's last look at it saw nothing.
	packed, missed string
}

// compile returns a condition whose work is bounded, and ends with ctx.
func compile(ctx context.Context, where string) (c *condition, err error) {
	if len(where) > maxWhere {
		return nil, fmt.Errorf("the expression has %d bytes, and the limit is %d", len(where), maxWhere)
	}
	c = &condition{effort: effort{ctx: ctx, steps: maxSteps}}
	if err = check(where); err == nil {
		c.program, err = expr.Compile(where, expr.Env(variables{}), expr.AsBool(), expr.Patch(c), expr.Patch(&c.effort),
			expr.Function(chargeRound, c.effort.round), expr.Function(chargeOperand, c.effort.operand),
			expr.Function(readText, func(...any) (any, error) { return c.text(), nil }, new(func() string)),
			expr.Function(readJSON, func(...any) (any, error) { return c.value(), nil }))
	}
	if err != nil {
		return nil, fmt.Errorf("bad expression: %w\n%s", err, whereHelp)
	}
	return c, nil
}

// check judges an expression as it was written, since counting its steps hides its types.
func check(where string) error {
	tree, err := parser.Parse(where)
	if err != nil {
		return err
	}
	var p patterns
	if ast.Walk(&tree.Node, &p); p.err != nil {
		return p.err
	}
	_, err = expr.Compile(where, expr.Env(variables{}), expr.AsBool())
	return err
}

// Visit implements ast.Visitor.
func (c *condition) Visit(node *ast.Node) {
	n, ok := (*node).(*ast.IdentifierNode)
	switch {
	case !ok:
	case n.Value == "$env":
		c.wholeEnv = true
	case n.Value == "text" || n.Value == "body":
		ast.Patch(node, &ast.CallNode{Callee: &ast.IdentifierNode{Value: choose(n.Value == "text", readText, readJSON)}})
	}
}

func (c *condition) text() string {
	b := &c.body
	if !b.unpacked {
		text, reason := unpack(b.raw, b.properties)
		b.unpacked, b.text, b.packed = true, string(text), reason
		c.effort.earn(max(0, len(text)-len(b.raw)))
	}
	b.missed = b.packed
	return b.text
}

func (c *condition) value() any {
	b, text := &c.body, c.text()
	if !b.parsed {
		b.value, b.isJSON = parseBody(text)
		b.parsed = true
	}
	if !b.isJSON && text != "" {
		b.missed = cmp.Or(b.missed, UnreadNotJSON)
	}
	return b.value
}

// holds judges a message. One that it cannot judge does not match, and is counted.
func (c *condition) holds(log *wal.Reader, m *origin) (bool, error) {
	if m.judged {
		return m.holds, nil
	}
	m.judged = true
	content, p, err := readPayload(log, m.number)
	if errors.Is(err, wal.ErrGone) {
		c.gone = true
		return false, nil
	}
	if errors.Is(err, wal.ErrDamaged) {
		if c.counted.CheckedAdd(uint64(m.number)) {
			c.unread.add(uint64(m.number), UnreadDamaged)
		}
		return false, nil
	}
	if err != nil {
		return false, err
	}
	v := variables{
		Exchange: content.Exchange, RoutingKey: content.RoutingKey, MessageID: p.MessageID, CorrelationID: p.CorrelationID,
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Persistent: p.DeliveryMode == persistentMode,
		Priority: int(p.Priority), ReplyTo: p.ReplyTo, Expiration: p.Expiration, Timestamp: time.Unix(int64(p.Timestamp), 0),
		Type: p.Type, UserID: p.UserID, AppID: p.AppID, Size: len(content.Body),
	}
	v.Headers, _ = operand(plain(p.Headers)).(map[string]any)
	c.effort.earn(v.Size)
	if c.body = (lazyBody{raw: content.Body, properties: &p}); c.wholeEnv {
		v.Text, v.Body = c.text(), c.value()
	}
	result, err := c.machine.Run(c.program, &v)
	if err := c.effort.check(); err != nil {
		return false, fmt.Errorf("message %d: %w", m.number, err)
	}
	// What is said of bytes that are still packed is no verdict, even if it is true.
	b := &c.body
	m.holds = result == true && (b.packed == "" || b.packed == UnreadUnknownEncoding && utf8.Valid(b.raw))
	reason := b.missed
	if c.judged = c.judged || err == nil; err != nil && b.packed == "" {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		reason, c.failure = cmp.Or(reason, UnreadExpressionFailed), cmp.Or(c.failure, fmt.Sprintf("message %d: %.200s", m.number, cause))
	}
	if !m.holds && reason != "" && c.counted.CheckedAdd(uint64(m.number)) {
		c.unread.add(uint64(m.number), reason)
	}
	return m.holds, nil
}

// parseBody takes JSON, which may begin with the byte order mark that .NET writes.
func parseBody(text string) (v any, isJSON bool) {
	body := bytes.TrimPrefix([]byte(text), utf8Mark)
	if !json.Valid(body) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	_ = decoder.Decode(&v) // it is valid
	return operand(v), true
}

// operand turns numbers into the types that expressions compute with, in place.
// Whole ones stay exact, beyond 64 bits as their digits, or two long ids could pass for equal.
func operand(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for name := range v {
			v[name] = operand(v[name])
		}
	case []any:
		for i := range v {
			v[i] = operand(v[i])
		}
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return int(whole)
		}
		if !strings.ContainsAny(string(v), ".eE") {
			return string(v)
		}
		f, _ := v.Float64()
		return f
	case field.Timestamp:
		return time.Unix(int64(v), 0)
	}
	if whole, ok := field.Integer(v); ok {
		return int(whole)
	}
	return v
}

// reportCount comes before an item, so that whoever stops reading there has the count up to it.
func (c *condition) reportCount(o Options) {
	if c.unread.Count > c.reported {
		c.tell(o, "")
	}
}

// noteGrowth is for a question without an end. People get a note each time the count has doubled.
func (c *condition) noteGrowth(o Options) {
	if c.unread.Count >= max(1, 2*c.noted) {
		c.noteUnread(o)
	}
	c.reportCount(o)
}

func (c *condition) noteUnread(o Options) {
	note := c.unread.String() + "; they are left out, and may match"
	if c.unread.Reasons[UnreadNotJSON] > 0 {
		note += `; to search what is not JSON as text, write body == nil ? text contains "…" : …`
	}
	c.noted = c.unread.Count
	c.tell(o, note)
}

func (c *condition) tell(o Options, note string) {
	if c.reported = c.unread.Count; o.Progress != nil {
		o.Progress(Progress{Note: note, Unread: new(c.unread)})
	}
}

// finish tells of the messages that did not match for want of a verdict. total may be nil.
func (c *condition) finish(o Options, total *Unread) {
	if total != nil {
		*total = c.unread
	}
	if c.gone {
		o.note("some messages were passed over, since their payloads are erased, lost or no longer kept")
	}
	if c.unread.Count > c.noted {
		c.noteUnread(o)
	}
	if c.failure != "" {
		o.note("the expression could not be applied to %s, such as %s; write (body?.field ?? 0) for a field that may be missing, "+
			`and begin with text contains "field" && to skip bodies of another shape`,
			choose(c.judged, "some messages", "any message"), c.failure)
	}
}
