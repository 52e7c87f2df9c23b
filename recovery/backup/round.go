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
	"strings"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

const (
	pieceSize = 8 << 20
	// maxPasses bounds how often a round goes on with a later view, because the broker has removed a file of the last.
	maxPasses = 8
)

// A Copier keeps one backup of one data directory up to date.
type Copier struct {
	// StandBy, if set, has a node of a cluster leave a backup to the node that
	// made it, until a record has waited for so long to be copied.
	StandBy time.Duration

	dataDir string
	store   Store
	options Options

	// What the store holds, if current is not nil: its manifest, the sizes of its
	// pieces, and the files that those pieces are known to make.
	current *manifest
	held    map[string]int64
	files   map[string]file

	lock     lock
	uploaded int64
}

// Round is what one round has done.
type Round struct {
	Summary
	Uploaded int64 `json:"uploaded"`
	// Of the log's damaged payloads, the backup has sound copies of the Healed ones, and none of the Damaged.
	Healed  uint64 `json:"healed,omitempty"`
	Damaged uint64 `json:"damaged,omitempty"`
}

// NewCopier returns a copier, which has touched nothing yet.
func NewCopier(dataDir string, s Store, o Options) (*Copier, error) {
	if d, ok := s.(*directory); ok && within(d.root, dataDir) {
		return nil, fmt.Errorf("%s lies inside the data directory; name a place on another disk", s)
	}
	return &Copier{dataDir: dataDir, store: s, options: o}, nil
}

func within(inner, outer string) bool {
	inner, _ = filepath.Abs(inner)
	outer, _ = filepath.Abs(outer)
	relative, err := filepath.Rel(outer, inner)
	return err == nil && filepath.IsLocal(relative)
}

// Round makes the backup that of the log as it is now.
func (c *Copier) Round(ctx context.Context, source Source) (_ *Round, err error) {
	turn, err := takeTurn(ctx, c.dataDir)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	defer func() {
		if err != nil {
			c.current = nil
		}
	}()
	vote, err := wal.VoteIn(datadir.At(c.dataDir).Log())
	if err != nil {
		return nil, err
	}
	c.uploaded, c.lock = 0, lock{store: c.store, node: vote.Node}
	if r, err := c.standBy(ctx, source); r != nil || err != nil {
		return r, err
	}
	defer c.lock.release(ctx)
	if err := c.lock.hold(ctx); err != nil {
		return nil, err
	}
	if err := c.load(ctx); err != nil {
		return nil, err
	}
	view, files, err := c.copyLog(ctx, source)
	if err != nil {
		return nil, err
	}
	if err := c.commit(ctx, view.Summary, files); err != nil {
		return nil, err
	}
	if err := c.tell(view, view.Record); err != nil {
		return nil, err
	}
	round := &Round{Summary: view.Summary, Uploaded: c.uploaded}
	for _, f := range files {
		round.Healed, round.Damaged = round.Healed+f.Damage.Healed, round.Damaged+f.Damage.Left
	}
	return round, c.sweep(ctx)
}

func (c *Copier) tell(v *View, backedUp uint64) error {
	if !v.Running {
		return nil
	}
	if err := noteBackedUp(c.options.disk(), c.dataDir, backedUp); err != nil {
		return fmt.Errorf("the backup is whole, but the broker's lag metric cannot be told: %w", err)
	}
	return nil
}

// load finds out what the store holds, unless that is as the last round left it.
func (c *Copier) load(ctx context.Context) error {
	m, err := readManifest(ctx, c.store)
	if errors.Is(err, ErrNoBackup) {
		m, err = &manifest{}, nil
	}
	if err != nil || c.current != nil && c.current.sum == m.sum && m.Node == c.lock.node {
		return err
	}
	if c.held, err = c.store.List(ctx, piecesFolder); err != nil {
		return err
	}
	if m.Log == "" && len(c.held) > 0 {
		return fmt.Errorf("%s has %s/ but no %s; back up to an empty place", c.store, piecesFolder, manifestName)
	}
	if err := m.readPages(ctx, c.store); errors.Is(err, ErrDamaged) {
		for _, page := range m.Pages {
			delete(c.held, page.SHA256)
		}
	} else if err != nil {
		return err
	}
	c.current, c.files = m, map[string]file{}
	for _, f := range m.files {
		if !slices.ContainsFunc(f.Pieces, func(p piece) bool { return c.held[p.SHA256] != p.Size }) {
			if m.Node != c.lock.node {
				f.Modified = 0 // its pieces may still serve, once they are compared
			}
			c.files[f.Name] = f
		}
	}
	return nil
}

// copyLog puts the pieces of one whole view into the store.
func (c *Copier) copyLog(ctx context.Context, source Source) (view *View, files []file, err error) {
	for pass := 1; ; pass++ {
		err = source(ctx, c.current.Block, func(v *View) error {
			if view = v; !v.Running {
				return nil
			}
			return c.copyView(ctx, v)
		})
		// A stopped broker cannot start while the source has its log open.
		if err == nil && !view.Running {
			err = c.copyView(ctx, view)
		}
		if err == nil {
			break
		}
		if !errors.Is(err, wal.ErrFileGone) {
			return nil, nil, err
		}
		if pass == maxPasses {
			return nil, nil, fmt.Errorf("the log changes faster than %s takes it; try again, or raise --max-size: %w", c.store, err)
		}
	}
	for _, f := range view.List {
		files = append(files, c.files[f.Name])
	}
	return view, files, nil
}

func sizeOf(files []wal.File) (size int64) {
	for _, f := range files {
		size += f.Size
	}
	return size
}

func (c *Copier) has(f wal.File) bool {
	known := c.files[f.Name]
	return f.Final && known.Modified != 0 && known.Modified == f.Modified && cmp.Or(known.Damage.Size, known.size()) == f.Size
}

// claim sees to it that no piece enters a store that is not this history's.
func (c *Copier) claim(ctx context.Context, v *View) error {
	if v.Node != c.lock.node {
		return fmt.Errorf("the log in %s has been replaced meanwhile; try again", c.dataDir)
	}
	if c.current.Log == "" {
		return c.putManifest(ctx, &manifest{Summary: Summary{Log: v.Log, Timeline: v.Timeline}})
	}
	return v.continues(c.current, c.store)
}

// copyView copies the newest files first, since retention takes the oldest.
// It goes on past one that is gone, since the next view will have most of the others.
func (c *Copier) copyView(ctx context.Context, v *View) (gone error) {
	if err := c.claim(ctx, v); err != nil {
		return err
	}
	files := slices.DeleteFunc(slices.Clone(v.List), c.has)
	done, total := int64(0), sizeOf(files)
	for _, f := range slices.Backward(files) {
		if err := c.lock.hold(ctx); err != nil {
			return err
		}
		local, err := c.open(ctx, f)
		if err == nil {
			err = c.copyFile(ctx, f, local)
		} else if errors.As(err, new(wal.DamagedChunks)) {
			err = c.copyDamaged(ctx, f, local)
		}
		if errors.Is(err, wal.ErrFileGone) {
			gone = err
		} else if err != nil {
			return err
		}
		done += f.Size
		c.options.meter("copying", "bytes")(uint64(done), uint64(total))
	}
	return gone
}

// open checks a file first, so that damage never takes the place of a sound copy.
func (c *Copier) open(ctx context.Context, f wal.File) (*wal.PinnedFile, error) {
	local := wal.OpenFile(datadir.At(c.dataDir).Log(), f)
	if path.Dir(f.Name) == snapshotsName {
		return local, local.WithPath(checkSnapshot)
	}
	return local, local.Check(ctx)
}

func (c *Copier) copyFile(ctx context.Context, f wal.File, local io.ReaderAt) error {
	known := c.files[f.Name]
	copied := file{Name: f.Name, Pieces: slices.Clone(known.leading(io.NewSectionReader(local, 0, f.Size)))}
	if f.Final {
		copied.Modified = f.Modified
	}
	// A small piece is taken into a successor of its own size, so that a file that grows keeps few.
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
	if err := ctx.Err(); err != nil || c.held[p.SHA256] == p.Size {
		return p, err
	}
	if err := c.store.Put(ctx, p.name(), data); err != nil {
		return p, err
	}
	c.held[p.SHA256], c.uploaded = p.Size, c.uploaded+p.Size
	return p, nil
}

// commit makes the files the backup.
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
	if err := c.lock.hold(ctx); err != nil {
		return err
	}
	data, err := m.encode()
	if err == nil && m.sum != c.current.sum {
		err = c.store.Put(ctx, manifestName, data)
	}
	c.current = m
	return err
}

// sweep removes the pieces that the manifest does not list, and with them what was erased.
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
	for name := range c.held {
		if listed[name] || !isHash(strings.TrimSuffix(name, datadir.TemporarySuffix)) {
			continue
		}
		if err := c.lock.hold(ctx); err != nil {
			return err
		}
		if err := c.store.Delete(ctx, piecesFolder+"/"+name); err != nil {
			return err
		}
		delete(c.held, name)
	}
	return nil
}
