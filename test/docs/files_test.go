// Package docs checks that the documentation's links, and the names that it cites, lead somewhere.
package docs

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A tree maps the paths of files, from the repository's root, to their contents.
type tree map[string]string

// skipped names the directories that contain build output, installed dependencies or stored data.
var skipped = []string{"bin", "dist", "node_modules", "target", "__pycache__", "testdata", "spoor-data", "spoor-cluster"}

// repository reads the checkout without git, which make test does not need.
func repository(t *testing.T) tree {
	root, files := os.DirFS("../.."), tree{}
	require.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir() && (slices.Contains(skipped, entry.Name()) || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return nil
		}
		data, err := fs.ReadFile(root, name)
		files[name] = string(data)
		return err
	}))
	return files
}

// under returns the files that are at or below any of the given paths.
func (files tree) under(paths ...string) tree {
	found := tree{}
	for name, text := range files {
		if slices.ContainsFunc(paths, func(p string) bool { return name == p || strings.HasPrefix(name, p+"/") }) {
			found[name] = text
		}
	}
	return found
}

func (files tree) withExtension(extension string) tree {
	found := tree{}
	for name, text := range files {
		if path.Ext(name) == extension {
			found[name] = text
		}
	}
	return found
}
