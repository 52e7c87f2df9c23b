package promises

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// promised lists the roots of the Go API, by package. The types that they lead to are promised with them, and so are
// the constants of those types. No other exported name is.
var promised = map[string][]string{
	"replay": {
		"Open", "ParseWhen", "Types", "DefaultExchange", "ErrNotFound",
		"UnreadCorrupt", "UnreadDamaged", "UnreadExpressionFailed", "UnreadMalformed", "UnreadNoSchema", "UnreadNotJSON", "UnreadTooLarge",
		"UnreadUnknownEncoding", "UnreadUnknownFields",
	},
	"bench": {"Run", "Workloads"},
	"index": {"ErrDamaged", "ErrMisfit", "Guard"},
	"wal": {
		"DamageError", "ErrClosed", "ErrClustered", "ErrDamaged", "ErrErased", "ErrLocked", "ErrNewerFormat", "ErrNoPayload", "ErrNotFound", "ErrNotKept",
	},
}

func TestBaselineOfTheGoAPI(t *testing.T) {
	t.Parallel()
	a := loadAPI(t)
	checkBaseline(t, "go.txt", a.facts)
	// A new line in the baseline is easily accepted, so this is checked apart from it.
	for _, named := range a.reached {
		pkg, name, _ := strings.Cut(a.typeString(named), ".")
		assert.True(t, pkg == "replay" || pkg == "bench" || slices.Contains(promised[pkg], name), "the promised API exposes %s.%s", pkg, name)
	}
}

func loadAPI(t *testing.T) *goAPI {
	var paths []string
	for dir := range promised {
		paths = append(paths, module+"/"+dir)
	}
	a, from := &goAPI{facts: facts{}, aliases: map[*types.TypeName]string{}}, compiled(t, paths...)
	var roots, constants []types.Object
	for dir, names := range promised {
		p, err := from.Import(module + "/" + dir)
		require.NoError(t, err)
		for _, name := range names {
			require.NotNil(t, p.Scope().Lookup(name), "%s.%s is promised, and is gone", dir, name)
			roots = append(roots, p.Scope().Lookup(name))
		}
		for _, name := range slices.DeleteFunc(p.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
			switch o := p.Scope().Lookup(name).(type) {
			case *types.Const:
				constants = append(constants, o)
			case *types.TypeName:
				a.noteAlias(o)
			}
		}
	}
	for _, o := range roots {
		a.declare(o)
	}
	for i := 0; i < len(a.reached); i++ {
		a.describe(a.reached[i])
	}
	for _, o := range constants {
		if named, ok := types.Unalias(o.Type()).(*types.Named); ok && slices.Contains(a.reached, named) {
			a.declare(o)
		}
	}
	return a
}

// compiled returns an importer of packages and of all that they import.
func compiled(t *testing.T, paths ...string) types.Importer {
	files := map[string]string{}
	for line := range strings.Lines(goTool(t, append([]string{"list", "-buildvcs=false", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
}

// goAPI lists the promised names, and the types that they lead to.
type goAPI struct {
	facts
	// aliases has the promised names of types that are declared in other packages.
	aliases map[*types.TypeName]string
	reached []*types.Named
}

// noteAlias lists a type under the name of its alias, so that its declaration stays free to move.
func (a *goAPI) noteAlias(o *types.TypeName) {
	if to, ok := types.Unalias(o.Type()).(*types.Named); ok && to.Obj().Pkg() != o.Pkg() {
		a.aliases[to.Obj()] = nameOf(o)
	}
}

func nameOf(o types.Object) string {
	if o.Pkg() == nil {
		return o.Name()
	}
	return strings.TrimPrefix(o.Pkg().Path(), module+"/") + "." + o.Name()
}

func (a *goAPI) declare(o types.Object) {
	name, text := nameOf(o), a.typeString(o.Type())
	switch o := o.(type) {
	case *types.Const:
		a.add("%s const %s = %s", name, text, o.Val().ExactString())
	case *types.Var:
		a.add("%s var %s", name, text)
	case *types.Func:
		a.add("%s %s", name, text)
	case *types.TypeName:
		if o.IsAlias() && text != name {
			a.add("%s type = %s", name, text)
		}
	}
}

// describe gives each field and method a line. An interface has only one, since a new method breaks those who implement it.
func (a *goAPI) describe(t *types.Named) {
	name := a.typeString(t)
	if types.Comparable(t) && !types.IsInterface(t) {
		a.add("%s comparable", name)
	}
	if s, ok := t.Underlying().(*types.Struct); ok {
		a.add("%s type%s struct", name, a.typeParameters(t.TypeParams()))
		a.fields(name, s)
	} else {
		a.add("%s type%s %s", name, a.typeParameters(t.TypeParams()), a.typeString(t.Underlying()))
	}
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if !m.Obj().Exported() {
			continue
		}
		kind := "method"
		if types.NewMethodSet(t).Lookup(m.Obj().Pkg(), m.Obj().Name()) == nil {
			kind = "pointer method"
		}
		a.add("%s.%s %s %s", name, m.Obj().Name(), kind, a.typeString(m.Type()))
	}
}

func (a *goAPI) fields(owner string, s *types.Struct) {
	for i := range s.NumFields() {
		switch f := s.Field(i); {
		case f.Exported() && f.Embedded():
			a.add("%s.%s embedded %s", owner, f.Name(), a.typeString(f.Type()))
		case f.Exported():
			a.add("%s.%s field %s", owner, f.Name(), strings.TrimSpace(a.typeString(f.Type())+" "+s.Tag(i)))
		case f.Embedded():
			if inner, ok := pointee(f.Type()).Underlying().(*types.Struct); ok {
				a.fields(owner, inner)
			}
		}
	}
}

func pointee(t types.Type) types.Type {
	if p, ok := t.Underlying().(*types.Pointer); ok {
		return p.Elem()
	}
	return t
}

// typeString writes a type without the names of parameters, and notes this module's types in it.
func (a *goAPI) typeString(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return a.namedString(t)
	case *types.Pointer:
		return "*" + a.typeString(t.Elem())
	case *types.Slice:
		return "[]" + a.typeString(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), a.typeString(t.Elem()))
	case *types.Map:
		return "map[" + a.typeString(t.Key()) + "]" + a.typeString(t.Elem())
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + a.typeString(t.Elem())
	case *types.Signature:
		return strings.TrimSuffix(fmt.Sprintf("func%s(%s) (%s)", a.typeParameters(t.TypeParams()), a.tuple(t.Params(), t.Variadic()), a.tuple(t.Results(), false)), " ()")
	case *types.Interface:
		if t.IsMethodSet() {
			return a.interfaceString(t)
		}
	}
	return types.TypeString(t, (*types.Package).Name)
}

func (a *goAPI) namedString(t *types.Named) string {
	name, aliased := a.aliases[t.Obj()]
	if !aliased {
		name = nameOf(t.Obj())
	}
	if p := t.Obj().Pkg(); p != nil && strings.HasPrefix(p.Path(), module+"/") && !slices.Contains(a.reached, t.Origin()) {
		a.reached = append(a.reached, t.Origin())
	}
	var arguments []string
	for argument := range t.TypeArgs().Types() {
		arguments = append(arguments, a.typeString(argument))
	}
	return name + bracketed(arguments)
}

func (a *goAPI) interfaceString(t *types.Interface) string {
	if t.Empty() {
		return "any"
	}
	var methods []string
	for m := range t.Methods() {
		if m.Exported() {
			methods = append(methods, m.Name()+strings.TrimPrefix(a.typeString(m.Type()), "func"))
		} else {
			methods = append(methods, "unexported")
		}
	}
	slices.Sort(methods)
	return "interface{" + strings.Join(slices.Compact(methods), "; ") + "}"
}

func (a *goAPI) tuple(t *types.Tuple, variadic bool) string {
	var all []string
	for v := range t.Variables() {
		all = append(all, a.typeString(v.Type()))
	}
	if variadic {
		all[len(all)-1] = "..." + strings.TrimPrefix(all[len(all)-1], "[]")
	}
	return strings.Join(all, ", ")
}

func (a *goAPI) typeParameters(list *types.TypeParamList) string {
	var all []string
	for p := range list.TypeParams() {
		all = append(all, p.Obj().Name()+" "+a.typeString(p.Constraint()))
	}
	return bracketed(all)
}

func bracketed(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return "[" + strings.Join(list, ", ") + "]"
}
