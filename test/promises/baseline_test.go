package promises

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// facts are the lines of a baseline. Each stands alone, so a change that breaks
// a program takes a line away, and a harmless one only adds lines.
type facts map[string]bool

func (f facts) add(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

func (f facts) without(others facts) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(line string) bool { return others[line] })
}

// checkBaseline compares this build's facts with a baseline file.
func checkBaseline(t *testing.T, name string, now facts) {
	t.Helper()
	require.NotEmpty(t, now)
	complaint, err := reconcile(filepath.Join("baseline", name), now, *update, len(released(t)) > 0)
	require.NoError(t, err)
	if complaint != "" {
		t.Error(complaint)
	}
}

// reconcile returns the differences between now and the file. With update it rewrites the file first, and after a release that
// only adds lines.
func reconcile(path string, now facts, update, released bool) (complaint string, _ error) {
	text, err := os.ReadFile(path)
	if err != nil && (released || !update) {
		return "", err
	}
	promised := facts{}
	for line := range strings.Lines(string(text)) {
		promised[strings.TrimSpace(line)] = true
	}
	if update {
		if !released {
			clear(promised)
		}
		maps.Copy(promised, now)
		if err := os.WriteFile(path, []byte(strings.Join(promised.without(nil), "\n")+"\n"), 0o644); err != nil {
			return "", err
		}
	}
	if gone := promised.without(now); len(gone) > 0 {
		remedy := "Nothing is released yet, so if that is meant, run make baseline."
		if released {
			remedy = "A release has promised that. Put it back or, if users gain by the change, give its upgrade step in CHANGELOG.md and delete the line."
		}
		complaint = fmt.Sprintf("%s: removed or changed:\n- %s\n%s\n", path, strings.Join(gone, "\n- "), remedy)
	}
	if added := now.without(promised); len(added) > 0 {
		complaint += fmt.Sprintf("%s: new; run make baseline:\n+ %s\n", path, strings.Join(added, "\n+ "))
	}
	return complaint, nil
}

func TestABaselineOnlyGrowsAfterARelease(t *testing.T) {
	for name, c := range map[string]struct {
		now              facts
		update, released bool
		complaint, file  string
	}{
		"the same":          {now: facts{"a": true, "b": true}, complaint: `^$`, file: "a\nb\n"},
		"an addition":       {now: facts{"a": true, "b": true, "c": true}, complaint: `^[^\n]*run make baseline:\n\+ c\n$`, file: "a\nb\n"},
		"a removal":         {now: facts{"a": true}, complaint: `removed or changed:\n- b\n`, file: "a\nb\n"},
		"an early update":   {now: facts{"a": true, "c": true}, update: true, complaint: `^$`, file: "a\nc\n"},
		"a released update": {now: facts{"a": true, "c": true}, update: true, released: true, complaint: `- b\nA release`, file: "a\nb\nc\n"},
	} {
		path := filepath.Join(t.TempDir(), "list")
		require.NoError(t, os.WriteFile(path, []byte("a\nb\n"), 0o644))
		complaint, err := reconcile(path, c.now, c.update, c.released)
		require.NoError(t, err, name)
		assert.Regexp(t, c.complaint, complaint, name)
		assert.Equal(t, c.file, string(readFile(t, path)), name)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}
