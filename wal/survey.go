package wal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
)

// Remains is what can be read of a log that may be damaged. No broker can start on it until Close.
type Remains struct {
	ID       [16]byte
	Timeline uint32
	// Gone is the last record that retention has removed.
	Gone uint64
	// Kept is what [Remains.Rebuild] writes into the horizon. Its Base must not
	// be before Gone. If the horizon is lost, it is zero and the caller must find the base.
	Kept Kept
	// Damaged names the files that were found so, without the snapshots.
	Damaged []string

	dir              string
	lock             *dirLock
	local, backup    Copy
	z                unzipper
	segments, relics []*remnant
	gone             Position
	relicRanges      string   // as in the horizon
	mark             Position // of a clean stop
	// end is the last position known to be committed. File names may show that there were blocks up to lastBlock.
	end       Position
	lastBlock uint64
	// erasures has the sound lists, which hold erased. Payloads that are marked so and are in none are unlisted.
	erasures         [][]byte
	erased, unlisted []uint64
	dropped          uint64 // the last payload that is marked so
}

// Survey locks the log in dir and reads all of it, changing nothing. It visits
// each record that can be read, in order, and says whether its payload is lost.
// The backup must be of the same history, if it has any files.
func Survey(ctx context.Context, dir datadir.Part, backup Copy, visit func(r Record, payloadLost bool) error, progress func(done, total uint64)) (*Remains, error) {
	lock, err := lockDir(dir.String(), lockToSurvey)
	if err != nil {
		return nil, err
	}
	r := &Remains{dir: dir.String(), lock: lock, backup: backup}
	if err := r.survey(ctx, visit, progress); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Close releases the directory.
func (r *Remains) Close() error { return r.lock.Close() }

// Witness notes that a block is known to have been committed.
func (r *Remains) Witness(p Position) {
	if p.Block > r.end.Block {
		r.end, r.lastBlock = p, max(r.lastBlock, p.Block)
	}
}

// End returns the last position that is known to have been committed.
func (r *Remains) End() Position { return r.end }

func (r *Remains) survey(ctx context.Context, visit func(Record, bool) error, progress func(done, total uint64)) error {
	for _, step := range []func() error{r.list, r.identify, r.findHorizon, r.readMark, r.readErasures} {
		if err := step(); err != nil {
			return err
		}
	}
	r.segments = remnants(r.local.Names, func(f *remnant) bool { return f.kind != kindRelics && f.first > r.gone.Block })
	r.relics = remnants(r.local.Names, func(f *remnant) bool { return f.kind == kindRelics && f.last <= r.gone.Record })
	r.Witness(r.gone)
	if n := len(r.segments); n > 0 && r.segments[n-1].kind == kindMerged {
		r.lastBlock = max(r.lastBlock, r.segments[n-1].last+1) // the last block is never archived
	} else if n > 0 {
		r.lastBlock = max(r.lastBlock, r.segments[n-1].first-1)
	}
	files := slices.Concat(r.relics, r.segments)
	for i, f := range files {
		if err := errors.Join(ctx.Err(), r.sift(f, visit)); err != nil {
			return err
		}
		progress(uint64(i+1), uint64(len(files)))
	}
	return nil
}

func (r *Remains) list() error {
	r.local.ReadAt = func(name string, offset int64) ([]byte, error) {
		return readAround(filepath.Join(r.dir, filepath.FromSlash(name)), offset, math.MaxInt64)
	}
	for _, folder := range []string{".", archiveName, relicsName, erasuresName} {
		names, err := datadir.Names(filepath.Join(r.dir, folder))
		if err != nil {
			return err
		}
		for _, name := range names {
			r.local.Names = append(r.local.Names, path.Join(folder, name))
		}
	}
	return nil
}

// firstHeader returns the first intact header in a file, if there is one.
func (r *Remains) firstHeader(f *remnant) (header, bool, error) {
	data, err := r.local.Read(f.name)
	for at := bytes.Index(data, []byte(blockMagic)); at >= 0; at = bytes.Index(data, []byte(blockMagic)) {
		if h, err := decodeHeader(data[at:]); err == nil && h.kind == f.kind && h.index >= f.first && h.index <= f.last {
			return h, true, nil
		}
		data = data[at+1:]
	}
	return header{}, false, err
}

// identify takes the first id that two files agree on, so that a stray one cannot decide.
func (r *Remains) identify() error {
	seen := map[[16]byte]bool{}
	for _, f := range r.local.segments() {
		h, ok, err := r.firstHeader(f)
		if err != nil {
			return err
		}
		if !ok {
			continue
		}
		if r.ID = h.logID; seen[r.ID] {
			break
		}
		seen[r.ID] = true
	}
	if len(seen) == 0 {
		return fmt.Errorf("%w: no block in %s can be read, so there is nothing to mend; restore a backup into a new directory", ErrDamaged, r.dir)
	}
	return nil
}

// findHorizon works out a lost horizon's block from the first file.
func (r *Remains) findHorizon() error {
	h, err := readHorizon(r.dir)
	if err == nil {
		err = h.fits(r.dir, r.ID)
	}
	// Only retention makes that folder.
	missing := err == nil && h == horizon{} && slices.Contains(r.local.Names, relicsName)
	if !missing && !errors.Is(err, ErrDamaged) {
		r.Kept, r.gone, r.Gone, r.relicRanges = h.Kept, h.gone, h.gone.Record, h.relics
		return err
	}
	r.Damaged = append(r.Damaged, horizonName)
	for _, f := range r.local.segments() {
		first, ok, err := r.firstHeader(f)
		if err != nil || ok && first.index == f.first {
			r.gone, r.Gone = first.before(), first.first-1
			return err
		}
	}
	return fmt.Errorf("%w: neither the horizon nor a segment in %s says where the log begins; restore a backup into a new directory", ErrDamaged, r.dir)
}

func (r *Remains) readMark() error {
	data, err := r.local.Read(cleanStopName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if mark, fault := decodeCleanStop(data); fault == nil && mark.logID == r.ID {
		r.mark = mark.end
		r.Witness(mark.end)
	} else {
		r.Damaged = append(r.Damaged, cleanStopName)
	}
	return err
}

func (r *Remains) readErasures() error {
	for i, from := range []Copy{r.local, r.backup} {
		for _, name := range from.Names {
			if path.Dir(name) != erasuresName || strings.HasSuffix(name, datadir.TemporarySuffix) {
				continue
			}
			file, err := from.Read(name)
			if err != nil {
				return err
			}
			if numbers, err := decodeErasure(file, r.ID); err == nil {
				r.erasures, r.erased = append(r.erasures, file), append(r.erased, numbers...)
			} else if i == 0 {
				r.Damaged = append(r.Damaged, name)
			}
		}
	}
	slices.Sort(r.erased)
	return nil
}

func (r *Remains) isErased(number uint64) bool {
	_, found := slices.BinarySearch(r.erased, number)
	return found
}

// sift finds out whether a file can stay as it is.
func (r *Remains) sift(f *remnant, visit func(Record, bool) error) error {
	s := sifter{file: f, from: r.local, id: r.ID, z: &r.z}
	last, stale := f.last == anyBlock, false
	for {
		b, err := s.next()
		if err != nil {
			return err
		}
		if b == nil {
			break
		}
		if f.end.Block == 0 {
			f.before = b.before()
		} else if b.index != f.end.Block+1 || b.follows(f.end) != nil {
			s.flawed = true
		}
		if f.end = b.position(); f.kind != kindRelics {
			// The very last block may be a torn write.
			if r.Timeline = b.timeline; last && !b.whole {
				r.Witness(b.before())
			} else {
				r.Witness(f.end)
			}
		}
		for _, p := range b.parts {
			f.lastTime = max(f.lastTime, p.time)
			for _, it := range p.items {
				r.account(&it)
				f.lastTime, stale = it.Time, stale || it.payload != nil && r.isErased(it.Number)
				if err := visit(it.Record, it.gone == codecLost); err != nil {
					return err
				}
			}
		}
	}
	if s.flawed || s.offset == 0 && !last || f.kind == kindMerged && f.end.Block != f.last ||
		f.kind == kindRelics && f.before.Block+1 != f.blocks(kindRelics).block || f.origin.kind != 0 && f.end.Record != f.last {
		r.Damaged = append(r.Damaged, f.name)
	} else {
		f.sound = !stale && s.offset > 0
	}
	return nil
}

// account notes why a payload is gone, in case the file that said so is lost.
func (r *Remains) account(it *item) {
	switch {
	case it.gone == codecDropped:
		r.dropped = max(r.dropped, it.Number)
	case it.gone == codecErased && !r.isErased(it.Number):
		r.unlisted = append(r.unlisted, it.Number)
	}
}
