package replay

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"github.com/spoormq/spoor/internal/record"
)

// maxWhere is the longest expression, in bytes.
const maxWhere = 4096

const whereHelp = `write a condition such as body.total > 100 && headers["x-tenant"] == "acme"; its names are ` +
	"body, text, size, headers, exchange, routing_key, message_id, correlation_id, content_type, content_encoding, " +
	"persistent, priority, reply_to, expiration, timestamp, type, user_id and app_id; search(\"text\") looks everywhere"

// A condition is a compiled [Filter.Where], for one query.
type condition struct {
	*evaluator
	source string
	// perCopy means that it may read a header that the broker adds, so the copies of one message may get different results.
	perCopy bool

	// gone means that some messages had no payload.
	gone bool
	// unread counts the messages in counted, which has them by reason. reported and noted are the counts last sent to the caller, as
	// a number and in a note.
	unread          Unread
	counted         map[string]*roaring64.Bitmap
	reported, noted uint64
	// matched has the messages of which some copy has matched, if perCopy is set. They are not unread, whatever the others gave.
	matched roaring64.Bitmap
	// failure is the expression's first error. succeeded means that it ran without an error on some message.
	failure   string
	succeeded bool
}

// compile returns a condition on the messages of a history, which may be nil if none is to be read. Its work is bounded, and ends
// with ctx.
func compile(ctx context.Context, where string, h *History) (*condition, error) {
	if len(where) > maxWhere {
		return nil, fmt.Errorf("the expression has %d bytes, and the limit is %d", len(where), maxWhere)
	}
	c := &condition{source: where, counted: map[string]*roaring64.Bitmap{}}
	u, err := c.check()
	if err == nil {
		c.evaluator, err = newEvaluator(ctx, where, u)
	}
	if err != nil {
		return nil, fmt.Errorf("bad expression: %w\n%s", err, whereHelp)
	}
	c.readFrom(h, h.newSchemaCache(ctx))
	return c, nil
}

// check type-checks the expression as written, since the instrumentation that counts its steps hides the types.
func (c *condition) check() (*usage, error) {
	tree, err := parser.Parse(c.source)
	if err != nil {
		return nil, err
	}
	var p patternChecker
	if ast.Walk(&tree.Node, &p); p.err != nil {
		return nil, p.err
	}
	c.perCopy = readsBrokerHeaders(&tree.Node)
	_, err = expr.Compile(c.source, append(new(evaluator).functions(), expr.Env(variables{}), expr.AsBool())...)
	return usageOf(&tree.Node), err
}

// forWorker returns an evaluator for another goroutine.
func (c *condition) forWorker() *evaluator {
	e, _ := newEvaluator(c.budget.ctx, c.source, c.usage) // it has compiled before
	e.readFrom(c.history, c.schemas)
	e.isWorker = true
	return e
}

// target returns what to evaluate for one copy of a message.
func (c *condition) target(n record.Number, vhost string, state copyState) target {
	if !c.perCopy {
		return target{message: n, vhost: vhost}
	}
	return target{n, vhost, state}
}

// matches evaluates the condition for a copy of m, unless that has been done.
func (c *condition) matches(m *origin, t target) (bool, error) {
	if t.isAsPublished() && m.evaluated {
		return m.matches, nil
	}
	matches, err := c.conclude(t, nil)
	if t.isAsPublished() && err == nil {
		m.evaluated, m.matches = true, matches
	}
	return matches, err
}

// conclude accepts a worker's verdict. It evaluates t itself if there is none, or if the worker has failed, as when it needed the
// steps that earlier messages have left.
func (c *condition) conclude(t target, v *verdict) (bool, error) {
	if v != nil && v.err == nil {
		c.budget.add(v.balance)
	} else if v = new(c.evaluate(t)); v.err != nil {
		return false, v.err
	}
	c.accept(uint64(t.message), v)
	return v.matches, nil
}

// accept takes note of a message's verdict.
func (c *condition) accept(n uint64, v *verdict) {
	c.gone, c.succeeded = c.gone || v.gone, c.succeeded || v.succeeded
	if v.failure != nil && c.failure == "" {
		cause, _, _ := strings.Cut(v.failure.Error(), "\n")
		c.failure = fmt.Sprintf("message %d: %.200s", n, cause)
	}
	switch {
	case v.matches && c.perCopy:
		c.matched.Add(n)
		if reason := c.countedAs(n); reason != "" {
			c.counted[reason].Remove(n)
			c.recount()
		}
	case v.unread != "" && c.countedAs(n) == "" && !c.matched.Contains(n):
		if c.counted[v.unread] == nil {
			c.counted[v.unread] = roaring64.New()
		}
		c.counted[v.unread].Add(n)
		c.unread.add(n, v.unread)
	}
}

// countedAs returns why message n counts as unread, or "".
func (c *condition) countedAs(n uint64) string {
	for reason, messages := range c.counted {
		if messages.Contains(n) {
			return reason
		}
	}
	return ""
}

// recount sets unread from counted.
func (c *condition) recount() {
	u := Unread{Reasons: map[string]uint64{}}
	for reason, messages := range c.counted {
		if n := messages.GetCardinality(); n > 0 {
			u.Count, u.Reasons[reason] = u.Count+n, n
		}
		for i, numbers := 0, messages.Iterator(); i < unreadListed && numbers.HasNext(); i++ {
			u.Messages = append(u.Messages, numbers.Next())
		}
	}
	slices.Sort(u.Messages)
	u.Messages = u.Messages[:min(len(u.Messages), unreadListed)]
	c.unread = choose(u.Count > 0, u, Unread{})
}

// reportCount is called before each item, so that a caller who stops there has the count up to that item.
func (c *condition) reportCount(o Options) {
	if c.unread.Count != c.reported {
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
	if c.reportCount(o); c.failure != "" && (c.unread.Count > 0 || !c.perCopy) {
		o.note("the expression could not be applied to %s, such as %s; write (body?.field ?? 0) for a field that may be missing, "+
			`and begin with text contains "field" && to skip bodies of another shape`,
			choose(c.succeeded, "some messages", "any message"), c.failure)
	}
}
