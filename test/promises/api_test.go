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

	"github.com/stretchr/testify/require"
)

func TestBaselineOfTheGoAPI(t *testing.T) {
	t.Parallel()
	hold(t, "go.txt", loadAPI(t).facts)
}

func loadAPI(t *testing.T) *goAPI {
	var paths []string
	const importable = `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}} {{.Dir}}{{end}}`
	for line := range strings.Lines(goTool(t, "list", "-buildvcs=false", "-find", "-f", importable, "./...")) {
		if path, dir, _ := strings.Cut(strings.TrimSpace(line), " "); !isInternal(path) {
			_, err := os.ReadDir(dir) // so that a change in it ends a cached verdict
			require.NoError(t, err)
			paths = append(paths, path)
		}
	}
	a, from := &goAPI{facts: facts{}, names: map[*types.TypeName]string{}}, compiled(t, paths...)
	var exported []types.Object
	for _, path := range paths {
		p, err := from.Import(path)
		require.NoError(t, err)
		for _, name := range slices.DeleteFunc(p.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
			if o := p.Scope().Lookup(name); isPromised(o) {
				exported = append(exported, o)
				a.adopt(o)
			}
		}
	}
	for _, o := range exported {
		a.declare(o)
	}
	for i := 0; i < len(a.reached); i++ {
		a.describe(a.reached[i])
	}
	return a
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// compiled returns an importer of packages and of all that they import.
func compiled(t *testing.T, paths ...string) types.Importer {
	files := map[string]string{}
	for line := range strings.Lines(goTool(t, append([]string{"list", "-buildvcs=false", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
}

// goAPI lists what another module can reach, which includes the internal types that exported names lead to.
type goAPI struct {
	facts
	// names has the public names of internal types.
	names   map[*types.TypeName]string
	reached []*types.Named
}

// adopt lets an internal type go by the name of its alias, so that it stays free to move.
func (a *goAPI) adopt(o types.Object) {
	if alias, ok := o.(*types.TypeName); ok && alias.IsAlias() {
		if to, ok := types.Unalias(o.Type()).(*types.Named); ok && to.Obj().Pkg() != nil && isInternal(to.Obj().Pkg().Path()) {
			a.names[to.Obj()] = nameOf(o)
		}
	}
}

func nameOf(o types.Object) string {
	if o.Pkg() == nil {
		return o.Name()
	}
	return strings.TrimPrefix(o.Pkg().Path(), module+"/") + "." + o.Name()
}

func (a *goAPI) declare(o types.Object) {
	name, spelt := nameOf(o), a.spell(o.Type())
	switch o := o.(type) {
	case *types.Const:
		a.add("%s const %s = %s", name, spelt, o.Val().ExactString())
	case *types.Var:
		a.add("%s var %s", name, spelt)
	case *types.Func:
		a.add("%s %s", name, spelt)
	case *types.TypeName:
		if o.IsAlias() && spelt != name {
			a.add("%s type = %s", name, spelt)
		}
	}
}

// describe gives each field and method a line. An interface has only one, since a new method breaks those who implement it.
func (a *goAPI) describe(t *types.Named) {
	name := a.spell(t)
	if types.Comparable(t) && !types.IsInterface(t) {
		a.add("%s comparable", name)
	}
	if s, ok := t.Underlying().(*types.Struct); ok {
		a.add("%s type%s struct", name, a.typeParameters(t.TypeParams()))
		a.fields(name, s)
	} else {
		a.add("%s type%s %s", name, a.typeParameters(t.TypeParams()), a.spell(t.Underlying()))
	}
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if !m.Obj().Exported() {
			continue
		}
		kind := "method"
		if types.NewMethodSet(t).Lookup(m.Obj().Pkg(), m.Obj().Name()) == nil {
			kind = "pointer method"
		}
		a.add("%s.%s %s %s", name, m.Obj().Name(), kind, a.spell(m.Type()))
	}
}

func (a *goAPI) fields(owner string, s *types.Struct) {
	for i := range s.NumFields() {
		switch f := s.Field(i); {
		case f.Exported() && f.Embedded():
			a.add("%s.%s embedded %s", owner, f.Name(), a.spell(f.Type()))
		case f.Exported():
			a.add("%s.%s field %s", owner, f.Name(), strings.TrimSpace(a.spell(f.Type())+" "+s.Tag(i)))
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

// spell writes a type without the names of parameters, and notes this module's types in it.
func (a *goAPI) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return a.spellNamed(t)
	case *types.Pointer:
		return "*" + a.spell(t.Elem())
	case *types.Slice:
		return "[]" + a.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), a.spell(t.Elem()))
	case *types.Map:
		return "map[" + a.spell(t.Key()) + "]" + a.spell(t.Elem())
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + a.spell(t.Elem())
	case *types.Signature:
		return strings.TrimSuffix(fmt.Sprintf("func%s(%s) (%s)", a.typeParameters(t.TypeParams()), a.tuple(t.Params(), t.Variadic()), a.tuple(t.Results(), false)), " ()")
	case *types.Interface:
		if t.IsMethodSet() {
			return a.spellInterface(t)
		}
	}
	return types.TypeString(t, (*types.Package).Name)
}

func (a *goAPI) spellNamed(t *types.Named) string {
	name, adopted := a.names[t.Obj()]
	if !adopted {
		name = nameOf(t.Obj())
	}
	if p := t.Obj().Pkg(); p != nil && strings.HasPrefix(p.Path(), module+"/") && !slices.Contains(a.reached, t.Origin()) {
		a.reached = append(a.reached, t.Origin())
	}
	var arguments []string
	for argument := range t.TypeArgs().Types() {
		arguments = append(arguments, a.spell(argument))
	}
	return name + bracketed(arguments)
}

func (a *goAPI) spellInterface(t *types.Interface) string {
	if t.Empty() {
		return "any"
	}
	var methods []string
	for m := range t.Methods() {
		if m.Exported() {
			methods = append(methods, m.Name()+strings.TrimPrefix(a.spell(m.Type()), "func"))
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
		all = append(all, a.spell(v.Type()))
	}
	if variadic {
		all[len(all)-1] = "..." + strings.TrimPrefix(all[len(all)-1], "[]")
	}
	return strings.Join(all, ", ")
}

func (a *goAPI) typeParameters(list *types.TypeParamList) string {
	var all []string
	for p := range list.TypeParams() {
		all = append(all, p.Obj().Name()+" "+a.spell(p.Constraint()))
	}
	return bracketed(all)
}

func bracketed(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return "[" + strings.Join(list, ", ") + "]"
}
