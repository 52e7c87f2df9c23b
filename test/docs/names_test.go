package docs

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCitedTestsExist(t *testing.T) {
	files := repository(t)
	checkCited(t, files, `\b(Test[A-Z]\w+)`, files.withExtension(".go").matches(`(?m)^func (Test\w+)\(`))
}

func TestCitedMakeTargetsExist(t *testing.T) {
	files := repository(t)
	checkCited(t, files, "(?m)(?:^|`)make ([a-z][a-z0-9-]*)", files.under("Makefile", "mk").matches(`(?m)^([a-z][a-z0-9-]*):`))
}

// checkCited requires that each name that the pattern finds in a page is defined.
func checkCited(t *testing.T, files tree, pattern string, defined map[string]string) {
	pages := files.withExtension(".md")
	// The changelog also describes what no longer exists.
	delete(pages, "CHANGELOG.md")
	cited := pages.matches(pattern)
	require.NotEmpty(t, cited)
	for name, page := range cited {
		assert.NotEmpty(t, defined[name], "%s cites %s, which does not exist", page, name)
	}
}

// matches maps each value of the pattern's first group to a file in which it occurs.
func (files tree) matches(pattern string) map[string]string {
	compiled, found := regexp.MustCompile(pattern), map[string]string{}
	for name, text := range files {
		for _, match := range compiled.FindAllStringSubmatch(text, -1) {
			found[match[1]] = name
		}
	}
	return found
}
