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

// variables are the fields of a message that an expression can use.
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

// A condition is a compiled [Filter.Where], for one query.
type condition struct {
	program *vm.Program
	machine vm.VM
	budget  stepBudget
	// wholeEnv means that the expression uses $env, and so may use any variable.
	wholeEnv bool
	// body belongs to the message that is being evaluated.
	body lazyBody

	// gone means that some messages had no payload.
	gone bool
	// unread counts the messages in counted. reported and noted are the counts last sent to the caller, as a number and in a note.
	unread          Unread
	counted         roaring64.Bitmap
	reported, noted uint64
	// failure is the expression's first error. succeeded means that it ran without an error on some message.
	failure   string
	succeeded bool
}

// The variables text and body are rewritten to calls of these functions. The space keeps users from calling them.
const (
	readText = "read text"
	readJSON = "read body"
)

// A lazyBody is unpacked and parsed only when an expression uses it. So an earlier test, of content_type for example, saves that
// work and keeps the message from counting as unread.
type lazyBody struct {
	raw        []byte
	properties *field.Properties

	unpacked, parsed, isJSON bool
	text                     string
	value                    any
	// unpackFailure is why it could not be unpacked, and readFailure is why the expression's last use of it got nothing.
	unpackFailure, readFailure string
}

// compile returns a condition whose work is bounded, and ends with ctx.
func compile(ctx context.Context, where string) (c *condition, err error) {
	if len(where) > maxWhere {
		return nil, fmt.Errorf("the expression has %d bytes, and the limit is %d", len(where), maxWhere)
	}
	c = &condition{budget: stepBudget{ctx: ctx, steps: maxSteps}}
	if err = check(where); err == nil {
		c.program, err = expr.Compile(where, expr.Env(variables{}), expr.AsBool(), expr.Patch(c), expr.Patch(&c.budget),
			expr.Function(chargeIteration, c.budget.iteration), expr.Function(chargeOperand, c.budget.operand),
			expr.Function(readText, func(...any) (any, error) { return c.text(), nil }, new(func() string)),
			expr.Function(readJSON, func(...any) (any, error) { return c.value(), nil }))
	}
	if err != nil {
		return nil, fmt.Errorf("bad expression: %w\n%s", err, whereHelp)
	}
	return c, nil
}

// check type-checks the expression as written, since the instrumentation that counts its steps hides the types.
func check(where string) error {
	tree, err := parser.Parse(where)
	if err != nil {
		return err
	}
	var p patternChecker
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
		b.unpacked, b.text, b.unpackFailure = true, string(text), reason
		c.budget.earn(max(0, len(text)-len(b.raw)))
	}
	b.readFailure = b.unpackFailure
	return b.text
}

func (c *condition) value() any {
	b, text := &c.body, c.text()
	if !b.parsed {
		b.value, b.isJSON = parseBody(text)
		b.parsed = true
	}
	if !b.isJSON && text != "" {
		b.readFailure = cmp.Or(b.readFailure, UnreadNotJSON)
	}
	return b.value
}

// matches evaluates the condition for a message. A message that cannot be evaluated does not match, and counts as unread.
func (c *condition) matches(log *wal.Reader, m *origin) (bool, error) {
	if m.evaluated {
		return m.matches, nil
	}
	m.evaluated = true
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
	v.Headers, _ = operand(p.Headers.ToJSON(field.ShortestNumbers)).(map[string]any)
	c.budget.earn(v.Size)
	if c.body = (lazyBody{raw: content.Body, properties: &p}); c.wholeEnv {
		v.Text, v.Body = c.text(), c.value()
	}
	result, err := c.machine.Run(c.program, &v)
	if err := c.budget.check(); err != nil {
		return false, fmt.Errorf("message %d: %w", m.number, err)
	}
	// A result computed from bytes that could not be unpacked does not count, even if it is true.
	b := &c.body
	m.matches = result == true && (b.unpackFailure == "" || b.unpackFailure == UnreadUnknownEncoding && utf8.Valid(b.raw))
	reason := b.readFailure
	if c.succeeded = c.succeeded || err == nil; err != nil && b.unpackFailure == "" {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		reason, c.failure = cmp.Or(reason, UnreadExpressionFailed), cmp.Or(c.failure, fmt.Sprintf("message %d: %.200s", m.number, cause))
	}
	if !m.matches && reason != "" && c.counted.CheckedAdd(uint64(m.number)) {
		c.unread.add(uint64(m.number), reason)
	}
	return m.matches, nil
}

// parseBody parses JSON, which may begin with the byte order mark that .NET writes.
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
// Integers stay exact, as strings if they exceed 64 bits. Otherwise two long ids could compare equal.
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

// reportCount is called before each item, so that a caller who stops there has the count up to that item.
func (c *condition) reportCount(o Options) {
	if c.unread.Count > c.reported {
		c.report(o, "")
	}
}

// noteGrowth is for [History.Follow], which has no end. It adds a note each time the count has doubled.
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
	c.report(o, note)
}

func (c *condition) report(o Options, note string) {
	if c.reported = c.unread.Count; o.Progress != nil {
		o.Progress(Progress{Note: note, Unread: new(c.unread)})
	}
}

// finish reports the messages that could not be evaluated. total may be nil.
func (c *condition) finish(o Options, total *Unread) {
	if total != nil {
		*total = c.unread
	}
	if c.gone {
		o.note("some messages were skipped, since their payloads are erased, lost or no longer kept")
	}
	if c.unread.Count > c.noted {
		c.noteUnread(o)
	}
	if c.failure != "" {
		o.note("the expression could not be applied to %s, such as %s; write (body?.field ?? 0) for a field that may be missing, "+
			`and begin with text contains "field" && to skip bodies of another shape`,
			choose(c.succeeded, "some messages", "any message"), c.failure)
	}
}
