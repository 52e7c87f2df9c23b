//go:build !linux

package socket

import (
	"os"
	"path/filepath"
)

// shortPath returns another path to dir, which is valid until release.
func shortPath(dir string) (path string, release func(), err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return "", nil, err
	}
	parent, err := os.MkdirTemp("", "spoor")
	if err != nil {
		return "", nil, err
	}
	path, release = filepath.Join(parent, "d"), func() { os.RemoveAll(parent) }
	if err := os.Symlink(dir, path); err != nil {
		release()
		return "", nil, err
	}
	return path, release, nil
}
