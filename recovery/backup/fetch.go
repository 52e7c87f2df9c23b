package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/recovery"
)

// fetch makes dir a copy of the backup's log. It keeps the files that an
// interrupted fetch has left there, once their hashes have passed.
func fetch(ctx context.Context, s Store, dir string, o *Options) (fetched *manifest, err error) {
	held := map[string][]piece{} // what each file is known to be made of
	err = withBackup(ctx, s, func(m *manifest) error {
		fetched = m
		listed, done := map[string]bool{}, int64(0)
		for _, f := range m.files {
			path := filepath.Join(dir, filepath.FromSlash(f.Name))
			if pieces, known := held[path]; (!known || !slices.Equal(pieces, f.Pieces)) && !f.isAt(path) {
				if err := o.disk().WriteWithDir(path, func(w io.Writer) error { return f.download(ctx, s, w) }); err != nil {
					return err
				}
			}
			held[path], listed[path] = f.Pieces, true
			done += f.size()
			o.meter("downloading", "bytes")(uint64(done), uint64(m.Bytes))
		}
		return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || listed[path] {
				return err
			}
			delete(held, path)
			return o.disk().Remove(path)
		})
	})
	return fetched, err
}

func (f *file) download(ctx context.Context, s Store, w io.Writer) error {
	for _, p := range f.Pieces {
		data, err := p.get(ctx, s)
		if err != nil {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}

// isAt reports whether the file at path has exactly f's bytes.
func (f *file) isAt(path string) bool {
	local, err := os.Open(path)
	if err != nil {
		return false
	}
	defer local.Close()
	info, err := local.Stat()
	return err == nil && info.Size() == f.size() && len(f.leading(local)) == len(f.Pieces)
}

// leading returns those of f's pieces that r begins with.
func (f *file) leading(r io.Reader) []piece {
	for i, p := range f.Pieces {
		data := make([]byte, p.Size)
		if _, err := io.ReadFull(r, data); err != nil || pieceOf(data) != p {
			return f.Pieces[:i]
		}
	}
	return f.Pieces
}

// Check downloads a backup into a temporary directory, and verifies it as a log.
func Check(ctx context.Context, s Store, o Options) (_ *recovery.Verification, err error) {
	dir, err := os.MkdirTemp("", "spoor-backup-")
	if err != nil {
		return nil, fmt.Errorf("make room for the backup (TMPDIR says where): %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	m, err := fetch(ctx, s, filepath.Join(dir, datadir.LogName), &o)
	if err != nil {
		return nil, err
	}
	end, err := m.end()
	if err != nil {
		return nil, err
	}
	v, err := recovery.VerifyCopy(ctx, datadir.At(dir), end, o.meter("verifying", "records"))
	if err == nil && v.OK && (v.Blocks != m.Block || v.Chain != m.Chain) {
		return nil, fmt.Errorf("%w: its files do not end where its manifest says; make a new backup in an empty place", ErrDamaged)
	}
	return v, err
}
