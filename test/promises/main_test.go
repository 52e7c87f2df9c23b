// Package promises tests each build against what releases have promised: that programs written for a release keep working, and
// that stored data opens with nothing missing.
//
// baseline/ lists what programs may rely on, and testdata/ has stored data (fixtures) with the output that commands gave for it.
// The file released names the fixtures of past releases.
package promises

import (
	"bytes"
	"errors"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const (
	module     = "github.com/spoormq/spoor"
	moduleRoot = "../.."
)

var (
	update   = flag.Bool("update", false, "write the baseline")
	generate = flag.String("generate", "", "make the fixture of this name")
)

func TestMain(m *testing.M) {
	flag.Parse()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "SPOOR_") {
			os.Unsetenv(name)
		}
	}
	// Output is checked in a different time zone from the one that it was recorded in.
	if os.Setenv("TZ", "Pacific/Chatham"); *generate != "" {
		os.Setenv("TZ", "UTC")
	}
	os.Exit(harness.Main(m))
}

// released returns the fixtures of all releases, and none before the first.
func released(t *testing.T) []string {
	t.Helper()
	text, err := os.ReadFile("released")
	if !errors.Is(err, fs.ErrNotExist) {
		require.NoError(t, err)
	}
	return strings.Fields(string(text))
}

// goTool runs the go command at the root of the module.
func goTool(t *testing.T, args ...string) string {
	t.Helper()
	harness.Binary(t) // so that a change to the sources invalidates go test's cached result
	var stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = moduleRoot, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}
