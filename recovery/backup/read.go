package backup

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// fetch downloads the backup's log into dir. It keeps the files that an interrupted fetch left there, if their hashes match.
func fetch(ctx context.Context, s Store, dir string, o *Options) (fetched *manifest, err error) {
	present := map[string][]piece{} // what each file is known to be made of
	err = withBackup(ctx, s, func(m *manifest) error {
		fetched = m
		stored, listed, done := m.copy(ctx, s), map[string]bool{}, int64(0)
		for _, f := range m.files {
			path := filepath.Join(dir, filepath.FromSlash(f.Name))
			if pieces, known := present[path]; (!known || !slices.Equal(pieces, f.Pieces)) && !f.isAt(path) {
				if err := o.Disk.WriteWithDir(path, func(w io.Writer) error { return stored.WriteFile(w, f.Name) }); err != nil {
					return err
				}
			}
			present[path], listed[path] = f.Pieces, true
			done += f.size()
			o.meter("downloading", "bytes")(uint64(done), uint64(m.Bytes))
		}
		return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || listed[path] {
				return err
			}
			delete(present, path)
			return o.Disk.Remove(path)
		})
	})
	return fetched, err
}

// isAt reports whether the file at path has exactly f's bytes.
func (f *file) isAt(path string) bool {
	local, err := os.Open(path)
	if err != nil {
		return false
	}
	defer local.Close()
	info, err := local.Stat()
	return err == nil && info.Size() == f.size() && len(f.matchingPrefix(local)) == len(f.Pieces)
}

// matchingPrefix returns the leading pieces of f that match the start of r.
func (f *file) matchingPrefix(r io.Reader) []piece {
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
		return nil, fmt.Errorf("create a temporary directory for the backup (set TMPDIR to choose where): %w", err)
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
	v, err := recovery.VerifyCopy(ctx, datadir.Dir(dir), end, o.meter("verifying", "records"))
	if err == nil && v.OK && (v.Blocks != m.Block || v.Chain != m.Chain) {
		return nil, fmt.Errorf("%w: its files do not end where its manifest says; make a new backup in an empty destination", ErrDamaged)
	}
	return v, err
}

// Read calls use with the files of the backup in a store, and again if a later round removes a piece that it needs.
func Read(ctx context.Context, s Store, use func(Summary, logdir.Copy) error) error {
	return withBackup(ctx, s, func(m *manifest) error { return use(m.Summary, m.copy(ctx, s)) })
}

// copy returns the backup's files, which are downloaded piece by piece as they are read.
func (m *manifest) copy(ctx context.Context, s Store) (c logdir.Copy) {
	byName := map[string]file{}
	for _, f := range m.files {
		c.Names, byName[f.Name] = append(c.Names, f.Name), f
	}
	var last piece
	var data []byte
	c.ReadAt = func(name string, offset int64) ([]byte, error) {
		for _, p := range byName[name].Pieces {
			if offset >= p.Size {
				offset -= p.Size
				continue
			}
			if p != last {
				got, err := p.get(ctx, s)
				if err != nil {
					return nil, err
				}
				last, data = p, got
			}
			return data[offset:], nil
		}
		return nil, nil
	}
	return c
}

// payloads visits, in ascending order, the given records whose payloads are in the backup and match the hashes in their
// records. A payload is valid only during the call.
func (m *manifest) payloads(ctx context.Context, s Store, numbers []uint64, visit func(number uint64, payload []byte) error) error {
	id, err := hex.DecodeString(m.Log)
	if err != nil || len(id) != 16 {
		return fmt.Errorf("%w: its manifest names no log", ErrDamaged)
	}
	return salvage.ReadPayloads(m.copy(ctx, s), [16]byte(id), numbers, func(stored wal.Record, payload []byte) error {
		if !record.MatchesPayload(stored.Body, payload) {
			return nil
		}
		return visit(stored.Number, payload)
	})
}
