package wal

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/internal/datadir"
)

// ErrNoSoundCopy reports that the other copy of a log lacks what a repair needs.
var ErrNoSoundCopy = errors.New("it has no sound copy")

// errOutdated says that an Upkeep has changed what a repair was made from.
var errOutdated = errors.New("the log has changed during the repair")

// RepairRules are what a repair must be told of the records' meaning.
type RepairRules struct {
	// Vouches reports whether a payload has the hash that its record's body holds.
	Vouches func(body, payload []byte) bool
	// Relics returns the records between two from before the horizon that the log cannot do without. Useful is as in [Mending].
	Relics func(first, last uint64) (*roaring64.Bitmap, error)
	Useful func(body []byte) bool
	// Pause is as in an [Upkeep].
	Pause func() error
}

// Restored says what a repair has done.
type Restored struct {
	// Replaced is false if the file turned out to be sound, or gone.
	Replaced bool
	// Records and Payloads count what was taken from the other copy.
	Records, Payloads int
}

// Repair replaces what is damaged in one of the files of [Reader.Copy] with what another copy of the log has,
// in whichever files. It is not for snapshots. Call [Reader.RecheckDamage] afterwards.
//
// Records must fit the chain, and payloads the hashes in their records. Nothing that is listed as erased comes
// back. Payloads that the copy lacks stay damaged, and if it can mend nothing the error is [ErrNoSoundCopy].
//
// The new file is made without an [Upkeep], so a slow copy holds nothing up. It then takes the place
// of the old one as an archive file does, and a crash leaves one or the other.
func (s *Store) Repair(ctx context.Context, name string, from Copy, rules RepairRules) (Restored, error) {
	if path.Dir(name) == erasuresName {
		return Restored{Replaced: true}, s.repairErasure(ctx, name, from)
	}
	for {
		switch f, ok := s.reader.fileNamed(name); {
		case !ok:
			return Restored{}, nil
		case f.open:
			if err := s.withUpkeep(ctx, func(*Upkeep) error { return s.closeSegment(ctx) }); err != nil {
				return Restored{}, err
			}
		default:
			p := &repair{RepairRules: rules, viewFile: f, r: s.reader, from: from}
			if err := p.run(ctx, s); !errors.Is(err, errOutdated) && !errors.Is(err, errMoved) {
				return p.restored, err
			}
		}
	}
}

// Spool returns a file on the log's disk that has no name, so that neither a crash nor an erasure can leave its bytes behind.
func (s *Store) Spool() (*os.File, error) {
	f, err := os.CreateTemp(s.reader.dir, "spool-*"+datadir.TemporarySuffix)
	if err != nil {
		return nil, err
	}
	if err := os.RemoveAll(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (s *Store) withUpkeep(ctx context.Context, f func(*Upkeep) error) error {
	u, err := s.Upkeep(ctx)
	if err != nil {
		return err
	}
	defer u.End()
	return f(u)
}

// repairErasure needs the very same file, which its name vouches for.
func (s *Store) repairErasure(ctx context.Context, name string, from Copy) error {
	if !slices.Contains(from.Names, name) {
		return ErrNoSoundCopy
	}
	file, err := from.Read(name)
	if err != nil {
		return err
	}
	if erasureName(file) != path.Base(name) {
		return ErrNoSoundCopy
	}
	return s.withUpkeep(ctx, func(*Upkeep) error { return s.disk.Write(s.reader.pathOf(name), datadir.Bytes(file)) })
}

// RepairHorizon writes the horizon again from memory if its file has decayed, and reports whether it had.
func (s *Store) RepairHorizon(ctx context.Context) (repaired bool, _ error) {
	differs := func() bool {
		stored, err := readHorizon(s.reader.dir)
		return err != nil || stored != s.reader.view().horizon
	}
	if !differs() {
		return false, nil
	}
	err := s.withUpkeep(ctx, func(u *Upkeep) error {
		// An Upkeep may have been between the file and the view.
		if repaired = differs(); !repaired {
			return nil
		}
		return u.writeHorizon(s.reader.view().horizon)
	})
	return repaired, err
}

// A repair is one try at one closed file.
type repair struct {
	RepairRules
	viewFile
	r    *Reader
	from Copy

	erased   []uint64
	payloads *recordFinder
	restored Restored
}

func (p *repair) run(ctx context.Context, s *Store) (err error) {
	pause := func() error { return errors.Join(ctx.Err(), p.Pause()) }
	lost, fault := p.r.scrub(ctx, p.viewFile, func(int) error { return nil })
	if !errors.Is(fault, ErrDamaged) {
		if fault != nil || len(lost) == 0 {
			return fault
		}
		if err := p.findAny(lost); err != nil {
			return err
		}
	}
	if p.erased, err = p.r.Erasures(); err != nil {
		return err
	}
	spool, err := s.Spool()
	if err != nil {
		return err
	}
	defer spool.Close()
	out, kind, fill := bufio.NewWriter(spool), byte(kindMerged), p.fillBlocks
	if p.next == nil {
		kind, fill = kindRelics, func(m *merger) error { return p.fillRelics(m, fault != nil) }
	}
	made := newMerger(kind, out, pause)
	p.payloads = newRecordFinder(p.from, p.r.id, &p.r.files.unzipper)
	if err := fill(made); err != nil {
		return err
	}
	if err := errors.Join(made.flush(), out.Flush()); err != nil {
		return err
	}
	p.restored.Replaced = true
	return s.withUpkeep(ctx, func(u *Upkeep) error {
		u.Pause = pause
		return u.change(func() error { return p.install(ctx, u, made, spool) })
	})
}

// findAny saves writing a file that would be no better.
func (p *repair) findAny(lost []uint64) error {
	err := p.from.Payloads(p.r.id, lost, func(r Record, payload []byte) error {
		if own, err := p.r.Record(r.Number); err != nil || !p.Vouches(own.Body, payload) {
			return err
		}
		return errEnough
	})
	switch {
	case errors.Is(err, errEnough):
		return nil
	case err == nil:
		return fmt.Errorf("%w of the payload of record %d", ErrNoSoundCopy, lost[0])
	}
	return err
}

func (p *repair) install(ctx context.Context, u *Upkeep, made *merger, spool *os.File) error {
	erased, err := p.r.Erasures()
	if err != nil {
		return err
	}
	if now, _ := p.r.fileNamed(p.r.nameOf(p.path)); now.segment != p.segment || !slices.Equal(erased, p.erased) {
		return errOutdated
	}
	name := p.name
	if p.next != nil {
		name.first, name.last = p.first, p.next.first-1
	}
	seg, err := u.write(ctx, made.kind, name.first, name.last, func(m *merger) error {
		m.end, m.damagedPayloads = made.end, made.damagedPayloads
		_, err := io.Copy(m.out, io.NewSectionReader(spool, 0, math.MaxInt64))
		return err
	})
	if err != nil {
		return err
	}
	old := []*segment{p.segment}
	if made.kind == kindRelics {
		return u.replaceRelics(old, seg)
	}
	return u.install(old, func(v *view) { v.segments = replaced(v.segments, old, seg) })
}

// own returns what can be read of the damaged file, which may be missing.
func (p *repair) own() *source {
	name := p.r.nameOf(p.path)
	file := parseRemnant(name)
	if p.next != nil {
		file.last = p.next.first - 1
	}
	return &source{id: p.r.id, z: &p.r.files.unzipper, files: []*remnant{file}, Copy: Copy{ReadAt: func(_ string, offset int64) ([]byte, error) {
		data, err := readAround(p.path, offset, math.MaxInt64)
		switch {
		case p.retired.Load():
			return nil, errOutdated
		case errors.Is(err, fs.ErrNotExist):
			return nil, nil
		}
		return data, err
	}}}
}

// fillBlocks takes each block from this log if its records can be read, and else from the other copy.
// Each block's chain hash covers all before it, so a block of this log's vouches for those that it follows.
func (p *repair) fillBlocks(m *merger) error {
	own, other := p.own(), &source{Copy: p.from, id: p.r.id, z: &p.r.files.unzipper, files: p.from.segments()}
	foreign := false
	for index := p.first; index < p.next.first; index++ {
		b, err := own.seek(index)
		if foreign = b == nil || b.index != index; foreign && err == nil {
			b, err = other.seek(index)
		}
		if err != nil {
			return err
		}
		if b == nil || b.index != index || index > p.first && b.before() != m.end {
			return fmt.Errorf("%w of block %d", ErrNoSoundCopy, index)
		}
		if b.timeline != m.head.timeline {
			if err := m.flush(); err != nil {
				return err
			}
		}
		for i := range b.items {
			if err := p.mend(&b.items[i], foreign); err != nil {
				return err
			}
			m.add(&b.items[i])
		}
		if err := m.endPart(b.header); err != nil {
			return err
		}
	}
	if !foreign {
		return nil
	}
	after, err := p.r.blockAt(p.view, place{blockStart: blockStart{index: p.next.first}, segment: slices.Index(p.view.segments, p.next)})
	if err == nil && after.before() != m.end {
		err = fmt.Errorf("%w of block %d", ErrNoSoundCopy, m.end.Block)
	}
	return err
}

// fillRelics keeps the relics that can be read, and fills the gaps between them. broken says that there may be one at the end.
func (p *repair) fillRelics(m *merger, broken bool) error {
	of := &block{header: header{logID: p.r.id, timeline: p.view.timeline}}
	add := func(it *item, foreign bool) error {
		if err := p.mend(it, foreign); err != nil {
			return err
		}
		return m.addRelic(of, it)
	}
	own, next := p.own(), p.name.first
	for index := p.first; ; {
		b, err := own.seek(index)
		switch {
		case err != nil:
			return err
		case b == nil && broken:
			return p.fillGap(next, p.name.last, add)
		case b == nil:
			return nil
		case b.index != index:
			err = p.fillGap(next, b.first-1, add)
		}
		for i := 0; i < len(b.items) && err == nil; i++ {
			err = add(&b.items[i], false)
		}
		if err != nil {
			return err
		}
		index, next = b.index+1, b.first+uint64(len(b.items))
	}
}

// fillGap takes the other copy's relics between two records or, if that still has the history, those that are worth keeping.
func (p *repair) fillGap(first, last uint64, add func(it *item, foreign bool) error) error {
	if first > last {
		return nil
	}
	missing, err := p.Relics(first, last)
	if err != nil {
		return err
	}
	err = newRecordFinder(p.from, p.r.id, &p.r.files.unzipper).each(first, last, func(it *item, relic bool) error {
		if missing.CheckedRemove(it.Number) || relic || p.Useful(it.Body) {
			return add(it, true)
		}
		return nil
	})
	if err == nil && !missing.IsEmpty() {
		err = fmt.Errorf("%w of record %d", ErrNoSoundCopy, missing.Minimum())
	}
	return err
}

// mend decides what becomes of an item's payload. This log alone says what is gone: the other may be ahead of it, or behind.
func (p *repair) mend(it *item, foreign bool) error {
	if foreign {
		p.restored.Records++
	}
	switch _, erased := slices.BinarySearch(p.erased, it.Number); {
	case !it.HasPayload:
	case erased:
		it.gone = codecErased
	case !foreign && it.gone == codecLost:
		it.gone = 0
		spare, err := p.payloads.find(it.Number)
		if spare != nil && spare.payload != nil && p.Vouches(it.Body, spare.payload) {
			it.payload, it.damage = spare.payload, nil
			p.restored.Payloads++
		}
		return err
	case !foreign, it.gone == codecDropped && it.Number <= p.view.horizon.Payloads:
	case it.gone == 0 && p.Vouches(it.Body, it.payload):
		p.restored.Payloads++
	default:
		it.gone, it.payload, it.damage = 0, nil, lostPayload(it.Number)
	}
	return nil
}

// lostPayload returns a chunk that fails its checksum, to stand for a payload of which there is no sound copy at hand.
func lostPayload(number uint64) *damagedChunk {
	entry, stored := lostChunk(1)
	return &damagedChunk{&ChunkError{Records: []uint64{number}}, entry, stored}
}
