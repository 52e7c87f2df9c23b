package backup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
)

// directory is a Store in the file system.
type directory struct {
	root string
	disk datadir.FS
}

func (d *directory) String() string { return d.root }

func (d *directory) path(name string) string { return filepath.Join(d.root, filepath.FromSlash(name)) }

func (d *directory) Put(_ context.Context, name string, data []byte) error {
	return d.disk.WriteWithDir(d.path(name), datadir.Bytes(data))
}

func (d *directory) Get(_ context.Context, name string) ([]byte, error) {
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readObject(f.Name(), f)
}

func (d *directory) List(_ context.Context, folder string) (map[string]int64, error) {
	entries, err := os.ReadDir(d.path(folder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	sizes := map[string]int64{}
	for _, entry := range entries {
		info, err := entry.Info()
		switch {
		case errors.Is(err, fs.ErrNotExist): // a lock that has just been renewed must still count
			sizes[entry.Name()] = 0
		case err != nil:
			return nil, err
		default:
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes, nil
}

func (d *directory) Delete(_ context.Context, name string) error { return d.disk.Remove(d.path(name)) }
