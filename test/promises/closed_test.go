package promises

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// machinery can be imported, but is for this module alone.
var machinery = []string{module + "/amqp", module + "/index", module + "/recovery", module + "/wal"}

func isMachinery(o types.Object) bool {
	return o.Pkg() != nil && slices.Contains(machinery, o.Pkg().Path())
}

// isPromised leaves out the functions for which another module has no argument,
// and the types that only those functions take and give.
func isPromised(o types.Object) bool {
	switch o := o.(type) {
	case *types.Func:
		return !slices.ContainsFunc(slices.Collect(o.Signature().Params().Variables()), func(v *types.Var) bool { return isOutOfReach(v.Type()) })
	case *types.TypeName:
		return !isMachinery(o) || types.AssignableTo(types.NewPointer(o.Type()), types.Universe.Lookup("error").Type())
	}
	return true
}

// isOutOfReach reports whether another module can pass nothing for a type, or only
// an empty value that nothing can be done with.
func isOutOfReach(t types.Type) bool {
	_, aliased := t.(*types.Alias)
	named, ok := types.Unalias(pointee(t)).(*types.Named)
	if aliased || !ok {
		return false
	}
	switch inner := named.Underlying().(type) {
	case *types.Struct:
		fields := slices.Collect(inner.Fields())
		if isMachinery(named.Obj()) {
			return !slices.ContainsFunc(fields, (*types.Var).Exported)
		}
		// A struct without a name would do, if its fields could be spelt.
		return isInternalType(named) && slices.ContainsFunc(fields, func(f *types.Var) bool { return !f.Exported() || isInternalType(f.Type()) })
	case *types.Interface:
		for m := range inner.Methods() {
			if slices.ContainsFunc(slices.Collect(m.Signature().Params().Variables()), func(v *types.Var) bool { return isInternalType(v.Type()) }) {
				return true
			}
		}
	}
	return false
}

func isInternalType(t types.Type) bool {
	named, ok := pointee(t).(*types.Named)
	return ok && named.Obj().Pkg() != nil && isInternal(named.Obj().Pkg().Path())
}

// A new line in the baseline is easily accepted, so these two are spelt out here.
func TestNothingPromisedLeadsIntoTheMachinery(t *testing.T) {
	t.Parallel()
	a := loadAPI(t)
	var reached, callable []string
	for _, named := range a.reached {
		if o := named.Obj(); isMachinery(o) || isInternal(o.Pkg().Path()) && a.names[o] == "" {
			reached = append(reached, nameOf(o))
		}
	}
	for fact := range a.facts {
		name, rest, _ := strings.Cut(fact, " ")
		if pkg, _, _ := strings.Cut(name, "."); slices.Contains(machinery, module+"/"+pkg) && strings.HasPrefix(rest, "func") {
			callable = append(callable, name)
		}
	}
	assert.Equal(t, []string{"wal.ChunkError", "wal.DamageError", "wal.DamagedChunks"}, reached)
	assert.Equal(t, []string{"index.Guard"}, callable, "let the function take a datadir.Dir or a datadir.Part, or move it to internal/")
}

func TestAnotherModuleCannotOpenTheMachinery(t *testing.T) {
	t.Parallel()
	from := compiled(t, module+"/replay")
	const cannotUse = "cannot use"
	for call, complaint := range map[string]string{
		`replay.Open("data", replay.Options{})`:          "",
		`replay.Of(nil, replay.Options{})`:               cannotUse,
		`wal.Open("data/log", wal.Options{})`:            cannotUse,
		`wal.OpenReader(struct{ path string }{"log"})`:   cannotUse,
		`index.Open("data/index")`:                       cannotUse,
		`recovery.Open(nil, "data", recovery.Options{})`: cannotUse,
		`recovery.ReadLog(struct{ path string }{"d"})`:   cannotUse,
	} {
		pkg, _, _ := strings.Cut(call, ".")
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, "main.go", fmt.Sprintf("package main; import %q; func main() { %s }", module+"/"+pkg, call), 0)
		require.NoError(t, err)
		if _, err = (&types.Config{Importer: from}).Check("example.com/other", positions, []*ast.File{file}, nil); complaint == "" {
			assert.NoError(t, err, call)
		} else {
			assert.ErrorContains(t, err, complaint, call)
		}
	}
}
