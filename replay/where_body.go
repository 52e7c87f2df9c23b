package replay

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/go-json-experiment/json/jsontext"
)

// A selection is the part of a JSON value that an expression can tell from any other. For body.customer.id > 7, that is the field
// id of the field customer.
type selection struct {
	// uses counts the places in which the expression uses the whole value. fields matters only if there are none.
	uses   int
	fields map[string]*selection
}

var wholeValue = &selection{uses: 1}

// A usage finds what an expression reads of a message.
type usage struct {
	// env means that it uses $env, and so may use any variable.
	env, headers bool
	body         selection
	// paths has the nodes that stand for the body, or for a field of it.
	paths map[ast.Node]*selection
	// camelCase has the names of fields, of any value, that have a capital letter.
	camelCase map[string]bool
}

func usageOf(root *ast.Node) *usage {
	u := &usage{paths: map[ast.Node]*selection{}, camelCase: map[string]bool{}}
	if ast.Walk(root, u); u.env {
		u.headers, u.body = true, *wholeValue
	}
	return u
}

// Visit implements ast.Visitor. It sees a node before its parent, so a value counts as used until the parent turns out to need less.
func (u *usage) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		u.env, u.headers = u.env || n.Value == "$env", u.headers || n.Value == "headers"
		if n.Value == "body" {
			u.use(n, &u.body)
		}
	case *ast.MemberNode:
		name, isLiteral := n.Property.(*ast.StringNode)
		if isLiteral && name.Value != strings.ToLower(name.Value) && !isIdentifier(n.Node, "headers") {
			u.camelCase[name.Value] = true
		}
		if s := u.paths[n.Node]; s != nil && isLiteral {
			s.uses--
			u.use(n, s.field(name.Value))
		}
	case *ast.BinaryNode:
		if s := u.paths[n.Left]; s != nil && (n.Operator == "==" || n.Operator == "!=") && is[*ast.NilNode](n.Right) {
			s.uses--
		}
	}
}

func isIdentifier(node ast.Node, name string) bool {
	n, ok := node.(*ast.IdentifierNode)
	return ok && n.Value == name
}

func (u *usage) use(n ast.Node, s *selection) {
	u.paths[n] = s
	s.uses++
}

func (s *selection) field(name string) *selection {
	if s.fields == nil {
		s.fields = map[string]*selection{}
	}
	if s.fields[name] == nil {
		s.fields[name] = &selection{}
	}
	return s.fields[name]
}

// A bodyParser reads a selection of one body after another. It checks the syntax of all of a body, and builds only what is selected.
type bodyParser struct {
	source  bytes.Buffer
	decoder jsontext.Decoder
	// unquoted is a buffer for one string.
	unquoted []byte
	// outermost is the last body's outermost object. It is reused, since making a map is slow.
	outermost map[string]any
}

// maxReusedFields keeps one wide body from making each later one slow to clear.
const maxReusedFields = 8

// lenient accepts what consumers commonly do: the last of two fields with one name counts, and a byte that is not UTF-8 is U+FFFD.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// parse accepts the byte order mark that .NET writes. The result does not refer to text, and is valid until the next call.
func (p *bodyParser) parse(text []byte, s *selection) (v any, isJSON bool) {
	// The decoder reads a bytes.Buffer in place.
	p.source = *bytes.NewBuffer(bytes.TrimPrefix(text, utf8Mark))
	p.decoder.Reset(&p.source, lenient...)
	v, err := p.value(s)
	if err != nil {
		return nil, false
	}
	if _, err := p.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, false
	}
	return v, true
}

// value recurses no deeper than the decoder allows, which is 10,000 levels.
func (p *bodyParser) value(s *selection) (any, error) {
	kind := p.decoder.PeekKind()
	switch {
	case kind == '{':
		return p.object(s)
	case kind == '[' && s.uses > 0:
		return p.array()
	}
	raw, err := p.decoder.ReadValue()
	if err != nil {
		return nil, err
	}
	switch kind {
	case '[':
		// A list has no fields, whatever is in it.
		return []any{}, nil
	case '"':
		return string(p.unquote(raw)), nil
	case '0':
		return numberOperand(string(raw)), nil
	case 'n':
		return nil, nil
	}
	return kind == 't', nil
}

func (p *bodyParser) object(s *selection) (any, error) {
	object := p.emptyObject()
	_, err := p.decoder.ReadToken()
	for err == nil && p.decoder.PeekKind() != '}' {
		err = p.member(object, s)
	}
	if err == nil {
		_, err = p.decoder.ReadToken()
	}
	return object, err
}

func (p *bodyParser) emptyObject() map[string]any {
	if p.decoder.StackDepth() > 0 {
		return map[string]any{}
	}
	if p.outermost == nil || len(p.outermost) > maxReusedFields {
		p.outermost = map[string]any{}
	}
	clear(p.outermost)
	return p.outermost
}

func (p *bodyParser) member(object map[string]any, s *selection) error {
	quoted, err := p.decoder.ReadValue()
	if err != nil {
		return err
	}
	name := p.unquote(quoted)
	if s.uses == 0 {
		if s = s.fields[string(name)]; s == nil {
			_, err = p.decoder.ReadValue()
			return err
		}
	}
	key := string(name)
	object[key], err = p.value(s)
	return err
}

func (p *bodyParser) array() (any, error) {
	array := []any{}
	_, err := p.decoder.ReadToken()
	for err == nil && p.decoder.PeekKind() != ']' {
		var v any
		v, err = p.value(wholeValue)
		array = append(array, v)
	}
	if err == nil {
		_, err = p.decoder.ReadToken()
	}
	return array, err
}

// unquote takes a string that the decoder has accepted. The result is valid until the next call.
func (p *bodyParser) unquote(quoted []byte) []byte {
	// It reports invalid UTF-8, which it has replaced.
	p.unquoted, _ = jsontext.AppendUnquote(p.unquoted[:0], quoted)
	return p.unquoted
}

// numberOperand turns a JSON number into a type that expressions compute with.
// Integers stay exact, as strings if they exceed 64 bits. Otherwise two long ids could compare equal.
func numberOperand(number string) any {
	if strings.ContainsFunc(number, func(r rune) bool { return r == '.' || r == 'e' || r == 'E' }) {
		f, _ := strconv.ParseFloat(number, 64) // out of range, it is infinite
		return f
	}
	if whole, err := strconv.ParseInt(number, 10, 64); err == nil {
		return int(whole)
	}
	return number
}
