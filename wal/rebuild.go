package wal

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spoormq/spoor/internal/datadir"
)

// Mending is what a rebuild must be told of the records' meaning.
type Mending struct {
	// Erased has more records whose payloads must not come back, in order.
	Erased []uint64
	// Relics has the records up to [Remains.Gone] that must be there, in order.
	// Useful says which others are worth taking from a backup that has them all.
	Relics []uint64
	Useful func(body []byte) bool
	// StandIn returns the body for a record that no copy has, and whether it had a payload.
	StandIn func(number uint64) (body []byte, payload bool, err error)
	// Snapshots has the path of each file to take along, by its record.
	Snapshots map[uint64]string
	// Intercept is as in Options.
	Intercept func(op, path string) error
}

// Loss is what no copy had.
type Loss struct {
	Gaps []Gap
	// Payloads has the records that are there without theirs. They read as erased.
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

// Rebuild makes a whole log in dir, which must be new and on the same file
// system. It links the sound files, and writes the others anew from what they
// and the backup have. After any loss, the new log goes on on a timeline of its own.
func (r *Remains) Rebuild(ctx context.Context, dir string, m Mending) (*Loss, error) {
	b := &rebuild{Remains: r, Mending: m, disk: m.Intercept, out: dir, reader: &Reader{id: r.ID, files: newSegmentFiles(nil)}}
	defer b.reader.files.close()
	for _, name := range slices.Concat(r.local.Names, r.backup.Names) {
		if f := parseRemnant(name); f != nil {
			b.generation = max(b.generation, f.generation)
		}
	}
	if err := b.disk.MakeDir(dir); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{b.mendRelics, b.mendSegments, b.finish} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return &b.loss, nil
}

type rebuild struct {
	*Remains
	Mending
	disk       datadir.FS
	out        string
	reader     *Reader
	generation uint64
	loss       Loss

	// The new log so far. Once rechained, it no longer has the old one's chain.
	at        Position
	time      int64
	timeline  uint32
	rechained bool
}

func (b *rebuild) source(from Copy, files []*remnant) *source {
	return &source{Copy: from, id: b.ID, z: &b.z, files: files}
}

func (b *rebuild) backupSegments() *source {
	return b.source(b.backup, b.backup.segments())
}

func (b *rebuild) link(from, name string) error {
	to := filepath.Join(b.out, filepath.FromSlash(name))
	if err := b.disk.MakeDir(filepath.Dir(to)); err != nil {
		return err
	}
	return b.disk.Do("link", to, func() error { return os.Link(from, to) })
}

func (b *rebuild) keep(f *remnant) error {
	b.time = f.lastTime
	return b.link(filepath.Join(b.dir, filepath.FromSlash(f.name)), f.name)
}

func (b *rebuild) write(ctx context.Context, kind byte, first, last uint64, fill func(*merger) error) error {
	return b.reader.writeMerged(ctx, b.disk, b.out, kind, rangeName{first: first, last: last, generation: b.generation + 1}, ctx.Err, fill)
}

// settle decides what becomes of an item's payload.
func (b *rebuild) settle(it *item) {
	_, erased := slices.BinarySearch(b.Erased, it.Number)
	if erased = erased || b.isErased(it.Number); !erased && it.gone == codecLost {
		b.loss.Payloads = append(b.loss.Payloads, it.Number)
	}
	if it.HasPayload && (erased || it.gone == codecLost) {
		it.gone = codecErased
	}
	b.account(it)
	b.time = it.Time
}

// standIn returns the item for a lost record. before is the next one's time, if that is known.
func (b *rebuild) standIn(number uint64, before int64) (*item, error) {
	if n := len(b.loss.Gaps); n > 0 && b.loss.Gaps[n-1].Last == number-1 {
		b.loss.Gaps[n-1].Last, b.loss.Gaps[n-1].Before = number, before
	} else {
		b.loss.Gaps = append(b.loss.Gaps, Gap{First: number, Last: number, After: b.time, Before: before})
	}
	body, payload, err := b.StandIn(number)
	it := &item{Record: Record{Number: number, Time: cmp.Or(b.time, before), EndsCommand: true, Body: body, HasPayload: payload}}
	if payload {
		it.gone = codecLost
	}
	return it, err
}

func (b *rebuild) mendRelics(ctx context.Context) error {
	next := uint64(1)
	for _, f := range b.relics {
		err := b.gatherRelics(ctx, next, f.first-1, nil)
		if next = f.last + 1; err == nil && f.sound && len(b.relicsIn(f.first, f.end.Record)) == len(b.relicsIn(f.first, f.last)) {
			err = b.keep(f)
		} else if err == nil {
			err = b.gatherRelics(ctx, f.first, f.last, []*remnant{f})
		}
		if err != nil {
			return err
		}
	}
	return b.gatherRelics(ctx, next, b.Gone, nil)
}

func (b *rebuild) relicsIn(first, last uint64) []uint64 {
	i, _ := slices.BinarySearch(b.Relics, first)
	j, _ := slices.BinarySearch(b.Relics, last+1)
	return b.Relics[i:max(i, j)]
}

func (b *rebuild) demandsRelics(first, last uint64) bool {
	for r := range slices.Chunk([]byte(b.relicRanges), rangeSize) {
		if first <= le.Uint64(r) && le.Uint64(r[8:]) <= last {
			return true
		}
	}
	return false
}

// gatherRelics writes the relic file between two records, if there was or should be one.
func (b *rebuild) gatherRelics(ctx context.Context, first, last uint64, local []*remnant) error {
	needed := b.relicsIn(first, last)
	if len(local) == 0 && len(needed) == 0 && !b.demandsRelics(first, last) {
		return nil
	}
	items := map[uint64]*item{}
	take := func(it *item) {
		if held := items[it.Number]; it.Number >= first && (held == nil || held.gone == codecLost) {
			own := *it
			own.Body, own.payload = slices.Clone(it.Body), slices.Clone(it.payload)
			items[it.Number] = &own
		}
	}
	overlapping := remnants(b.backup.Names, func(f *remnant) bool { return f.kind == kindRelics && f.first <= last && f.last >= first })
	for _, s := range []*source{b.source(b.local, local), b.source(b.backup, overlapping)} {
		if err := s.each(last, take); err != nil {
			return err
		}
	}
	err := b.backupSegments().each(last, func(it *item) {
		if _, ok := slices.BinarySearch(needed, it.Number); ok || items[it.Number] != nil || b.Useful(it.Body) {
			take(it)
		}
	})
	if err != nil {
		return err
	}
	numbers := slices.AppendSeq(slices.Clone(needed), maps.Keys(items))
	slices.Sort(numbers)
	of := &block{header: header{logID: b.ID, timeline: b.Timeline}}
	return b.write(ctx, kindRelics, first, last, func(m *merger) (err error) {
		for _, n := range slices.Compact(numbers) {
			it := items[n]
			if it == nil {
				if it, err = b.standIn(n, 0); err != nil {
					return err
				}
			}
			b.settle(it)
			if err := m.addRelic(of, it); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *rebuild) mendSegments(ctx context.Context) error {
	local, backup := b.source(b.local, b.segments), b.backupSegments()
	b.at, b.timeline = b.gone, b.Timeline
	writeUpTo := func(last uint64) error {
		if last = min(last, b.end.Block); last <= b.at.Block {
			return nil
		}
		return b.write(ctx, kindMerged, b.at.Block+1, last, func(m *merger) (err error) {
			for err == nil && b.at.Block < last {
				err = b.mendBlock(m, local, backup)
			}
			return err
		})
	}
	for _, f := range b.segments {
		if err := writeUpTo(f.first - 1); err != nil {
			return err
		}
		if f.sound && f.before == b.at {
			if err := b.keep(f); err != nil {
				return err
			}
			b.at = f.end
		}
	}
	b.loss.Tail = b.lastBlock > b.end.Block
	return writeUpTo(anyBlock)
}

// mendBlock adds the next block, from whichever source has it.
func (b *rebuild) mendBlock(m *merger, local, backup *source) error {
	index := b.at.Block + 1
	p, err := local.seek(index)
	if err == nil && (p == nil || p.index > index || slices.ContainsFunc(p.items, func(it item) bool { return it.gone == codecLost })) {
		var spare *part
		spare, err = backup.seek(index)
		p = betterPart(p, spare)
	}
	if err == nil && (p == nil || p.index > index) {
		p, err = b.lostBlock(p)
	}
	if err != nil {
		return err
	}
	if p.first != b.at.Record+1 || !b.rechained && p.previous != b.at.Chain {
		return b.otherHistory()
	}
	if b.timeline = p.timeline; b.timeline != m.head.timeline {
		if err := m.flush(); err != nil {
			return err
		}
	}
	b.time = max(b.time, p.time)
	for i := range p.items {
		b.settle(&p.items[i])
		m.add(&p.items[i])
	}
	h := p.header
	h.previous = b.at.Chain
	err = m.endPart(h)
	if b.at = m.end; !b.rechained && b.at.Block == b.mark.Block && b.at != b.mark {
		return b.otherHistory()
	}
	return err
}

func (b *rebuild) otherHistory() error {
	return fmt.Errorf("%w: the blocks around block %d are intact, but of two histories; restore a backup into a new directory", ErrDamaged, b.at.Block)
}

// betterPart returns the earlier of two, with any payloads that only the other has.
func betterPart(p, spare *part) *part {
	switch {
	case spare == nil:
	case p == nil || spare.index < p.index:
		return spare
	case spare.position() == p.position() && spare.first == p.first:
		for i := range p.items {
			if p.items[i].gone == codecLost {
				p.items[i] = spare.items[i]
			}
		}
	}
	return p
}

// lostBlock returns a block with stand-ins for all the records before the next readable one.
func (b *rebuild) lostBlock(next *part) (*part, error) {
	last, before := b.end.Record, int64(0)
	if next != nil {
		last, before = next.first-1, next.time
	}
	p := &part{header: header{
		logID: b.ID, timeline: b.timeline, index: b.at.Block + 1, first: b.at.Record + 1, time: cmp.Or(b.time, before), previous: b.at.Chain,
	}}
	for n := p.first; n <= last; n++ {
		it, err := b.standIn(n, before)
		if err != nil {
			return nil, err
		}
		p.items, b.rechained = append(p.items, *it), true
	}
	return p, nil
}

// finish writes all that is not blocks, and an empty block to go on from.
func (b *rebuild) finish(context.Context) error {
	for record, from := range b.Snapshots {
		// Any other would name a block of the old chain.
		if record == b.Kept.Base || !b.rechained {
			if err := b.link(from, snapshotsName+"/"+numberName(record)); err != nil {
				return err
			}
		}
	}
	if err := b.writeErasures(); err != nil {
		return err
	}
	files := map[string][]byte{}
	if b.Kept.Payloads = max(b.Kept.Payloads, b.Kept.Base, b.dropped); b.Kept.Payloads > 0 {
		relics, err := listMerged(b.out, kindRelics, func(rangeName) bool { return true })
		if err != nil {
			return err
		}
		files[horizonName] = new((&horizon{Kept: b.Kept, logID: b.ID, gone: b.gone}).withRelics(relics)).encode()
	}
	h := header{kind: kindWritten, logID: b.ID, timeline: b.Timeline, span: 1, index: b.at.Block, time: b.time, chain: b.at.Chain}
	if !b.loss.None() {
		h.timeline = 0
		if _, err := (&fork{disk: b.disk, dir: b.out, until: b.at.Record, last: h}).branch(); err != nil {
			return err
		}
	} else {
		h.index, h.first, h.previous = h.index+1, b.at.Record+1, h.chain
		files[numberName(h.index)] = h.appendTo(binary.AppendUvarint(nil, headerSize))
		if b.at == b.mark {
			files[cleanStopName] = (&cleanStop{logID: b.ID, end: h.position()}).encode()
		}
	}
	for name, data := range files {
		if err := b.disk.Write(filepath.Join(b.out, name), datadir.Bytes(data)); err != nil {
			return err
		}
	}
	// The links are not durable yet.
	for _, folder := range []string{archiveName, relicsName, snapshotsName, "."} {
		if _, err := os.Stat(filepath.Join(b.out, folder)); err == nil {
			if err := b.disk.SyncDir(filepath.Join(b.out, folder)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *rebuild) writeErasures() error {
	dir := filepath.Join(b.out, erasuresName)
	for _, file := range b.erasures {
		if err := b.disk.WriteWithDir(filepath.Join(dir, erasureName(file)), datadir.Bytes(file)); err != nil {
			return err
		}
	}
	if len(b.unlisted) == 0 {
		return nil
	}
	return writeErasure(b.disk, b.out, b.ID, slices.Compact(slices.Sorted(slices.Values(b.unlisted))))
}
