package promises

import (
	"encoding/json"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/server/config"
	"github.com/spoormq/spoor/replay"
)

func TestBaselineOfTheCommands(t *testing.T) {
	t.Parallel()
	commands, settings, output, source := facts{}, facts{}, facts{}, loadProgram(t)
	for line := range strings.Lines(describeCommands(t)) {
		words := strings.Fields(line)
		if words[0] != "spoor" {
			settings.add("%s", strings.TrimSpace(line))
			continue
		}
		commands.add("%s", strings.TrimSpace(line))
		if len(words) == 2 {
			source.addOutput(t, output, words[1])
		}
	}
	source.addVariables(settings)
	checkBaseline(t, "commands.txt", commands)
	checkBaseline(t, "settings.txt", settings)
	checkBaseline(t, "output.txt", output)
}

func TestBaselineOfTheEvents(t *testing.T) {
	events := facts{}
	for _, name := range replay.Types() {
		events.add("type %s", name)
	}
	for r := record.Reason(1); !strings.HasPrefix(r.String(), "reason_"); r++ {
		events.add("reason %s", r)
	}
	checkBaseline(t, "events.txt", events)
}

// describeCommands runs cmd/spoor with testdata/describe.go as one of its files. It compiles faster unoptimised.
func describeCommands(t *testing.T) string {
	dir := t.TempDir()
	file, overlay := filepath.Join(dir, "describe.go"), filepath.Join(dir, "overlay.json")
	text, err := json.Marshal(map[string]any{"Replace": map[string]string{"cmd/spoor/zz_describe.go": file}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, text, 0o600))
	require.NoError(t, os.WriteFile(file, readFile(t, "testdata/describe.go"), 0o600))
	return goTool(t, "run", "-buildvcs=false", "-gcflags=-N -l", "-overlay", overlay, "./cmd/spoor")
}

// program is the source of cmd/spoor, with its types.
type program struct {
	types.Info
	scope     *types.Scope
	functions map[types.Object]*ast.FuncDecl
}

func loadProgram(t *testing.T) *program {
	p := &program{functions: map[types.Object]*ast.FuncDecl{}, Info: types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{},
	}}
	list := func(field string) []string {
		return strings.Fields(goTool(t, "list", "-buildvcs=false", "-f", `{{join .`+field+` " "}}`, "./cmd/spoor"))
	}
	var files []*ast.File
	positions := token.NewFileSet()
	for _, name := range list("GoFiles") {
		file, err := parser.ParseFile(positions, filepath.Join(moduleRoot, "cmd/spoor", name), nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		files = append(files, file)
	}
	checked, err := (&types.Config{Importer: compiled(t, list("Imports")...)}).Check("main", positions, files, &p.Info)
	require.NoError(t, err)
	for _, file := range files {
		for _, d := range file.Decls {
			if f, ok := d.(*ast.FuncDecl); ok {
				p.functions[p.Defs[f.Name]] = f
			}
		}
	}
	p.scope = checked.Scope()
	return p
}

// addVariables adds those that a command reads by name.
func (p *program) addVariables(to facts) {
	for e := range p.Types {
		call, ok := e.(*ast.CallExpr)
		if !ok || len(call.Args) != 1 || p.text(call.Args[0]) == "" {
			continue
		}
		switch name := p.text(call.Args[0]); types.ExprString(call.Fun) {
		case "os.Getenv", "os.LookupEnv":
			to.add("variable %s", name)
		case "config.Variable":
			to.add("variable %s", config.Variable(name))
		}
	}
}

// text is empty unless e is a constant string.
func (p *program) text(e ast.Expr) string {
	if v := p.Types[e].Value; v != nil && v.Kind() == constant.String {
		return constant.StringVal(v)
	}
	return ""
}
