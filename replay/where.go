package replay

import (
	"context"
	"fmt"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"github.com/spoormq/spoor/wal"
)

// maxWhere is the longest expression, in bytes.
const maxWhere = 4096

const whereHelp = `write a condition such as body.total > 100 && headers["x-tenant"] == "acme"; its names are ` +
	"body, text, size, headers, exchange, routing_key, message_id, correlation_id, content_type, content_encoding, " +
	"persistent, priority, reply_to, expiration, timestamp, type, user_id and app_id"

// A condition is a compiled [Filter.Where], for one query.
type condition struct {
	*evaluator
	source string
	log    *wal.Reader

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

// compile returns a condition on the messages of a log. Its work is bounded, and ends with ctx.
func compile(ctx context.Context, where string, log *wal.Reader) (*condition, error) {
	if len(where) > maxWhere {
		return nil, fmt.Errorf("the expression has %d bytes, and the limit is %d", len(where), maxWhere)
	}
	c := &condition{source: where, log: log}
	u, err := check(where)
	if err == nil {
		c.evaluator, err = newEvaluator(ctx, where, u)
	}
	if err != nil {
		return nil, fmt.Errorf("bad expression: %w\n%s", err, whereHelp)
	}
	c.payloads = log.Sequential()
	return c, nil
}

// check type-checks the expression as written, since the instrumentation that counts its steps hides the types.
func check(where string) (*usage, error) {
	tree, err := parser.Parse(where)
	if err != nil {
		return nil, err
	}
	var p patternChecker
	if ast.Walk(&tree.Node, &p); p.err != nil {
		return nil, p.err
	}
	_, err = expr.Compile(where, expr.Env(variables{}), expr.AsBool())
	return usageOf(&tree.Node), err
}

// forWorker returns an evaluator for another goroutine.
func (c *condition) forWorker() *evaluator {
	e, _ := newEvaluator(c.budget.ctx, c.source, c.usage) // it has compiled before
	e.payloads, e.isWorker = c.log.Sequential(), true
	return e
}

// matches evaluates the condition for a message, unless that has been done.
func (c *condition) matches(m *origin) (bool, error) {
	if !m.evaluated {
		v := c.evaluate(m.number)
		if v.err != nil {
			return false, v.err
		}
		c.accept(m, &v)
	}
	return m.matches, nil
}

// accept takes note of a message's verdict.
func (c *condition) accept(m *origin, v *verdict) {
	m.evaluated, m.matches = true, v.matches
	c.gone, c.succeeded = c.gone || v.gone, c.succeeded || v.succeeded
	if v.failure != nil && c.failure == "" {
		cause, _, _ := strings.Cut(v.failure.Error(), "\n")
		c.failure = fmt.Sprintf("message %d: %.200s", m.number, cause)
	}
	if v.unread != "" && c.counted.CheckedAdd(uint64(m.number)) {
		c.unread.add(uint64(m.number), v.unread)
	}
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
