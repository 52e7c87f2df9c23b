package backup

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/spoormq/spoor/wal"
)

const (
	manifestName  = "spoor-backup.json"
	piecesFolder  = "pieces"
	formatVersion = 1

	// filesPerPage is the mean length of a page of the list of files.
	filesPerPage = 32
)

// Summary describes a backup's contents.
type Summary struct {
	// Log and Timeline identify the one history that the backup may contain.
	Log      string `json:"log"`
	Timeline uint32 `json:"timeline"`
	// Record is the last record, and Time its time. Block is the last block, and Chain the chain hash after it.
	Record uint64    `json:"record"`
	Time   time.Time `json:"time"`
	Block  uint64    `json:"block"`
	Chain  string    `json:"chain"`
	// Earliest is the first record that the backup can be restored to.
	Earliest uint64 `json:"earliest"`
	Files    int    `json:"files"`
	Bytes    int64  `json:"bytes"`
}

// A manifest is the root of a backup. Until the first backup is complete it lists nothing, and only reserves the store for
// one history.
type manifest struct {
	Summary
	// Node is the id of the cluster's node whose files these are, or 0.
	Node uint64 `json:"node,omitempty"`
	// Pages contain the list of files, so that a round rewrites only a small part of the list.
	Pages []piece `json:"pages"`

	sum   string // of the stored form
	files []file // once the pages have been read
}

// envelope is the stored form of a manifest.
type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"`
	Backup  json.RawMessage `json:"backup"`
}

// A file is one of the log's files, as the pieces that make it up.
type file struct {
	Name string `json:"name"`
	// Modified is as in logdir.File if the file is final, and else 0.
	Modified int64   `json:"modified,omitempty"`
	Pieces   []piece `json:"pieces"`
	// Damage is set if the pieces differ from the local file because the local file has damaged payloads.
	Damage fileDamage `json:"damage,omitzero"`
}

func (f *file) size() (size int64) {
	for _, p := range f.Pieces {
		size += p.Size
	}
	return size
}

// A piece is an object that is named for its SHA-256.
type piece struct {
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
}

func pieceOf(data []byte) piece {
	sum := sha256.Sum256(data)
	return piece{SHA256: hex.EncodeToString(sum[:]), Size: int64(len(data))}
}

func (p piece) name() string { return piecesFolder + "/" + p.SHA256 }

func (p piece) valid() bool { return isHash(p.SHA256) && p.Size > 0 && p.Size <= maxObject }

func isHash(s string) bool {
	sum, err := hex.DecodeString(s)
	return err == nil && len(sum) == sha256.Size
}

// errNoPiece means damage, unless a newer manifest has replaced the one that lists the piece.
var errNoPiece = errors.New("is missing")

func (p piece) get(ctx context.Context, s Store) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	data, err := s.Get(ctx, p.name())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: %s/%s %w; a new run of the backup puts it back", ErrDamaged, s, p.name(), errNoPiece)
	case err == nil && pieceOf(data) != p:
		return nil, fmt.Errorf("%w: %s/%s fails its hash; delete it, and a new run of the backup puts it back", ErrDamaged, s, p.name())
	}
	return data, err
}

// readManifest reads a manifest without its pages.
func readManifest(ctx context.Context, s Store) (*manifest, error) {
	data, err := s.Get(ctx, manifestName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s %w", s, ErrNoBackup)
	}
	if err != nil {
		return nil, err
	}
	m, err := decodeManifest(data)
	if err != nil {
		return nil, fmt.Errorf("%s/%s: %w", s, manifestName, err)
	}
	return m, nil
}

func decodeManifest(data []byte) (*manifest, error) {
	var e envelope
	err := json.Unmarshal(data, &e)
	if err == nil && e.Version > formatVersion {
		return nil, fmt.Errorf("the backup has format %d; use the Spoor that wrote it, or a later one", e.Version)
	}
	m := &manifest{sum: e.SHA256}
	valid := err == nil && pieceOf(e.Backup).SHA256 == e.SHA256 && json.Unmarshal(e.Backup, m) == nil
	for _, page := range m.Pages {
		valid = valid && page.valid()
	}
	if !valid {
		return nil, fmt.Errorf("%w: its manifest fails its checks; make a new backup in an empty destination", ErrDamaged)
	}
	return m, nil
}

func (m *manifest) encode() ([]byte, error) {
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	m.sum = pieceOf(body).SHA256
	return json.Marshal(envelope{Version: formatVersion, SHA256: m.sum, Backup: body})
}

func (m *manifest) readPages(ctx context.Context, s Store) error {
	for _, page := range m.Pages {
		data, err := page.get(ctx, s)
		if err != nil {
			return err
		}
		files, err := decodePage(data)
		if err != nil {
			return fmt.Errorf("%w: %s/%s: %w", ErrDamaged, s, page.name(), err)
		}
		m.files = append(m.files, files...)
	}
	return nil
}

func decodePage(data []byte) (files []file, err error) {
	if err := json.Unmarshal(data, &files); err != nil {
		return nil, err
	}
	for _, f := range files {
		valid := fs.ValidPath(f.Name) && f.Name != "." && filepath.IsLocal(f.Name)
		for _, p := range f.Pieces {
			valid = valid && p.valid()
		}
		if !valid {
			return nil, fmt.Errorf("%q cannot be a file of a log", f.Name)
		}
	}
	return files, nil
}

// paginate splits a sorted list at boundaries that depend only on the names, so that adding or removing a file changes only
// its own page.
func paginate(files []file) (pages [][]file) {
	start := 0
	for i, f := range files {
		if i == len(files)-1 || crc32.ChecksumIEEE([]byte(f.Name))%filesPerPage == 0 {
			pages, start = append(pages, files[start:i+1]), i+1
		}
	}
	return pages
}

// withBackup calls use with the store's complete backup. A concurrent round may remove pieces, and use is then called again
// with the new manifest.
func withBackup(ctx context.Context, s Store, use func(*manifest) error) error {
	var last *manifest
	for missing := error(nil); ; {
		m, err := readManifest(ctx, s)
		switch {
		case err != nil:
			return err
		case m.Block == 0:
			return fmt.Errorf("%s %w: the first one has not finished", s, ErrNoBackup)
		case last != nil && m.sum == last.sum:
			return missing
		}
		if err = m.readPages(ctx, s); err == nil {
			err = use(m)
		}
		if !errors.Is(err, errNoPiece) {
			return err
		}
		last, missing = m, err
	}
}

// end returns where the backup's log ends.
func (m *manifest) end() (wal.Position, error) {
	chain, err := hex.DecodeString(m.Chain)
	if err != nil || len(chain) != sha256.Size {
		return wal.Position{}, fmt.Errorf("%w: its manifest has no chain hash", ErrDamaged)
	}
	return wal.Position{Block: m.Block, Record: m.Record, Chain: [sha256.Size]byte(chain)}, nil
}

// fileDamage counts the damaged payloads that a round found in one of the log's files.
type fileDamage struct {
	// Size is the local file's size. The backup has good copies of the Repaired payloads, and none of the Unrepaired.
	Size       int64  `json:"size"`
	Repaired   uint64 `json:"healed,omitempty"`
	Unrepaired uint64 `json:"left,omitempty"`
}
