package docs

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^```.*?^```$")
	codeSpan  = regexp.MustCompile("`[^`\n]*`")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// notInAnchor matches what GitHub drops from a heading to make its anchor.
	notInAnchor = regexp.MustCompile(`[^\p{L}\p{N}_ -]`)
	// mention matches a page's path from the repository's root, as source files and help texts write it.
	mention = regexp.MustCompile(`\bdocs/[\w/-]+\.(?:md|ya?ml|json)(?:#[\w-]+)?`)
)

func TestLinksInTheRepository(t *testing.T) {
	assert.Empty(t, repository(t).brokenLinks())
}

func TestLinksInThePackagedDocs(t *testing.T) {
	files := repository(t)
	list := strings.Fields(files["packaging/docs.txt"])
	require.Contains(t, list, "README.md")
	for _, entry := range list {
		assert.NotEmpty(t, files.under(entry), "packaging/docs.txt lists %s", entry)
	}
	assert.Empty(t, files.under(list...).brokenLinks(), "add the target to packaging/docs.txt, or name it without a link")
}

func TestPagesMentionedInOtherFilesExist(t *testing.T) {
	files := repository(t)
	for name, text := range files {
		for _, target := range mention.FindAllString(text, -1) {
			assert.True(t, files.resolves(target), "%s mentions %s", name, target)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := tree{
		"a.md": "# Top\n[1](sub/b.md#a-nodes-id) [2](#top) [3](sub) [4](https://example.com/x.md) `[5](code.md)`\n" +
			"[6](gone.md) [7](sub/b.md#comment) ![8](gone.png)\n",
		"sub/b.md": "## A node's `id`\n[9](../a.md) [10](a.md) [11](#top)\n```sh\n# comment\n```\n",
	}
	assert.ElementsMatch(t, []string{
		"a.md: gone.md", "a.md: sub/b.md#comment", "a.md: gone.png", "sub/b.md: a.md", "sub/b.md: #top",
	}, files.brokenLinks())
}

// brokenLinks lists the relative links in the tree's Markdown that lead to no file or heading in that tree.
func (files tree) brokenLinks() (broken []string) {
	for name, text := range files.withExtension(".md") {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target := path.Join(path.Dir(name), match[1])
			if strings.HasPrefix(match[1], "#") {
				target = name + match[1]
			}
			if !strings.Contains(match[1], "://") && !files.resolves(target) {
				broken = append(broken, fmt.Sprintf("%s: %s", name, match[1]))
			}
		}
	}
	return broken
}

// resolves reports whether target, a path from the root with an optional anchor, exists.
func (files tree) resolves(target string) bool {
	name, anchor, hasAnchor := strings.Cut(target, "#")
	if !hasAnchor {
		return len(files.under(name)) > 0
	}
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(files[name], ""), -1) {
		if anchor == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") {
			return true
		}
	}
	return false
}
