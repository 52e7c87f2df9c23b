package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/vm"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/wal"
)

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

// The variables text and body are rewritten to calls of these functions, and so is text contains "…", which needs no copy of the
// text. The space keeps users from calling them.
const (
	readText   = "read text"
	readJSON   = "read body"
	searchText = "search text"
)

// An evaluator runs an expression on one message after another, for one goroutine.
type evaluator struct {
	program *vm.Program
	usage   *usage
	machine vm.VM
	budget  stepBudget
	history *History
	schemas *schemaCache
	// payloads reads the messages, and overlays their dead-letter records.
	payloads, overlays *wal.SequentialReader
	parser             bodyParser
	// isWorker means that others run beside it, so it leaves large bodies to the query's own evaluator.
	isWorker bool

	// These belong to the message that is being evaluated.
	vhost      string
	content    message.Content
	properties field.Properties
	// headers are those of the copy, unless it is as it was published.
	headers   field.Table
	variables variables
	body      lazyBody
	// folded is a buffer for search.
	folded []byte
}

// A verdict is the result of an expression for one message.
type verdict struct {
	matches bool
	// gone means that the message has no payload, and succeeded that the expression ran without an error.
	gone, succeeded bool
	// unread is why the message counts as [Unread], if it does, and failure is the expression's error.
	unread  string
	failure error
	// balance is that of the evaluator's budget afterwards.
	balance balance
	// err ends the query.
	err error
}

// newEvaluator compiles an expression that check has accepted. Its work is bounded, and ends with ctx.
func newEvaluator(ctx context.Context, where string, u *usage) (e *evaluator, err error) {
	e = &evaluator{usage: u, budget: stepBudget{ctx: ctx, balance: balance{steps: maxSteps}}}
	e.program, err = expr.Compile(where, append(e.functions(), expr.Env(variables{}), expr.AsBool(), expr.Patch(lazyVariables{}), expr.Patch(&e.budget),
		expr.Function(chargeIteration, e.budget.iteration), expr.Function(chargeOperand, e.budget.operand),
		expr.Function(readText, func(...any) (any, error) { return e.text(), nil }, new(func() string)),
		expr.Function(searchText, e.searchText, new(func(string) bool)),
		expr.Function(readJSON, func(...any) (any, error) { return e.value(), nil }))...)
	return e, err
}

// functions are those that an expression may call, besides the language's own.
func (e *evaluator) functions() []expr.Option {
	return []expr.Option{
		expr.Function(searchFunction, e.search, new(func(string) bool)),
		expr.Function(fingerprintFunction, func(args ...any) (any, error) { return fingerprint(args[0]), nil }, new(func(any) string)),
	}
}

func (e *evaluator) readFrom(h *History, schemas *schemaCache) {
	if e.history, e.schemas = h, schemas; h != nil {
		e.payloads, e.overlays = h.log.Sequential(), h.log.Sequential()
	}
}

type lazyVariables struct{}

// Visit implements ast.Visitor.
func (lazyVariables) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		if n.Value == "text" || n.Value == "body" {
			ast.Patch(node, &ast.CallNode{Callee: &ast.IdentifierNode{Value: choose(n.Value == "text", readText, readJSON)}})
		}
	case *ast.BinaryNode:
		if call, ok := n.Left.(*ast.CallNode); ok && n.Operator == "contains" && is[*ast.StringNode](n.Right) && call.Callee.String() == readText {
			ast.Patch(node, &ast.CallNode{Callee: &ast.IdentifierNode{Value: searchText}, Arguments: []ast.Node{n.Right}})
		}
	}
}

// A target is the copy of a message that an expression is evaluated for.
type target struct {
	message record.Number
	vhost   string
	copy    copyState
}

func (t *target) isAsPublished() bool { return t.copy == copyState{} }

// evaluate runs the expression. A message that cannot be evaluated does not match.
func (e *evaluator) evaluate(t target) verdict {
	err := readPayload(e.payloads.Payload, t.message, &e.content, &e.properties)
	if e.vhost, e.headers = t.vhost, nil; err == nil && !t.isAsPublished() {
		e.headers, err = t.copy.headers(e.overlays, e.properties.Headers)
	}
	switch {
	case err == nil:
		return e.run(t.message)
	case errors.Is(err, wal.ErrGone):
		return verdict{gone: true, balance: e.budget.balance}
	case errors.Is(err, wal.ErrDamaged):
		return verdict{unread: UnreadDamaged, balance: e.budget.balance}
	default:
		return verdict{err: err}
	}
}

// run is evaluate once the message has been read.
func (e *evaluator) run(n record.Number) verdict {
	e.setVariables()
	result, err := e.machine.Run(e.program, &e.variables)
	if err := e.budget.check(); err != nil {
		return verdict{err: fmt.Errorf("message %d: %w", n, err)}
	}
	b := &e.body
	v := verdict{succeeded: err == nil, unread: b.readFailure, balance: e.budget.balance}
	if err != nil && b.unpackFailure == "" && !b.blind {
		v.unread, v.failure = cmp.Or(v.unread, UnreadExpressionFailed), err
	}
	// A result computed from bytes that could not be unpacked does not count, even if it is true.
	if result == true && !b.blind && (b.unpackFailure == "" || b.unpackFailure == UnreadUnknownEncoding && utf8.Valid(e.content.Body)) {
		v.matches, v.unread = true, ""
	}
	return v
}

func (e *evaluator) setVariables() {
	p, v := &e.properties, &e.variables
	*v = variables{
		Exchange: e.content.Exchange, RoutingKey: e.content.RoutingKey, MessageID: p.MessageID, CorrelationID: p.CorrelationID,
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Persistent: p.DeliveryMode == persistentMode,
		Priority: int(p.Priority), ReplyTo: p.ReplyTo, Expiration: p.Expiration, Timestamp: time.Unix(int64(p.Timestamp), 0),
		Type: p.Type, UserID: p.UserID, AppID: p.AppID, Size: len(e.content.Body),
	}
	if e.usage.headers {
		v.Headers, _ = operand(choose(e.headers != nil, e.headers, p.Headers).ToJSON(field.ShortestNumbers)).(map[string]any)
	}
	e.budget.earn(v.Size)
	if e.body = (lazyBody{}); e.usage.env {
		v.Text, _ = e.text().(string)
		v.Body = e.value()
	}
}

// operand turns the values of headers into the types that expressions compute with, in place.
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
		return numberOperand(string(v))
	case field.Timestamp:
		return time.Unix(int64(v), 0)
	}
	if whole, ok := field.Integer(v); ok {
		return int(whole)
	}
	return v
}
