package docs

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheArchitectureNamesFunctionsThatExist(t *testing.T) {
	files := repository(t)
	rows := regexp.MustCompile("\\| `([\\w/]+\\.go)` \\| `([\\w.]+)` \\|").FindAllStringSubmatch(files["docs/architecture.md"], -1)
	require.NotEmpty(t, rows)
	for _, row := range rows {
		declaration := `(?m)^func ` + row[2] + `\(`
		if receiver, method, ok := strings.Cut(row[2], "."); ok {
			declaration = `(?m)^func \(\w+ \*?` + receiver + `\) ` + method + `\(`
		}
		assert.True(t, regexp.MustCompile(declaration).MatchString(files[row[1]]), "%s has no %s", row[1], row[2])
	}
}
