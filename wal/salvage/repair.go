// Package salvage reads damaged files of a log, and restores them from another copy of it. It is not a promised API.
//
// [Repair] replaces one file of a log that is open, and never gives up a record. [Inspect] and [DamagedLog.Rebuild] write a new
// log from a stopped one, with placeholders for whatever no copy has. Both find blocks with the scanner in scanner.go, and look up
// another copy's records in records.go.
package salvage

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
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// ErrNoIntactCopy reports that the other copy of a log lacks what a repair needs.
var ErrNoIntactCopy = errors.New("it has no intact copy")

// errOutdated reports that maintenance has replaced the file, or erased payloads, since the repair read them.
var errOutdated = errors.New("the log has changed during the repair")

// RepairRules give a repair what it needs to know about the records' meaning.
type RepairRules struct {
	// MatchesHash reports whether a payload has the hash that is stored in its record's body.
	MatchesHash func(body, payload []byte) bool
	// Relics returns the required records in a range from before the log start. Useful is as in [RebuildOptions].
	Relics func(first, last uint64) (*roaring64.Bitmap, error)
	Useful func(body []byte) bool
	// Pause is as in [archive.Maintenance].
	Pause func() error
}

// RepairResult says what a repair has done.
type RepairResult struct {
	// Replaced is false if the file turned out to be intact, or no longer part of the log.
	Replaced bool
	// Records and Payloads count what was taken from the other copy.
	Records, Payloads int
}

// Repair replaces the damaged parts of one file of an open log with data from another copy of the log, whose files may be arranged
// differently. It is not for snapshots. record reads a record of the open log.
//
// Records must match the chain, and payloads the hashes in their records. Payloads that are listed as erased are never restored.
// Payloads that the copy lacks stay damaged, and if it can repair nothing the error is [ErrNoIntactCopy].
//
// The new file is prepared without the maintenance lock, so a slow copy blocks nothing. It then replaces the old file as an
// archive file does, and a crash leaves one or the other.
func Repair(ctx context.Context, record func(number uint64) (format.Record, error), files *logdir.Files, manager *archive.Manager, name string, from logdir.Copy, rules RepairRules) (RepairResult, error) {
	if path.Dir(name) == logdir.ErasuresName {
		return RepairResult{Replaced: true}, repairErasure(ctx, files, manager, name, from)
	}
	for {
		switch f, ok := files.Lookup(name); {
		case !ok:
			return RepairResult{}, nil
		case f.Open:
			if err := manager.WithMaintenance(ctx, func(mt *archive.Maintenance) error { return mt.CloseLastSegment(ctx) }); err != nil {
				return RepairResult{}, err
			}
		default:
			p := &repair{RepairRules: rules, VersionFile: f, files: files, record: record, from: source{from, files.LogID, &files.Decompressor}}
			if err := p.run(ctx, manager); !errors.Is(err, errOutdated) && !errors.Is(err, logdir.ErrReplaced) {
				return p.restored, err
			}
		}
	}
}

// repairErasure copies an erasure list. Its name is its hash, which proves the copy intact.
func repairErasure(ctx context.Context, files *logdir.Files, manager *archive.Manager, name string, from logdir.Copy) error {
	if !slices.Contains(from.Names, name) {
		return ErrNoIntactCopy
	}
	file, err := from.Read(name)
	if err != nil {
		return err
	}
	if logdir.ErasureName(file) != path.Base(name) {
		return ErrNoIntactCopy
	}
	return manager.WithMaintenance(ctx, func(*archive.Maintenance) error { return files.FS.Write(files.PathOf(name), datadir.Bytes(file)) })
}

// A repair is one attempt to repair one closed file.
type repair struct {
	RepairRules
	logdir.VersionFile
	files  *logdir.Files
	record func(number uint64) (format.Record, error)
	from   source

	erased   []uint64
	payloads *recordFinder
	restored RepairResult
}

func (p *repair) run(ctx context.Context, manager *archive.Manager) (err error) {
	pause := func() error { return errors.Join(ctx.Err(), p.Pause()) }
	lost, fault := p.files.ScrubFile(ctx, p.VersionFile, func(int) error { return nil })
	if !errors.Is(fault, format.ErrDamaged) {
		if fault != nil || len(lost) == 0 {
			return fault
		}
		if err := p.checkCopyHasAny(lost); err != nil {
			return err
		}
	}
	if p.erased, err = p.files.Erasures(); err != nil {
		return err
	}
	spool, err := manager.Spool()
	if err != nil {
		return err
	}
	defer spool.Close()
	out, kind, fill := bufio.NewWriter(spool), byte(format.KindMerged), p.fillBlocks
	if p.Next == nil {
		kind, fill = format.KindRelics, func(m *format.Merger) error { return p.fillRelics(m, fault != nil) }
	}
	made := format.NewMerger(kind, out, pause)
	p.payloads = newRecordFinder(p.from)
	if err := fill(made); err != nil {
		return err
	}
	if err := errors.Join(made.Flush(), out.Flush()); err != nil {
		return err
	}
	p.restored.Replaced = true
	return manager.WithMaintenance(ctx, func(mt *archive.Maintenance) error {
		mt.Pause = pause
		return p.install(ctx, mt, made, spool)
	})
}

// checkCopyHasAny fails if the other copy has none of the lost payloads, which saves writing a file that would be no better.
func (p *repair) checkCopyHasAny(lost []uint64) error {
	err := ReadPayloads(p.from.Copy, p.files.LogID, lost, func(r format.Record, payload []byte) error {
		if own, err := p.record(r.Number); err != nil || !p.MatchesHash(own.Body, payload) {
			return err
		}
		return logdir.ErrStop
	})
	switch {
	case errors.Is(err, logdir.ErrStop):
		return nil
	case err == nil:
		return fmt.Errorf("%w of the payload of record %d", ErrNoIntactCopy, lost[0])
	}
	return err
}

func (p *repair) install(ctx context.Context, mt *archive.Maintenance, made *format.Merger, spool *os.File) error {
	erased, err := p.files.Erasures()
	if err != nil {
		return err
	}
	if now, _ := p.files.Lookup(p.files.NameOf(p.Path)); now.Segment != p.Segment || !slices.Equal(erased, p.erased) {
		return errOutdated
	}
	return mt.Replace(ctx, []*logdir.Segment{p.Segment}, func(m *format.Merger) error {
		return m.AppendMerged(made, io.NewSectionReader(spool, 0, math.MaxInt64))
	})
}

// localReader reads what it can of the damaged file, which may be missing.
func (p *repair) localReader() *partReader {
	file := logdir.ParseBlockFile(p.files.NameOf(p.Path))
	if p.Next != nil {
		file.Last = p.Next.FirstIndex - 1
	}
	local := logdir.Copy{ReadAt: func(_ string, offset int64) ([]byte, error) {
		data, err := logdir.ReadPastBadSectors(p.Path, offset, math.MaxInt64)
		switch {
		case p.Retired.Load():
			return nil, errOutdated
		case errors.Is(err, fs.ErrNotExist):
			return nil, nil
		}
		return data, err
	}}
	return &partReader{source: source{local, p.from.id, p.from.z}, files: []*logdir.BlockFile{file}}
}

// fillBlocks takes each block from this log if its records are readable, and otherwise from the other copy. A block's chain hash
// covers all earlier blocks, so each local block authenticates the foreign ones before it.
func (p *repair) fillBlocks(m *format.Merger) error {
	own, other := p.localReader(), &partReader{source: p.from, files: p.from.segments()}
	foreign := false
	for index := p.FirstIndex; index < p.Next.FirstIndex; index++ {
		b, err := own.seek(index)
		if foreign = b == nil || b.Index != index; foreign && err == nil {
			b, err = other.seek(index)
		}
		if err != nil {
			return err
		}
		if b == nil || b.Index != index || index > p.FirstIndex && b.Start() != m.End {
			return fmt.Errorf("%w of block %d", ErrNoIntactCopy, index)
		}
		if err := m.BeginPart(b.Timeline); err != nil {
			return err
		}
		for i := range b.Items {
			if err := p.resolvePayload(&b.Items[i], foreign); err != nil {
				return err
			}
			m.Add(&b.Items[i])
		}
		if err := m.EndPart(b.Header); err != nil {
			return err
		}
	}
	if !foreign {
		return nil
	}
	after, err := p.files.BlockAt(p.Version, logdir.FirstBlockOf(p.Next.FirstIndex, slices.Index(p.Version.Segments, p.Next)))
	if err == nil && after.Start() != m.End {
		err = fmt.Errorf("%w of block %d", ErrNoIntactCopy, m.End.Block)
	}
	return err
}

// fillRelics keeps the readable relics, and fills the gaps between them. broken says that there may also be a gap at the end.
func (p *repair) fillRelics(m *format.Merger, broken bool) error {
	add := func(it *format.Item, foreign bool) error {
		if err := p.resolvePayload(it, foreign); err != nil {
			return err
		}
		return m.AddRelic(p.files.LogID, p.Version.Timeline, it)
	}
	own, next := p.localReader(), p.Name.First
	for index := p.FirstIndex; ; {
		b, err := own.seek(index)
		switch {
		case err != nil:
			return err
		case b == nil && broken:
			return p.fillGap(next, p.Name.Last, add)
		case b == nil:
			return nil
		case b.Index != index:
			err = p.fillGap(next, b.First-1, add)
		}
		for i := 0; i < len(b.Items) && err == nil; i++ {
			err = add(&b.Items[i], false)
		}
		if err != nil {
			return err
		}
		index, next = b.Index+1, b.First+uint64(len(b.Items))
	}
}

// fillGap adds the other copy's relics in a range of records. If that copy still has the full history there, it adds the required
// and the useful records.
func (p *repair) fillGap(first, last uint64, add func(it *format.Item, foreign bool) error) error {
	if first > last {
		return nil
	}
	missing, err := p.Relics(first, last)
	if err != nil {
		return err
	}
	err = newRecordFinder(p.from).each(first, last, func(it *format.Item, relic bool) error {
		if missing.CheckedRemove(it.Number) || relic || p.Useful(it.Body) {
			return add(it, true)
		}
		return nil
	})
	if err == nil && !missing.IsEmpty() {
		err = fmt.Errorf("%w of record %d", ErrNoIntactCopy, missing.Minimum())
	}
	return err
}

// resolvePayload restores an item's payload, or marks it as erased or damaged. Only this log decides which payloads are gone,
// since the other copy's retention may be ahead or behind.
func (p *repair) resolvePayload(it *format.Item, foreign bool) error {
	if foreign {
		p.restored.Records++
	}
	switch _, erased := slices.BinarySearch(p.erased, it.Number); {
	case !it.HasPayload:
	case erased:
		it.Gone = format.CodecErased
	case !foreign && it.Gone == format.CodecLost:
		it.Gone = 0
		spare, err := p.payloads.find(it.Number)
		if spare != nil && spare.Payload != nil && p.MatchesHash(it.Body, spare.Payload) {
			it.Payload, it.Damage = spare.Payload, nil
			p.restored.Payloads++
		}
		return err
	case !foreign, it.Gone == format.CodecDropped && it.Number <= p.Version.Start.Payloads:
	case it.Gone == 0 && p.MatchesHash(it.Body, it.Payload):
		p.restored.Payloads++
	default:
		it.Gone, it.Payload, it.Damage = 0, nil, format.PlaceholderDamage(it.Number)
	}
	return nil
}
