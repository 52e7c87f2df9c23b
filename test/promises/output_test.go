package promises

import (
	"cmp"
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The commands' JSON is read from their source, since no run shows every field that may be left out.

// addOutput adds the fields of all that a command and those under it may print.
func (p *program) addOutput(t *testing.T, to facts, command string) {
	start := p.scope.Lookup(command + "Command")
	require.NotNil(t, start, "the function that makes spoor %s must be named %sCommand", command, command)
	// A command that runs other commands is not credited with their output.
	seen := map[types.Object]bool{p.scope.Lookup("rootCommand"): true}
	var follow func(types.Object)
	follow = func(f types.Object) {
		if seen[f] || p.functions[f] == nil {
			return
		}
		seen[f] = true
		for n := range ast.Preorder(p.functions[f]) {
			p.addPrinted(to, command+" ", n)
			if name, ok := n.(*ast.Ident); ok {
				if used, ok := p.Uses[name].(*types.Func); ok {
					follow(used.Origin())
				}
			}
		}
	}
	follow(start)
}

// addPrinted knows the ways in which cmd/spoor prints JSON.
func (p *program) addPrinted(to facts, path string, n ast.Node) {
	switch n := n.(type) {
	case *ast.CompositeLit:
		addListed(to, path, p.TypeOf(n))
	case *ast.CallExpr:
		addListed(to, path, p.TypeOf(n))
		name := types.ExprString(n.Fun)
		name = name[max(strings.LastIndex(name, "."), 0):]
		if i, prints := map[string]int{".write": 0, ".report": 1, "printResult": 2}[name]; prints && i < len(n.Args) {
			p.addValue(to, path, n.Args[i])
		}
	case *ast.FuncDecl:
		p.addReturned(to, path, n.Type, n.Body)
	case *ast.FuncLit:
		p.addReturned(to, path, n.Type, n.Body)
	}
}

func addListed(to facts, path string, t types.Type) {
	if list, ok := pointee(t).(*types.Named); ok && list.Obj().Name() == "lister" {
		addFields(to, path, list.TypeArgs().At(0), nil)
	}
}

// addReturned covers the functions that convert a value for JSON output, and return it as any.
func (p *program) addReturned(to facts, path string, f *ast.FuncType, body *ast.BlockStmt) {
	if f.Results == nil || types.ExprString(f.Results.List[0].Type) != "any" {
		return
	}
	for n := range ast.Preorder(body) {
		if r, ok := n.(*ast.ReturnStmt); ok && len(r.Results) > 0 {
			p.addValue(to, path, r.Results[0])
		}
	}
}

func (p *program) addValue(to facts, path string, e ast.Expr) {
	literal, ok := e.(*ast.CompositeLit)
	if _, isMap := p.TypeOf(e).Underlying().(*types.Map); !ok || !isMap {
		addFields(to, path, p.TypeOf(e), nil)
		return
	}
	for _, element := range literal.Elts {
		pair := element.(*ast.KeyValueExpr)
		addField(to, path+"."+p.text(pair.Key), p.TypeOf(pair.Value), "", nil)
	}
}

// addFields follows the rules of encoding/json. within has the structs that t is part of.
func addFields(to facts, path string, t types.Type, within []*types.Struct) {
	s, ok := pointee(t).Underlying().(*types.Struct)
	if !ok || slices.Contains(within, s) {
		return
	}
	within = append(within, s)
	for i := range s.NumFields() {
		f := s.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get("json"), ",")
		if f.Embedded() && name == "" {
			addFields(to, path, f.Type(), within)
		} else if f.Exported() && name != "-" {
			addField(to, path+"."+cmp.Or(name, f.Name()), f.Type(), options, within)
		}
	}
}

func addField(to facts, path string, t types.Type, options string, within []*types.Struct) {
	t = pointee(t)
	kind := jsonKind(t)
	to.add("%s", strings.TrimSpace(path+" "+kind+" "+options))
	switch inner := t.Underlying().(type) {
	case *types.Map:
		addField(to, path+".*", inner.Elem(), "", within)
	case interface{ Elem() types.Type }:
		if kind == "array" {
			addField(to, path+"[]", inner.Elem(), "", within)
		}
	case *types.Struct:
		if kind == "object" {
			addFields(to, path, t, within)
		}
	}
}

func jsonKind(t types.Type) string {
	has := func(method string) bool { return types.NewMethodSet(types.NewPointer(t)).Lookup(nil, method) != nil }
	switch {
	case t.String() == "time.Time":
		return "time"
	case has("MarshalJSON"), types.IsInterface(t):
		return "any"
	case has("MarshalText"):
		return "string"
	}
	switch t := t.Underlying().(type) {
	case *types.Basic:
		for info, kind := range map[types.BasicInfo]string{types.IsBoolean: "boolean", types.IsInteger: "integer", types.IsFloat: "number", types.IsString: "string"} {
			if t.Info()&info != 0 {
				return kind
			}
		}
	case *types.Slice:
		if types.Identical(t.Elem(), types.Typ[types.Byte]) {
			return "base64"
		}
		return "array"
	case *types.Array:
		return "array"
	}
	return "object"
}
