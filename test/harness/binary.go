// Package harness runs the real spoor binary for black-box tests.
//
// A test package calls [Main] from its TestMain, and each test calls [Start]
// for a broker of its own, on a temporary directory and free loopback ports.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	mainPackage = "github.com/spoormq/spoor/cmd/spoor"

	// Main hands its results to the tests in these environment variables.
	binaryVariable  = "SPOOR_TEST_BINARY"
	sourcesVariable = "SPOOR_TEST_SOURCES"

	// sourcesTemplate makes go list print what the binary is built from.
	sourcesTemplate = `{{if and .Module .Module.Main}}{{println .Module.GoMod}}{{println .Dir}}` +
		`{{range .EmbedFiles}}{{$.Dir}}/{{println .}}{{end}}{{end}}`
)

// Main builds the binary, runs the tests and removes the binary again. When
// the tests run under the race detector, so does the binary.
func Main(m interface{ Run() int }) int {
	dir, err := os.MkdirTemp("", "spoor-bin-")
	if err == nil {
		defer os.RemoveAll(dir)
		err = build(filepath.Join(dir, "spoor"))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "building spoor:", err)
		return 1
	}
	return m.Run()
}

func build(binary string) error {
	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", binary}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, mainPackage)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	out, err := exec.Command("go", "list", "-buildvcs=false", "-deps", "-f", sourcesTemplate, mainPackage).Output()
	if err != nil {
		return fmt.Errorf("listing its sources: %w", err)
	}
	sources := slices.Compact(slices.Sorted(strings.Lines(string(out))))
	if err := os.Setenv(sourcesVariable, strings.Join(sources, "")); err != nil {
		return err
	}
	return os.Setenv(binaryVariable, binary)
}

// Binary returns the path of the binary that [Main] built.
//
// It also opens the binary's sources. go test caches a result until a file or
// directory that a running test opened changes, and does not see what a child
// process reads, so without this a changed broker would keep its cached result.
func Binary(t testing.TB) string {
	t.Helper()
	binary := os.Getenv(binaryVariable)
	require.NotEmpty(t, binary, "call harness.Main from TestMain")
	for path := range strings.Lines(os.Getenv(sourcesVariable)) {
		source, err := os.Open(strings.TrimSuffix(path, "\n"))
		require.NoError(t, err)
		require.NoError(t, source.Close())
	}
	return binary
}
