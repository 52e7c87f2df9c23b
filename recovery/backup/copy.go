package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

const (
	pieceSize = 8 << 20
	// maxPasses bounds how often a round starts over with a new listing because the broker has removed a listed file.
	maxPasses = 8
)

// A Copier keeps one backup of one data directory up to date.
type Copier struct {
	// StandBy, if set, makes a node of a cluster leave a backup to the node that made it, until a record has waited this
	// long to be copied.
	StandBy time.Duration

	dataDir string
	store   Store
	options Options

	// If current is not nil, these describe the store: its manifest, the sizes of its pieces, and the files whose pieces are
	// all present.
	current *manifest
	pieces  map[string]int64
	files   map[string]file

	lock     storeLock
	uploaded int64
}

// Round is what one round has done.
type Round struct {
	Summary
	Uploaded int64 `json:"uploaded"`
	// Repaired counts the log's damaged payloads of which the backup has good copies, and Damaged the others.
	Repaired uint64 `json:"healed,omitempty"`
	Damaged  uint64 `json:"damaged,omitempty"`
}

// NewCopier returns a copier, which has touched nothing yet.
func NewCopier(dataDir string, s Store, o Options) (*Copier, error) {
	if d, ok := s.(*directory); ok && within(d.root, dataDir) {
		return nil, fmt.Errorf("%s is inside the data directory; choose a destination on another disk", s)
	}
	return &Copier{dataDir: dataDir, store: s, options: o}, nil
}

func within(inner, outer string) bool {
	inner, _ = filepath.Abs(inner)
	outer, _ = filepath.Abs(outer)
	relative, err := filepath.Rel(outer, inner)
	return err == nil && filepath.IsLocal(relative)
}

// Round brings the backup up to date with the log.
func (c *Copier) Round(ctx context.Context, source Source) (_ *Round, err error) {
	lock, err := lockDataDir(ctx, c.dataDir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	defer func() {
		if err != nil {
			c.current = nil
		}
	}()
	vote, err := wal.ReadVote(datadir.Dir(c.dataDir).Log())
	if err != nil {
		return nil, err
	}
	c.uploaded, c.lock = 0, storeLock{store: c.store, node: vote.Node}
	if r, err := c.standBy(ctx, source); r != nil || err != nil {
		return r, err
	}
	defer c.lock.release(ctx)
	if err := c.lock.acquire(ctx); err != nil {
		return nil, err
	}
	if err := c.load(ctx); err != nil {
		return nil, err
	}
	listing, files, err := c.copyLog(ctx, source)
	if err != nil {
		return nil, err
	}
	if err := c.commit(ctx, listing.Summary, files); err != nil {
		return nil, err
	}
	if err := c.updateLag(listing, listing.Record); err != nil {
		return nil, err
	}
	round := &Round{Summary: listing.Summary, Uploaded: c.uploaded}
	for _, f := range files {
		round.Repaired, round.Damaged = round.Repaired+f.Damage.Repaired, round.Damaged+f.Damage.Unrepaired
	}
	return round, c.sweep(ctx)
}

func (c *Copier) updateLag(v *Listing, backedUp uint64) error {
	if !v.Running || backedUp == datadir.Dir(c.dataDir).BackedUp() {
		return nil
	}
	text := strconv.AppendUint(nil, backedUp, 10)
	if err := c.options.Disk.Write(filepath.Join(c.dataDir, datadir.BackedUpName), datadir.Bytes(text)); err != nil {
		return fmt.Errorf("the backup is complete, but the broker's lag metric cannot be updated: %w", err)
	}
	return nil
}

// load lists the store's contents, unless the store is as the last round left it.
func (c *Copier) load(ctx context.Context) error {
	m, err := readManifest(ctx, c.store)
	if errors.Is(err, ErrNoBackup) {
		m, err = &manifest{}, nil
	}
	if err != nil || c.current != nil && c.current.sum == m.sum && m.Node == c.lock.node {
		return err
	}
	if c.pieces, err = c.store.List(ctx, piecesFolder); err != nil {
		return err
	}
	if m.Log == "" && len(c.pieces) > 0 {
		return fmt.Errorf("%s has %s/ but no %s; back up to an empty destination", c.store, piecesFolder, manifestName)
	}
	if err := m.readPages(ctx, c.store); errors.Is(err, ErrDamaged) {
		for _, page := range m.Pages {
			delete(c.pieces, page.SHA256)
		}
	} else if err != nil {
		return err
	}
	c.current, c.files = m, map[string]file{}
	for _, f := range m.files {
		if !slices.ContainsFunc(f.Pieces, func(p piece) bool { return c.pieces[p.SHA256] != p.Size }) {
			if m.Node != c.lock.node {
				f.Modified = 0 // another node's file: its pieces can be reused only after comparing them
			}
			c.files[f.Name] = f
		}
	}
	return nil
}

// copyLog uploads the pieces of all files in one listing of the log.
func (c *Copier) copyLog(ctx context.Context, source Source) (listing *Listing, files []file, err error) {
	for pass := 1; ; pass++ {
		err = source(ctx, c.current.Block, func(v *Listing) error {
			if listing = v; !v.Running {
				return nil
			}
			return c.copyListing(ctx, v)
		})
		// Copy a stopped broker's files after the source has returned: the broker cannot start while its log is open.
		if err == nil && !listing.Running {
			err = c.copyListing(ctx, listing)
		}
		if err == nil {
			break
		}
		if !errors.Is(err, logdir.ErrFileGone) {
			return nil, nil, err
		}
		if pass == maxPasses {
			return nil, nil, fmt.Errorf("the log changes faster than %s takes it; try again, or raise --max-size: %w", c.store, err)
		}
	}
	for _, f := range listing.List {
		files = append(files, c.files[f.Name])
	}
	return listing, files, nil
}

func sizeOf(files []logdir.File) (size int64) {
	for _, f := range files {
		size += f.Size
	}
	return size
}

func (c *Copier) has(f logdir.File) bool {
	known := c.files[f.Name]
	return f.Final && known.Modified != 0 && known.Modified == f.Modified && cmp.Or(known.Damage.Size, known.size()) == f.Size
}

// claim reserves an empty store for this history, and refuses a store that has another.
func (c *Copier) claim(ctx context.Context, v *Listing) error {
	if v.Node != c.lock.node {
		return fmt.Errorf("the log in %s has been replaced meanwhile; try again", c.dataDir)
	}
	if c.current.Log == "" {
		return c.putManifest(ctx, &manifest{Summary: Summary{Log: v.Log, Timeline: v.Timeline}})
	}
	return v.continues(c.current, c.store)
}

// copyListing copies the newest files first, since retention removes the oldest. It continues past a file that is gone,
// since the next listing will have most of the others.
func (c *Copier) copyListing(ctx context.Context, v *Listing) (gone error) {
	if err := c.claim(ctx, v); err != nil {
		return err
	}
	files := slices.DeleteFunc(slices.Clone(v.List), c.has)
	done, total := int64(0), sizeOf(files)
	for _, f := range slices.Backward(files) {
		if err := c.lock.acquire(ctx); err != nil {
			return err
		}
		local, err := c.open(ctx, f)
		if err == nil {
			err = c.copyFile(ctx, f, local)
		} else if errors.As(err, new(logdir.DamagedChunks)) {
			err = c.copyDamaged(ctx, f, local)
		}
		if errors.Is(err, logdir.ErrFileGone) {
			gone = err
		} else if err != nil {
			return err
		}
		done += f.Size
		c.options.meter("copying", "bytes")(uint64(done), uint64(total))
	}
	return gone
}

// open checks a file first, so that a damaged file never replaces a good copy.
func (c *Copier) open(ctx context.Context, f logdir.File) (*logdir.PinnedFile, error) {
	local := logdir.OpenFile(datadir.Dir(c.dataDir).Log(), f)
	if path.Dir(f.Name) == logdir.SnapshotsName {
		return local, local.WithPath(checkSnapshot)
	}
	return local, local.Check(ctx)
}

func (c *Copier) copyFile(ctx context.Context, f logdir.File, local io.ReaderAt) error {
	known := c.files[f.Name]
	copied := file{Name: f.Name, Pieces: slices.Clone(known.matchingPrefix(io.NewSectionReader(local, 0, f.Size)))}
	if f.Final {
		copied.Modified = f.Modified
	}
	// Merge small trailing pieces into the new data, so that a growing file consists of few pieces.
	for n := len(copied.Pieces); n > 0 && copied.Pieces[n-1].Size < min(pieceSize, 2*(f.Size-copied.size())); n-- {
		copied.Pieces = copied.Pieces[:n-1]
	}
	for at := copied.size(); at < f.Size; at += pieceSize {
		data := make([]byte, min(pieceSize, f.Size-at))
		if _, err := local.ReadAt(data, at); err != nil {
			return fmt.Errorf("read %s: %w", f.Name, err)
		}
		p, err := c.put(ctx, data)
		if err != nil {
			return err
		}
		copied.Pieces = append(copied.Pieces, p)
	}
	c.files[f.Name] = copied
	return nil
}

func (c *Copier) put(ctx context.Context, data []byte) (piece, error) {
	p := pieceOf(data)
	if err := ctx.Err(); err != nil || c.pieces[p.SHA256] == p.Size {
		return p, err
	}
	if err := c.store.Put(ctx, p.name(), data); err != nil {
		return p, err
	}
	c.pieces[p.SHA256], c.uploaded = p.Size, c.uploaded+p.Size
	return p, nil
}

// commit writes the manifest that lists the files.
func (c *Copier) commit(ctx context.Context, summary Summary, files []file) error {
	slices.SortFunc(files, func(a, b file) int { return strings.Compare(a.Name, b.Name) })
	m := &manifest{Summary: summary, Node: c.lock.node, files: files}
	for _, listed := range paginate(files) {
		data, err := json.Marshal(listed)
		if err != nil {
			return err
		}
		page, err := c.put(ctx, data)
		if err != nil {
			return err
		}
		m.Pages = append(m.Pages, page)
	}
	return c.putManifest(ctx, m)
}

func (c *Copier) putManifest(ctx context.Context, m *manifest) error {
	if err := c.lock.acquire(ctx); err != nil {
		return err
	}
	data, err := m.encode()
	if err == nil && m.sum != c.current.sum {
		err = c.store.Put(ctx, manifestName, data)
	}
	c.current = m
	return err
}

// sweep removes the pieces that the manifest does not list, and with them any erased payloads.
func (c *Copier) sweep(ctx context.Context) error {
	listed := map[string]bool{}
	for _, page := range c.current.Pages {
		listed[page.SHA256] = true
	}
	clear(c.files)
	for _, f := range c.current.files {
		c.files[f.Name] = f
		for _, p := range f.Pieces {
			listed[p.SHA256] = true
		}
	}
	for name := range c.pieces {
		if listed[name] || !isHash(strings.TrimSuffix(name, datadir.TemporarySuffix)) {
			continue
		}
		if err := c.lock.acquire(ctx); err != nil {
			return err
		}
		if err := c.store.Delete(ctx, piecesFolder+"/"+name); err != nil {
			return err
		}
		delete(c.pieces, name)
	}
	return nil
}

// Lag returns how many of a running broker's records are not backed up, and the time of the oldest that is retained.
func Lag(log *wal.Reader) (records uint64, oldest record.Time, _ error) {
	safe, end := datadir.OfLog(log.Dir()).BackedUp(), log.End().Record
	if safe >= end {
		return 0, 0, nil
	}
	first, err := log.Record(min(max(safe, log.Kept().Base)+1, end))
	return end - safe, record.Time(first.Time), err
}
