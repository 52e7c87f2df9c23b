package wal

import (
	"context"
	"errors"
	"io/fs"
	"os"
)

// A file that is mostly needed is not copied into a relic file. It gets a hard link among them, and so becomes one.

// usage estimates how much of a file is needed.
type usage struct {
	size, needless int64
	// It holds while the file has so many needed records and payloads.
	records, payloads uint64
}

// dense says that copying the file would free less than it writes.
func (u usage) dense() bool { return u.needless < u.size/2 }

// wasteful says that a relic file is worth rewriting for the sake of space.
func (u usage) wasteful() bool { return u.needless >= u.size/8 }

// usageOf reads the records of a closed file that covers first to last, unless it has done so for as many needed ones.
func (r *Reader) usageOf(ctx context.Context, seg *segment, first, last uint64, records, payloads Numbers) (usage, error) {
	u := usage{records: countBetween(records, first, last), payloads: countBetween(payloads, first, last)}
	if known := seg.usage.Load(); known != nil && known.records == u.records && known.payloads == u.payloads {
		return *known, nil
	}
	var err error
	u.size, err = seg.size()
	if u.needless = u.size; err != nil || u.records == 0 {
		return u, err
	}
	mayHave := func(b *block) bool { return b.kind == kindRelics || anyBetween(records, b.first, b.position().Record) }
	err = r.eachContents(ctx, seg, mayHave, func(c *contents) error {
		var all, needed float64
		for i, s := range c.slots {
			number, body := c.record(i).Number, float64(1+s.bodyEnd-s.bodyStart)
			if all += body; records.Contains(number) {
				needed += body
			}
			if s.hasPayload && !isGone(c.chunks[s.chunk].codec) {
				payload := float64(s.payloadEnd - s.payloadAt)
				if all += payload; payloads.Contains(number) {
					needed += payload
				}
			}
		}
		if needed > 0 {
			u.needless -= int64(float64(c.end()-c.offset) * needed / all)
		}
		return nil
	})
	if err == nil {
		seg.usage.Store(&u)
	}
	return u, err
}

// Freeing returns the record up to which the log must be shortened to free so many bytes, if the given
// records and payloads are to stay. It returns the log's last record if no closed file is far enough.
func (r *Reader) Freeing(ctx context.Context, bytes int64, records, payloads Numbers) (uint64, error) {
	return viewing(r, func(v *view) (uint64, error) {
		extents, err := r.extents(v, anyBlock)
		if err != nil {
			return 0, err
		}
		for _, e := range extents {
			if e.next == nil {
				break
			}
			u, err := r.usageOfExtent(ctx, &e, records, payloads)
			if err != nil {
				return 0, err
			}
			if !u.dense() {
				bytes -= u.needless
			}
			if bytes <= 0 {
				return e.Last, nil
			}
		}
		return v.end.Record, nil
	})
}

// usageOfExtent takes one that is damaged for needless, so that it is never linked.
func (r *Reader) usageOfExtent(ctx context.Context, e *extent, records, payloads Numbers) (usage, error) {
	if len(e.files) == 1 {
		if u, err := r.usageOf(ctx, e.files[0], e.first, e.Last, records, payloads); !errors.Is(err, ErrDamaged) {
			return u, err
		}
	}
	return usage{size: e.Size, needless: e.Size, records: countBetween(records, e.first, e.Last)}, nil
}

// link durably makes relic files of the extents' files. They count once the horizon has passed them.
func (u *Upkeep) link(extents []extent) (relics []*segment, _ error) {
	dir := mergedDir(u.r.dir, kindRelics)
	if err := u.s.disk.MakeDir(dir); err != nil {
		return nil, err
	}
	for _, e := range extents {
		old := e.files[0]
		u.s.generation++
		seg := newMergedSegment(u.r.dir, kindRelics, rangeName{first: e.first, last: e.Last, generation: u.s.generation, origin: origin{old.kind, old.first}})
		if err := u.s.disk.Do("link", seg.path, func() error { return os.Link(old.path, seg.path) }); err != nil {
			return nil, err
		}
		seg.usage.Store(old.usage.Load())
		relics = append(relics, seg)
	}
	return relics, u.s.disk.SyncDir(dir)
}

// cannotLink reports whether an error says that the file system has no hard links.
func cannotLink(err error) bool {
	_, ofLink := errors.AsType[*os.LinkError](err)
	return ofLink && (errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission))
}
