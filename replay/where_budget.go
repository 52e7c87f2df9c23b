package replay

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/expr-lang/expr/ast"

	"github.com/spoormq/spoor/internal/text/pattern"
)

// An expression's work is counted in steps, not in time, so that a query has the same result on a busy machine. A query starts
// with maxSteps, and earns more for each message, up to maxSteps again.
const (
	maxSteps        = 20_000_000
	stepsPerMessage = 2000
	stepsPerByte    = 10
	// bytesPerStep is how many bytes of text cost one step.
	bytesPerStep = 16
	// maxTerms bounds the size of an expression's regular expressions together.
	maxTerms = 10_000
)

// These name the functions that count steps. The space keeps users from calling them.
const (
	chargeIteration = "charge round"
	chargeOperand   = "charge operand"
)

// squared, as an operand's cost factor, means that the factor is the operand's length.
const squared = 0

var errTooMuchWork = errors.New("the expression takes too much work; use fewer loops within loops or a shorter pattern, " +
	"or put a cheap test first, as in size < 100000 && text matches \"a.*b\"")

// stepBudget is the number of steps that one query's expression has left.
//
// Invariant: an operand is paid for before it is used, since one call of a
// built-in function cannot be interrupted. Lists can share their parts, so a
// value may be far larger than its memory.
type stepBudget struct {
	ctx context.Context
	balance
	// terms counts the expression's nodes, which is the cost of one loop iteration.
	terms int
}

// A balance is the number of steps that are left. A worker cannot know how many earlier messages have left, so it begins each message
// with none. Then lead is how many more it would have now if it had begun with maxSteps.
type balance struct{ steps, lead int }

func (b *balance) empty() { *b = balance{lead: maxSteps} }

func (b *balance) earn(messageSize int) {
	b.steps = min(b.steps+stepsPerMessage+stepsPerByte*messageSize, maxSteps)
	b.lead = min(b.lead, maxSteps-b.steps)
}

// add gives b the steps that it would have after the work of a worker that began empty, and ended with after.
func (b *balance) add(after balance) { b.steps = after.steps + min(b.steps, after.lead) }

func (e *stepBudget) check() error {
	if e.steps < 0 {
		return errTooMuchWork
	}
	return e.ctx.Err()
}

func (e *stepBudget) spend(steps int) error {
	e.steps -= steps
	return e.check()
}

func (e *stepBudget) iteration(...any) (any, error) { return true, e.spend(e.terms) }

// operand is given a value and a factor for its cost, and returns the value.
func (e *stepBudget) operand(args ...any) (any, error) {
	value := args[0]
	factor, _ := args[1].(int)
	if factor == squared {
		if factor = 1; reflect.ValueOf(value).Kind() == reflect.Slice {
			factor += reflect.ValueOf(value).Len()
		}
	}
	e.weigh(reflect.ValueOf(value), factor)
	return value, e.check()
}

// weigh spends factor steps on each part of a value, until none are left.
func (e *stepBudget) weigh(v reflect.Value, factor int) {
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		e.weigh(v.Elem(), factor)
		return
	case reflect.String:
		e.steps -= v.Len() * factor / bytesPerStep
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && e.steps >= 0; i++ {
			e.weigh(v.Index(i), factor)
		}
	case reflect.Map:
		for entry := v.MapRange(); e.steps >= 0 && entry.Next(); {
			e.weigh(entry.Key(), factor)
			e.weigh(entry.Value(), factor)
		}
	case reflect.Struct:
		for i := 0; v.Type() == reflect.TypeFor[variables]() && i < v.NumField(); i++ {
			e.weigh(v.Field(i), factor)
		}
	}
	e.steps -= factor
}

// Visit implements ast.Visitor. It instruments the expression to count its steps.
func (e *stepBudget) Visit(node *ast.Node) {
	e.terms++
	switch n := (*node).(type) {
	case *ast.PredicateNode:
		// Its results may be sorted or hashed.
		charge(&n.Node, 1)
		ast.Patch(&n.Node, &ast.SequenceNode{Nodes: []ast.Node{&ast.CallNode{Callee: &ast.IdentifierNode{Value: chargeIteration}}, n.Node}})
	case *ast.BinaryNode:
		chargeOperator(n)
	case *ast.BuiltinNode:
		for i := range n.Arguments {
			charge(&n.Arguments[i], factorOf(n))
		}
	case *ast.CallNode:
		for i := range n.Arguments {
			charge(&n.Arguments[i], 1)
		}
	case *ast.MemberNode:
		charge(&n.Property, 1)
	case *ast.PairNode:
		charge(&n.Key, 1)
	}
}

func chargeOperator(n *ast.BinaryNode) {
	switch n.Operator {
	case "&&", "and", "||", "or", "??":
	case "matches":
		charge(&n.Left, max(1, patternTerms(n.Right)))
	default:
		if !testsRange(n) {
			charge(&n.Left, 1)
			charge(&n.Right, 1)
		}
	}
}

// testsRange recognises a test such as size in 1..5000, for which expr builds no list.
func testsRange(n *ast.BinaryNode) bool {
	r, ok := n.Right.(*ast.BinaryNode)
	return ok && n.Operator == "in" && r.Operator == ".." && is[*ast.IntegerNode](r.Left) && is[*ast.IntegerNode](r.Right) &&
		n.Left.Type().Kind() == reflect.Int
}

func is[T ast.Node](node ast.Node) bool {
	_, ok := node.(T)
	return ok
}

// factorOf says how often a built-in function may pass over its arguments.
func factorOf(n *ast.BuiltinNode) int {
	if cut, ok := cutset(n).(*ast.StringNode); ok {
		return 1 + len(cut.Value)
	}
	if n.Name == "uniq" {
		return squared
	}
	return 1
}

// cutset returns the characters that a call of trim names, if any.
func cutset(n *ast.BuiltinNode) ast.Node {
	if n.Name == "trim" && len(n.Arguments) == 2 {
		return n.Arguments[1]
	}
	return nil
}

func charge(node *ast.Node, factor int) {
	switch (*node).(type) {
	case *ast.PredicateNode, *ast.NilNode, *ast.BoolNode, *ast.IntegerNode, *ast.FloatNode:
		return
	case *ast.StringNode:
		if factor == 1 {
			return
		}
	}
	ast.Patch(node, &ast.CallNode{Callee: &ast.IdentifierNode{Value: chargeOperand}, Arguments: []ast.Node{*node, &ast.IntegerNode{Value: factor}}})
}

// patternChecker rejects regular expressions whose cost cannot be known in advance, or that are too costly even to compile.
type patternChecker struct {
	terms int
	err   error
}

// Visit implements ast.Visitor.
func (p *patternChecker) Visit(node *ast.Node) {
	var operand ast.Node
	switch n := (*node).(type) {
	case *ast.BinaryNode:
		if n.Operator == "matches" {
			operand = n.Right
			p.terms += patternTerms(operand)
		}
	case *ast.BuiltinNode:
		operand = cutset(n)
	}
	if operand != nil && !is[*ast.StringNode](operand) {
		p.err = errors.New("the pattern of matches, and the characters to trim, must be written out in quotes")
	} else if p.terms > maxTerms {
		p.err = fmt.Errorf("its patterns have over %d terms once their repetitions are written out", maxTerms)
	}
}

// patternTerms returns 0 for an invalid regular expression, which the compiler then reports.
func patternTerms(node ast.Node) int {
	if text, ok := node.(*ast.StringNode); ok {
		return pattern.Terms(text.Value)
	}
	return 0
}
