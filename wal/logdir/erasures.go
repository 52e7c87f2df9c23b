package logdir

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

// ErasureName returns the name of an erasure list, which is the hash of its bytes.
func ErasureName(file []byte) string {
	sum := sha256.Sum256(file)
	return hex.EncodeToString(sum[:16])
}

// ErasurePath returns the path for an encoded erasure list.
func (f *Files) ErasurePath(file []byte) string {
	return filepath.Join(f.Path, ErasuresName, ErasureName(file))
}

// WriteErasure durably lists records, in ascending order, as erased.
func (f *Files) WriteErasure(numbers []uint64) error {
	file := format.EncodeErasure(f.LogID, numbers)
	return f.FS.WriteWithDir(f.ErasurePath(file), datadir.Bytes(file))
}

func (f *Files) erasurePaths() (paths []string, _ error) {
	names, err := datadir.Names(filepath.Join(f.Path, ErasuresName))
	for _, name := range names {
		if !strings.HasSuffix(name, datadir.TemporarySuffix) {
			paths = append(paths, filepath.Join(f.Path, ErasuresName, name))
		}
	}
	return paths, err
}

// Erasures returns, in order, every record whose payload has ever been erased or is being erased.
func (f *Files) Erasures() (all []uint64, _ error) {
	paths, err := f.erasurePaths()
	for _, path := range paths {
		file, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		numbers, err := format.DecodeErasure(file, f.LogID)
		if err != nil {
			return nil, format.ErrorAt(path, 0, err)
		}
		all = append(all, numbers...)
	}
	slices.Sort(all)
	return slices.Compact(all), err
}

func (f *Files) checkErasure(name string) error {
	file, err := os.ReadFile(f.PathOf(name))
	if errors.Is(err, syscall.EIO) || err == nil && ErasureName(file) != path.Base(name) {
		return format.DamageAt(f.PathOf(name), 0, "this list of erasures does not have the hash that its name gives")
	}
	return err
}

func checkErasureFile(at string) error {
	data, err := os.ReadFile(at)
	if err != nil {
		return err
	}
	if err := format.CheckErasureList(data); err != nil {
		return format.ErrorAt(at, 0, err)
	}
	return nil
}
