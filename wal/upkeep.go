package wal

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
)

const (
	defaultFileSize = 64 << 20
	draftName       = "draft" + datadir.TemporarySuffix
)

// Upkeep is the sole right to replace and remove a log's files, until End. An
// error or a crash in any of its methods loses nothing, and the method may be
// called again. Those that touch the last segment need the Writer to be running.
type Upkeep struct {
	// FileSize is how many bytes of files are merged into one: 64 MiB by default.
	FileSize int64
	// Pause, if set, is called after each few MiB of work. It may wait, and its error ends the work.
	Pause func() error
	// Roughly has Shorten only remove files and thin out relics. A segment that
	// reaches past the base keeps its payloads, which saves rewriting it.
	Roughly bool
	// Tolerant has Shorten thin out only the relic files of which an eighth is needless.
	Tolerant bool
	// Link lets Shorten keep a file that is mostly needed as a relic file, without copying it. Readers of format 1 refuse such a log.
	Link bool
	// Yield, if set, is called before each file that is rewritten to thin it out or to erase. Its error ends the work.
	Yield func() error
	// Permit, if set, is asked before each step that removes something for good, and its error ends
	// the work. The step is short, since what it needs is written by then. done is called after it.
	Permit func() (done func(), err error)

	s *Store
	r *Reader
	// permitted is the done of the step that is under way.
	permitted func()
}

// Upkeep waits until there is no other. It removes what a crash has left behind.
func (s *Store) Upkeep(ctx context.Context) (*Upkeep, error) {
	if err := s.reader.takeTurn(ctx); err != nil {
		return nil, err
	}
	u := &Upkeep{s: s, r: s.reader}
	if err := u.tidy(); err != nil {
		u.End()
		return nil, err
	}
	return u, nil
}

func (r *Reader) takeTurn(ctx context.Context) error {
	r.waiting.Add(1)
	defer r.waiting.Add(-1)
	return r.turn.Acquire(ctx, 1)
}

// End lets the next Upkeep or Lease begin.
func (u *Upkeep) End() { u.r.turn.Release(1) }

// Awaited reports whether another Upkeep or a Lease is waiting for this one to end.
func (u *Upkeep) Awaited() bool { return u.r.waiting.Load() > 0 }

func (u *Upkeep) fileSize() int64 { return cmp.Or(u.FileSize, defaultFileSize) }

func (u *Upkeep) pause() error {
	if u.Pause == nil {
		return nil
	}
	return u.Pause()
}

func (u *Upkeep) yield() error {
	if u.Yield == nil {
		return nil
	}
	return u.Yield()
}

// tidy makes the directory what the view says. A killed process may have
// renamed files without syncing their names, so those are synced before
// anything that they replace is removed.
func (u *Upkeep) tidy() error {
	s, v, dir := u.s, u.r.view(), u.r.dir
	if s.tidy || len(v.segments) == 0 {
		return nil
	}
	if stored, err := readHorizon(dir); err != nil || stored != v.horizon {
		if err := u.writeHorizon(v.horizon); err != nil {
			return err
		}
	}
	current := map[string]bool{}
	for _, seg := range slices.Concat(v.relics, v.segments) {
		current[seg.path], s.generation = true, max(s.generation, seg.name.generation)
	}
	dirs := []string{dir, mergedDir(dir, kindMerged), mergedDir(dir, kindRelics), filepath.Join(dir, erasuresName)}
	for _, d := range append(dirs, u.r.snapshotDir()) {
		if err := s.disk.SyncDir(d); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	last := v.segments[len(v.segments)-1].first
	for _, d := range dirs {
		err := s.disk.RemoveMatching(d, func(name string) bool {
			first, written := parseNumberName(name)
			_, merged := parseRangeName(name)
			return (merged || written && first < last) && !current[filepath.Join(d, name)] ||
				strings.HasSuffix(name, datadir.TemporarySuffix) && !isReplicaDraft(name) || u.r.isStray(filepath.Join(d, name))
		})
		if err != nil {
			return err
		}
	}
	if err := s.disk.RemoveMatching(u.r.snapshotDir(), func(name string) bool { return u.r.isStray(filepath.Join(u.r.snapshotDir(), name)) }); err != nil {
		return err
	}
	s.tidy = true
	return nil
}

// change runs one change of the files. If it fails halfway, the next one tidies up first.
func (u *Upkeep) change(f func() error) error {
	if err := u.tidy(); err != nil {
		return err
	}
	err := f()
	if u.s.tidy = err == nil; u.permitted != nil {
		u.permitted()
		u.permitted = nil
	}
	return err
}

// permit comes within a change, before the first operation that a restart would not take back.
func (u *Upkeep) permit() (err error) {
	if u.Permit != nil && u.permitted == nil {
		u.permitted, err = u.Permit()
	}
	return err
}

// removal is a change that is all one step.
func (u *Upkeep) removal(f func() error) error {
	return u.change(func() error {
		if err := u.permit(); err != nil {
			return err
		}
		return f()
	})
}

func (u *Upkeep) writeHorizon(h horizon) error {
	path := filepath.Join(u.r.dir, horizonName)
	if h == (horizon{}) {
		return errors.Join(u.s.disk.RemoveUnsynced(path), u.s.disk.SyncDir(u.r.dir))
	}
	return u.s.disk.Write(path, datadir.Bytes(h.encode()))
}

// writeMerged durably writes a file under dir with what fill adds, and reads it
// back before it gets its name. It writes none if fill adds nothing.
func (r *Reader) writeMerged(ctx context.Context, d datadir.FS, dir string, kind byte, name rangeName, pause func() error, fill func(*merger) error) error {
	draft, err := r.draftMerged(ctx, d, dir, kind, name, pause, fill)
	if draft != nil {
		_, err = nameDraft(d, dir, draft)
	}
	return err
}

// draftMerged is writeMerged up to the naming. It returns nil if fill adds nothing.
func (r *Reader) draftMerged(ctx context.Context, d datadir.FS, dir string, kind byte, name rangeName, pause func() error, fill func(*merger) error) (*segment, error) {
	name.origin = origin{}
	draft := newMergedSegment(dir, kind, name)
	draft.path = filepath.Join(mergedDir(dir, kind), draftName)
	if err := d.MakeDir(mergedDir(dir, kind)); err != nil {
		return nil, err
	}
	var end Position
	var carried int
	err := d.WriteTemporary(draft.path, func(w io.Writer) error {
		m := newMerger(kind, w, pause)
		if err := fill(m); err != nil {
			return err
		}
		err := m.flush()
		end, carried = m.end, m.damagedPayloads
		return err
	})
	if err != nil {
		return nil, err
	}
	if end.Block == 0 {
		return nil, d.RemoveUnsynced(draft.path)
	}
	if kind == kindMerged {
		draft.name.last = end.Block
	}
	check := blockCheck{pastDamage: true}
	err = r.walkFile(ctx, draft, func(c *cursor, b *block) error { return errors.Join(check.whole(c, b, nil, nil), pause()) })
	r.files.retire(draft)
	if err == nil && check.damagedPayloads != carried {
		err = damaged(draft.path, 0, "a payload chunk is not as it was written")
	}
	if err != nil {
		return nil, errors.Join(err, d.RemoveUnsynced(draft.path))
	}
	return draft, nil
}

func nameDraft(d datadir.FS, dir string, draft *segment) (*segment, error) {
	seg := newMergedSegment(dir, draft.kind, draft.name)
	if err := d.Rename(draft.path, seg.path); err != nil {
		return nil, err
	}
	return seg, nil
}

func (u *Upkeep) write(ctx context.Context, kind byte, first, last uint64, fill func(*merger) error) (*segment, error) {
	u.s.generation++
	draft, err := u.r.draftMerged(ctx, u.s.disk, u.r.dir, kind, rangeName{first: first, last: last, generation: u.s.generation}, u.pause, fill)
	if draft == nil {
		return nil, err
	}
	// With its name it counts before the files that it replaces.
	if err := u.permit(); err != nil {
		return nil, errors.Join(err, u.s.disk.RemoveUnsynced(draft.path))
	}
	return nameDraft(u.s.disk, u.r.dir, draft)
}

// rewrite replaces closed neighbours with one archive file. edit sees each record first.
func (u *Upkeep) rewrite(ctx context.Context, old []*segment, edit func(*item)) error {
	return u.change(func() error {
		segments := u.r.view().segments
		next := segments[slices.Index(segments, old[0])+len(old)]
		seg, err := u.write(ctx, kindMerged, old[0].first, next.first-1, func(m *merger) error {
			check := blockCheck{pastDamage: true}
			v := &view{segments: append(slices.Clip(old), next)}
			err := u.r.walk(ctx, v, place{blockStart: blockStart{index: old[0].first}}, next.first-1, func(c *cursor, b *block) error {
				return m.copyBlocks(&check, c, b, anyBlock, edit)
			})
			if err == nil && m.end.Block != next.first-1 {
				err = damaged(next.path, 0, "the segment before this one already holds block %d", next.first)
			}
			return err
		})
		if err != nil {
			return err
		}
		return u.install(old, func(v *view) { v.segments = replaced(v.segments, old, seg) })
	})
}

// rewriteRelics replaces neighbours among the relic files with one, which has the records that keep approves and has edited.
func (u *Upkeep) rewriteRelics(ctx context.Context, old []*segment, keep func(*item) bool) error {
	return u.change(func() error {
		seg, err := u.gather(ctx, old, old[0].name.first, old[len(old)-1].name.last, func(*block) bool { return true }, keep)
		if err != nil {
			return err
		}
		return u.replaceRelics(old, seg)
	})
}

// replaceRelics puts a file, if that is not nil, in the place of old ones. The horizon lets go of those first.
func (u *Upkeep) replaceRelics(old []*segment, successor *segment) error {
	v := u.r.view()
	relics := replaced(v.relics, old, successor)
	return u.installHorizon(v.horizon.withRelics(relics), old, func(v *view) { v.relics = relics })
}

// installHorizon is install with a new horizon, which is written first.
func (u *Upkeep) installHorizon(h horizon, old []*segment, change func(*view)) error {
	if err := u.permit(); err != nil {
		return err
	}
	if err := u.writeHorizon(h); err != nil {
		return err
	}
	return u.install(old, func(v *view) { v.horizon = h; change(v) })
}

// gather writes a relic file of the records that keep approves, from the blocks that may have some.
func (u *Upkeep) gather(ctx context.Context, from []*segment, first, last uint64, mayHave func(*block) bool, keep func(*item) bool) (*segment, error) {
	return u.write(ctx, kindRelics, first, last, func(m *merger) error {
		check := blockCheck{pastDamage: true}
		for _, seg := range from {
			err := u.r.walkFile(ctx, seg, func(c *cursor, b *block) error {
				if !mayHave(b) {
					return nil
				}
				return check.whole(c, b, func(it *item) error {
					if !keep(it) {
						return nil
					}
					return m.addRelic(b, it)
				}, nil)
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// replaced returns a copy of all in which a run has given way to its successor, if that is not nil.
func replaced(all, run []*segment, successor *segment) []*segment {
	i := slices.Index(all, run[0])
	if successor == nil {
		return slices.Concat(all[:i], all[i+len(run):])
	}
	return slices.Concat(all[:i], []*segment{successor}, all[i+len(run):])
}

// install gives readers a view without the old files, and then discards those.
func (u *Upkeep) install(old []*segment, change func(*view)) error {
	u.r.changePinnable(change)
	var paths []string
	for _, seg := range old {
		u.r.files.retire(seg)
		paths = append(paths, seg.path)
	}
	return u.discard(paths...)
}

// runs divides the chosen files into runs of neighbours, each ended by the file that takes it to the file size.
func (u *Upkeep) runs(files []*segment, chosen func(*segment) (bool, error), visit func(run []*segment) error) error {
	var run []*segment
	var total int64
	for i, seg := range files {
		take, err := chosen(seg)
		if err != nil {
			return err
		}
		if take {
			size, err := seg.size()
			if err != nil {
				return err
			}
			run, total = append(run, seg), total+size
		}
		if len(run) > 0 && (!take || total >= u.fileSize() || i == len(files)-1) {
			if err := visit(run); err != nil {
				return err
			}
			run, total = nil, 0
		}
	}
	return nil
}

// closed returns the segments that no longer grow.
func (v *view) closed() []*segment { return v.segments[:max(len(v.segments)-1, 0)] }

// Archive merges the oldest closed segments into one archive file, and returns
// how many bytes they had: 0 if there are none.
func (u *Upkeep) Archive(ctx context.Context) (bytes int64, err error) {
	err = u.runs(u.r.view().closed(), func(seg *segment) (bool, error) { return seg.kind == kindWritten, nil }, func(run []*segment) error {
		if bytes, err = sizeOf(run); err == nil {
			err = u.rewrite(ctx, run, func(*item) {})
		}
		return cmp.Or(err, errEnough)
	})
	if errors.Is(err, errEnough) {
		return bytes, nil
	}
	return 0, err
}

// Unarchived returns how many closed segments wait for the archive.
func (r *Reader) Unarchived() (segments int) {
	for _, seg := range r.view().closed() {
		if seg.kind == kindWritten {
			segments++
		}
	}
	return segments
}

func sizeOf(files []*segment) (total int64, _ error) {
	for _, seg := range files {
		size, err := seg.size()
		if err != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

// anyIn reports whether a file has a record that test approves, in the blocks that may have one.
func (r *Reader) anyIn(ctx context.Context, seg *segment, mayHave func(*block) bool, test func(number uint64, payloadStored bool) bool) (bool, error) {
	err := r.eachContents(ctx, seg, mayHave, func(held *contents) error {
		for i, s := range held.slots {
			if test(held.record(i).Number, s.hasPayload && !isGone(held.chunks[s.chunk].codec)) {
				return errEnough
			}
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return true, nil
	}
	return false, err
}

// eachContents visits the chosen blocks of a closed file. It reads no payload.
func (r *Reader) eachContents(ctx context.Context, seg *segment, chosen func(*block) bool, visit func(*contents) error) error {
	return r.walkFile(ctx, seg, func(c *cursor, b *block) error {
		if !chosen(b) {
			return nil
		}
		data, err := c.read(b.recordsAt(), int64(b.recordsSize)+b.tableSize())
		if err != nil {
			return err
		}
		held, err := decodeContents(&r.files.unzipper, b, data)
		if err != nil {
			return b.fault(err)
		}
		return visit(held)
	})
}
