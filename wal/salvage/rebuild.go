package salvage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// RebuildOptions give a rebuild what it needs to know about the records' meaning.
type RebuildOptions struct {
	// Erased lists, in order, additional records whose payloads must not be restored.
	Erased []uint64
	// Relics lists, in order, the required records from before the log start. Useful selects which other such records to take from
	// a backup that still has them all.
	Relics []uint64
	Useful func(body []byte) bool
	// Placeholder returns a body for a record that no copy has, and whether that record had a payload.
	Placeholder func(number uint64) (body []byte, payload bool, err error)
	// Snapshots has the path of each snapshot to keep, by its record.
	Snapshots map[uint64]string
	// Intercept, if set, is the hook of a [datadir.FS].
	Intercept func(op, path string) error
}

// Loss describes what neither the log nor the backup had.
type Loss struct {
	Gaps []Gap
	// Payloads lists the surviving records whose payloads are lost. Those payloads read as erased.
	Payloads []uint64
	// Tail says that blocks are lost from the end, with an unknown number of records.
	Tail bool
}

// Gap is a run of lost records, between two times. A time that is not known is 0.
type Gap struct {
	First, Last   uint64
	After, Before int64
}

// None reports whether nothing is lost.
func (l *Loss) None() bool { return len(l.Gaps) == 0 && len(l.Payloads) == 0 && !l.Tail }

// Rebuild writes a complete log in dir, which must be new and on the same file system. It hard-links the intact files, and
// rewrites the others from their readable parts and the backup. After any loss, the new log continues on a new timeline.
func (l *DamagedLog) Rebuild(ctx context.Context, dir string, m RebuildOptions) (*Loss, error) {
	b := &rebuild{DamagedLog: l, RebuildOptions: m, out: logdir.New(dir, l.ID, m.Intercept)}
	defer b.out.Close()
	for _, name := range slices.Concat(l.local.Names, l.backup.Names) {
		if f := logdir.ParseBlockFile(name); f != nil {
			b.generation = max(b.generation, f.Generation)
		}
	}
	if err := b.out.FS.MakeDir(dir); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{b.rebuildRelics, b.rebuildSegments, b.finish} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return &b.loss, nil
}

type rebuild struct {
	*DamagedLog
	RebuildOptions
	out        *logdir.Files
	generation uint64
	loss       Loss

	// The end of the new log so far. rechained says that placeholders have made its chain differ from the old log's.
	at        format.Position
	time      int64
	timeline  uint32
	rechained bool
}

func (b *rebuild) backupSegments() *partReader {
	return &partReader{source: b.backup, files: b.backup.segments()}
}

func (b *rebuild) link(from, name string) error {
	to := b.out.PathOf(name)
	if err := b.out.FS.MakeDir(filepath.Dir(to)); err != nil {
		return err
	}
	return b.out.FS.Do("link", to, func() error { return os.Link(from, to) })
}

func (b *rebuild) keep(f *logdir.BlockFile) error {
	b.time = b.intact[f].lastTime
	return b.link(filepath.Join(b.dir, filepath.FromSlash(f.Name)), f.Name)
}

func (b *rebuild) write(ctx context.Context, kind byte, first, last uint64, fill func(*format.Merger) error) error {
	return archive.WriteFile(ctx, b.out, kind, logdir.RangeName{First: first, Last: last, Generation: b.generation + 1}, ctx.Err, fill)
}

// resolvePayload marks an item's payload as erased if it is listed as erased, or is lost.
func (b *rebuild) resolvePayload(it *format.Item) {
	_, erased := slices.BinarySearch(b.Erased, it.Number)
	if erased = erased || b.isErased(it.Number); !erased && it.Gone == format.CodecLost {
		b.loss.Payloads = append(b.loss.Payloads, it.Number)
	}
	if it.HasPayload && (erased || it.Gone == format.CodecLost) {
		it.Gone = format.CodecErased
	}
	b.noteMissingPayload(it)
	b.time = it.Time
}

// placeholder returns the item for a lost record, and notes the gap. before is the next record's time, or 0 if that is unknown.
func (b *rebuild) placeholder(number uint64, before int64) (*format.Item, error) {
	if n := len(b.loss.Gaps); n > 0 && b.loss.Gaps[n-1].Last == number-1 {
		b.loss.Gaps[n-1].Last, b.loss.Gaps[n-1].Before = number, before
	} else {
		b.loss.Gaps = append(b.loss.Gaps, Gap{First: number, Last: number, After: b.time, Before: before})
	}
	body, payload, err := b.Placeholder(number)
	it := &format.Item{Record: format.Record{Number: number, Time: cmp.Or(b.time, before), EndsCommand: true, Body: body, HasPayload: payload}}
	if payload {
		it.Gone = format.CodecLost
	}
	return it, err
}

func (b *rebuild) rebuildRelics(ctx context.Context) error {
	next := uint64(1)
	for _, f := range b.relics {
		err := b.writeRelics(ctx, next, f.First-1, nil)
		next = f.Last + 1
		if found := b.intact[f]; err == nil && found != nil && len(b.relicsIn(f.First, found.end.Record)) == len(b.relicsIn(f.First, f.Last)) {
			err = b.keep(f)
		} else if err == nil {
			err = b.writeRelics(ctx, f.First, f.Last, []*logdir.BlockFile{f})
		}
		if err != nil {
			return err
		}
	}
	return b.writeRelics(ctx, next, b.RemovedUpTo, nil)
}

func (b *rebuild) relicsIn(first, last uint64) []uint64 {
	i, _ := slices.BinarySearch(b.Relics, first)
	j, _ := slices.BinarySearch(b.Relics, last+1)
	return b.Relics[i:max(i, j)]
}

func (b *rebuild) requiresRelicFile(first, last uint64) bool {
	for from, to := range b.start.RelicRanges() {
		if first <= from && to <= last {
			return true
		}
	}
	return false
}

// writeRelics writes the relic file for a range of records, if one existed or is required.
func (b *rebuild) writeRelics(ctx context.Context, first, last uint64, local []*logdir.BlockFile) error {
	needed := b.relicsIn(first, last)
	if len(local) == 0 && len(needed) == 0 && !b.requiresRelicFile(first, last) {
		return nil
	}
	items := map[uint64]*format.Item{}
	take := func(it *format.Item) {
		if found := items[it.Number]; it.Number >= first && (found == nil || found.Gone == format.CodecLost) {
			own := *it
			own.Body, own.Payload = slices.Clone(it.Body), slices.Clone(it.Payload)
			items[it.Number] = &own
		}
	}
	for _, s := range []*partReader{{source: b.local, files: local}, {source: b.backup, files: b.backup.relics(first, last)}} {
		if err := s.each(last, take); err != nil {
			return err
		}
	}
	err := b.backupSegments().each(last, func(it *format.Item) {
		if _, ok := slices.BinarySearch(needed, it.Number); ok || items[it.Number] != nil || b.Useful(it.Body) {
			take(it)
		}
	})
	if err != nil {
		return err
	}
	numbers := slices.AppendSeq(slices.Clone(needed), maps.Keys(items))
	slices.Sort(numbers)
	return b.write(ctx, format.KindRelics, first, last, func(m *format.Merger) (err error) {
		for _, n := range slices.Compact(numbers) {
			it := items[n]
			if it == nil {
				if it, err = b.placeholder(n, 0); err != nil {
					return err
				}
			}
			b.resolvePayload(it)
			if err := m.AddRelic(b.ID, b.Timeline, it); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *rebuild) rebuildSegments(ctx context.Context) error {
	local, backup := &partReader{source: b.local, files: b.segments}, b.backupSegments()
	b.at, b.timeline = b.removed, b.Timeline
	writeUpTo := func(last uint64) error {
		if last = min(last, b.end.Block); last <= b.at.Block {
			return nil
		}
		return b.write(ctx, format.KindMerged, b.at.Block+1, last, func(m *format.Merger) (err error) {
			for err == nil && b.at.Block < last {
				err = b.rebuildBlock(m, local, backup)
			}
			return err
		})
	}
	for _, f := range b.segments {
		if err := writeUpTo(f.First - 1); err != nil {
			return err
		}
		if found := b.intact[f]; found != nil && found.before == b.at {
			if err := b.keep(f); err != nil {
				return err
			}
			b.at = found.end
		}
	}
	b.loss.Tail = b.lastBlock > b.end.Block
	return writeUpTo(logdir.MaxBlock)
}

// rebuildBlock adds the next block: from the log, from the backup, or made of placeholders.
func (b *rebuild) rebuildBlock(m *format.Merger, local, backup *partReader) error {
	index := b.at.Block + 1
	p, err := local.seek(index)
	if err == nil && (p == nil || p.Index > index || slices.ContainsFunc(p.Items, func(it format.Item) bool { return it.Gone == format.CodecLost })) {
		var spare *format.Part
		spare, err = backup.seek(index)
		p = betterPart(p, spare)
	}
	if err == nil && (p == nil || p.Index > index) {
		p, err = b.lostBlock(p)
	}
	if err != nil {
		return err
	}
	if p.First != b.at.Record+1 || !b.rechained && p.PreviousChain != b.at.Chain {
		return b.historyMismatch()
	}
	b.timeline = p.Timeline
	if err := m.BeginPart(b.timeline); err != nil {
		return err
	}
	b.time = max(b.time, p.Time)
	for i := range p.Items {
		b.resolvePayload(&p.Items[i])
		m.Add(&p.Items[i])
	}
	h := p.Header
	h.PreviousChain = b.at.Chain
	err = m.EndPart(h)
	if b.at = m.End; !b.rechained && b.at.Block == b.mark.Block && b.at != b.mark {
		return b.historyMismatch()
	}
	return err
}

func (b *rebuild) historyMismatch() error {
	return fmt.Errorf("%w: the blocks around block %d are intact, but belong to two different histories; restore a backup into a new directory", format.ErrDamaged, b.at.Block)
}

// betterPart returns the earlier of two parts. If they are the same block, spare supplies the payloads that p has lost.
func betterPart(p, spare *format.Part) *format.Part {
	switch {
	case spare == nil:
	case p == nil || spare.Index < p.Index:
		return spare
	case spare.End() == p.End() && spare.First == p.First:
		for i := range p.Items {
			if p.Items[i].Gone == format.CodecLost {
				p.Items[i] = spare.Items[i]
			}
		}
	}
	return p
}

// lostBlock returns a block with placeholders for all records before the next readable block.
func (b *rebuild) lostBlock(next *format.Part) (*format.Part, error) {
	last, before := b.end.Record, int64(0)
	if next != nil {
		last, before = next.First-1, next.Time
	}
	p := &format.Part{Header: format.Header{
		LogID: b.ID, Timeline: b.timeline, Index: b.at.Block + 1, First: b.at.Record + 1, Time: cmp.Or(b.time, before), PreviousChain: b.at.Chain,
	}}
	for n := p.First; n <= last; n++ {
		it, err := b.placeholder(n, before)
		if err != nil {
			return nil, err
		}
		p.Items, b.rechained = append(p.Items, *it), true
	}
	return p, nil
}

// finish writes the snapshots and metadata files, and an empty block for the log to continue from.
func (b *rebuild) finish(context.Context) error {
	for record, from := range b.Snapshots {
		// Any other snapshot would refer to a block of the old chain.
		if record == b.Kept.Base || !b.rechained {
			if err := b.link(from, logdir.SnapshotName(record)); err != nil {
				return err
			}
		}
	}
	if err := b.writeErasures(); err != nil {
		return err
	}
	if b.Kept.Payloads = max(b.Kept.Payloads, b.Kept.Base, b.dropped); b.Kept.Payloads > 0 {
		names, err := logdir.ListNames(b.out.Path, logdir.RelicsName)
		if err != nil {
			return err
		}
		relics := b.out.Segments(names, func(*logdir.BlockFile) bool { return true })
		if err := b.out.WriteLogStart(logdir.WithRelics(format.LogStart{Kept: b.Kept, LogID: b.ID, Removed: b.removed}, relics)); err != nil {
			return err
		}
	}
	timeline := b.Timeline
	if !b.loss.None() {
		timeline = format.NewTimeline()
	}
	end, err := b.out.WriteEmptySegment(timeline, b.at, b.time)
	if err == nil && b.loss.None() && b.at == b.mark {
		err = b.out.WriteCleanStop(end)
	}
	if err != nil {
		return err
	}
	// The links are not durable yet.
	for _, folder := range []string{logdir.ArchiveName, logdir.RelicsName, logdir.SnapshotsName, "."} {
		if _, err := os.Stat(b.out.PathOf(folder)); err == nil {
			if err := b.out.FS.SyncDir(b.out.PathOf(folder)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *rebuild) writeErasures() error {
	for _, file := range b.erasures {
		if err := b.out.FS.WriteWithDir(b.out.ErasurePath(file), datadir.Bytes(file)); err != nil {
			return err
		}
	}
	if len(b.unlisted) == 0 {
		return nil
	}
	return b.out.WriteErasure(slices.Compact(slices.Sorted(slices.Values(b.unlisted))))
}
