package wal

import (
	"context"
	"fmt"
	"os"
	"slices"
)

// Numbers is a set of record numbers.
type Numbers interface {
	Contains(n uint64) bool
	// Rank counts those up to and including n.
	Rank(n uint64) uint64
}

func countBetween(set Numbers, first, last uint64) uint64 { return set.Rank(last) - set.Rank(first-1) }

func anyBetween(set Numbers, first, last uint64) bool { return countBetween(set, first, last) > 0 }

// Extent is a stretch of the log that can only be removed whole.
type Extent struct {
	// Last is its last record, and Size its bytes on disk.
	Last uint64
	Size int64
}

// extent is mostly one file. One whose successor cannot be read goes with that.
type extent struct {
	Extent
	first uint64
	files []*segment
	// next is the segment after it, or nil for the last.
	next *segment
}

// Extents divides the log, without its relics, into its files. The last one still grows.
func (r *Reader) Extents() ([]Extent, error) {
	return viewing(r, func(v *view) (all []Extent, _ error) {
		extents, err := r.extents(v, anyBlock)
		for _, e := range extents {
			all = append(all, e.Extent)
		}
		return all, err
	})
}

// extents returns those that begin at or before a record.
func (r *Reader) extents(v *view, upTo uint64) (all []extent, _ error) {
	e := extent{first: v.horizon.gone.Record + 1}
	for i := 0; i < len(v.segments) && e.first-1 <= upTo; i++ {
		size, err := v.limit(i)
		if err != nil {
			return nil, err
		}
		e.files, e.Size, e.Last = append(e.files, v.segments[i]), e.Size+size, v.end.Record
		if i+1 < len(v.segments) {
			start, err := r.segmentStart(v, i+1)
			if err != nil {
				continue
			}
			e.Last, e.next = start.first-1, v.segments[i+1]
		}
		all = append(all, e)
		e = extent{first: e.Last + 1}
	}
	return all, nil
}

// Shorten removes what the log no longer has to keep: the records up to
// kept.Base but for the given records, and the payloads up to kept.Payloads but
// for the given payloads, which must be among those records. The snapshot of
// kept.Base must exist, and earlier ones are removed.
func (u *Upkeep) Shorten(ctx context.Context, kept Kept, records, payloads Numbers) error {
	if err := u.moveHorizon(kept); err != nil {
		return err
	}
	if err := u.removeSnapshots(func(record uint64) bool { return record < kept.Base }); err != nil {
		return err
	}
	s := shortening{Upkeep: u, Kept: kept, records: records, payloads: payloads}
	// What frees space without taking any comes first.
	steps := []func(context.Context) error{s.dropRelics, s.closeLast, s.dropSegments, s.thinRelics, s.thinSegments}
	if u.Roughly {
		steps = []func(context.Context) error{s.dropRelics, s.dropSegments, s.thinRelics}
	}
	defer u.r.forgetPayloads(kept.Payloads)
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (u *Upkeep) moveHorizon(kept Kept) error {
	v := u.r.view()
	h := v.horizon
	switch {
	case kept == h.Kept:
		return nil
	case kept.Base < h.Base || kept.Payloads < max(h.Payloads, kept.Base) || kept.Payloads > v.end.Record:
		return fmt.Errorf("a log that keeps %+v and ends at record %d cannot be shortened to %+v", h.Kept, v.end.Record, kept)
	case kept.Base > 0:
		if _, err := os.Stat(u.r.SnapshotAt(kept.Base).Path); err != nil {
			return err
		}
	}
	h.Kept, h.logID = kept, u.r.id
	return u.change(func() error { return u.installHorizon(h, nil, func(*view) {}) })
}

func (r *Reader) forgetPayloads(upTo uint64) {
	if recent := r.recent.Load(); recent != nil {
		recent.trim(0, upTo)
	}
	r.dropCaches()
}

type shortening struct {
	*Upkeep
	Kept
	records, payloads Numbers
}

func (s *shortening) needless(number uint64, payloadStored bool) bool {
	return payloadStored && number <= s.Payloads && !s.payloads.Contains(number)
}

func (s *shortening) thin(it *item) {
	if s.needless(it.Number, it.HasPayload && it.gone == 0) {
		it.gone = codecDropped
	}
}

func (s *shortening) keep(it *item) bool {
	s.thin(it)
	return s.records.Contains(it.Number)
}

func (s *shortening) closeLast(ctx context.Context) error {
	return s.closeUpTo(ctx, s.Payloads)
}

// closeUpTo sees to it that the records up to the given one lie in closed segments.
func (u *Upkeep) closeUpTo(ctx context.Context, record uint64) error {
	v := u.r.view()
	if len(v.segments) == 0 {
		return nil
	}
	start, err := u.r.segmentStart(v, len(v.segments)-1)
	if err != nil || start.first > record {
		return err
	}
	return u.s.closeSegment(ctx)
}

func (s *shortening) dropRelics(context.Context) error {
	return s.runs(s.r.view().relics,
		func(seg *segment) (bool, error) { return !anyBetween(s.records, seg.name.first, seg.name.last), nil },
		func(run []*segment) error { return s.change(func() error { return s.replaceRelics(run, nil) }) })
}

// dropSegments removes the files that end at or before the base, a file's worth at a time.
func (s *shortening) dropSegments(ctx context.Context) error {
	extents, err := s.r.extents(s.r.view(), s.Base)
	extents = slices.DeleteFunc(extents, func(e extent) bool { return e.next == nil || e.Last > s.Base || s.Base == 0 })
	for err == nil && len(extents) > 0 {
		var d dropping
		if d, err = s.nextDropping(ctx, extents); err == nil {
			err = s.change(func() error { return s.drop(ctx, d) })
		}
		if d.link && cannotLink(err) {
			s.Link, err = false, nil
			continue
		}
		extents = extents[len(d.extents):]
	}
	return err
}

// linksPerStep lets many files share the syncs of one step.
const linksPerStep = 256

// A dropping is one step of dropSegments. Those of its extents that hold anything needed are all linked, or all copied from.
type dropping struct {
	extents, needed []extent
	link            bool
}

func (s *shortening) nextDropping(ctx context.Context, extents []extent) (d dropping, _ error) {
	var size int64
	for _, e := range extents {
		cost := e.Size
		if anyBetween(s.records, e.first, e.Last) {
			link := s.Link
			if link {
				u, err := s.r.usageOfExtent(ctx, &e, s.records, s.payloads)
				if link = u.dense(); err != nil {
					return d, err
				}
			}
			if len(d.needed) > 0 && link != d.link {
				break
			}
			if d.needed, d.link = append(d.needed, e), link; link {
				cost = s.fileSize() / linksPerStep
			}
		}
		if d.extents, size = append(d.extents, e), size+cost; size >= s.fileSize() {
			break
		}
	}
	return d, nil
}

// drop carries what is needed of the first extents into relic files, which
// count from the moment that the horizon has passed them.
func (s *shortening) drop(ctx context.Context, d dropping) error {
	old, v := filesOf(d.extents), s.r.view()
	next, err := s.r.blockAt(v, place{blockStart: blockStart{index: d.extents[len(d.extents)-1].next.first}, segment: len(old)})
	if err != nil {
		return err
	}
	added, err := s.carryOver(ctx, d)
	if err != nil {
		return err
	}
	relics := slices.Concat(v.relics, added)
	h := v.horizon.withRelics(relics)
	h.gone = next.before()
	return s.installHorizon(h, old, func(v *view) { v.relics, v.segments = relics, replaced(v.segments, old, nil) })
}

func (s *shortening) carryOver(ctx context.Context, d dropping) ([]*segment, error) {
	if len(d.needed) == 0 {
		return nil, nil
	}
	if d.link {
		return s.link(d.needed)
	}
	seg, err := s.gather(ctx, filesOf(d.needed), d.extents[0].first, d.extents[len(d.extents)-1].Last,
		func(b *block) bool { return anyBetween(s.records, b.first, b.position().Record) }, s.keep)
	if seg == nil {
		return nil, err
	}
	return []*segment{seg}, err
}

func filesOf(extents []extent) (files []*segment) {
	for _, e := range extents {
		files = append(files, e.files...)
	}
	return files
}

// thinRelics rewrites the relic files that hold anything needless or, if tolerant, much.
func (s *shortening) thinRelics(ctx context.Context) error {
	return s.renew(s.r.view().relics, func(seg *segment) (bool, error) {
		if s.Tolerant {
			u, err := s.r.usageOf(ctx, seg, seg.name.first, seg.name.last, s.records, s.payloads)
			return u.wasteful(), err
		}
		return s.r.anyIn(ctx, seg, func(*block) bool { return true }, func(number uint64, payloadStored bool) bool {
			return !s.records.Contains(number) || s.needless(number, payloadStored)
		})
	}, func(run []*segment) error { return s.rewriteRelics(ctx, run, s.keep) })
}

// thinSegments rewrites the files that hold needless payloads.
func (s *shortening) thinSegments(ctx context.Context) error {
	files, err := s.closedBetween(1, s.Payloads)
	if err != nil {
		return err
	}
	return s.renew(files, func(seg *segment) (bool, error) {
		if seg.bare {
			return false, nil
		}
		bare := true
		stale, err := s.r.anyIn(ctx, seg, func(b *block) bool {
			bare = bare && b.chunksSize == 0
			return b.chunksSize > 0 && b.first <= s.Payloads
		}, s.needless)
		seg.bare = bare && err == nil
		return stale, err
	}, func(run []*segment) error { return s.rewrite(ctx, run, s.thin) })
}

// renew rewrites the stale files, and merges small ones with their neighbours:
// else a quiet log would gain a file at each step.
func (s *shortening) renew(files []*segment, isStale func(*segment) (bool, error), rewrite func(run []*segment) error) error {
	stale := map[*segment]bool{}
	return s.runs(files, func(seg *segment) (bool, error) {
		size, err := seg.size()
		if err != nil {
			return false, err
		}
		stale[seg], err = isStale(seg)
		return stale[seg] || size < s.fileSize()/16, err
	}, func(run []*segment) error {
		if len(run) == 1 && !stale[run[0]] {
			return nil
		}
		if err := s.yield(); err != nil {
			return err
		}
		return rewrite(run)
	})
}

// closedBetween returns the closed segments that hold the records from first to last.
func (u *Upkeep) closedBetween(first, last uint64) (files []*segment, _ error) {
	v := u.r.view()
	extents, err := u.r.extents(v, last)
	for _, e := range extents {
		if e.next != nil && e.Last >= first && e.first <= last {
			files = append(files, e.files...)
		}
	}
	return files, err
}
