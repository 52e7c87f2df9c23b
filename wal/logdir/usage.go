package logdir

import (
	"context"
	"errors"

	"github.com/spoormq/spoor/wal/format"
)

// RecordSet is a set of record numbers.
type RecordSet interface {
	Contains(n uint64) bool
	// Rank counts the members up to and including n.
	Rank(n uint64) uint64
}

func countBetween(set RecordSet, first, last uint64) uint64 {
	return set.Rank(last) - set.Rank(first-1)
}

// AnyBetween reports whether the set has a member from first to last.
func AnyBetween(set RecordSet, first, last uint64) bool { return countBetween(set, first, last) > 0 }

// An Extent is a range of the log that can only be removed whole. It is one file,
// unless the next file's first block is unreadable: then it includes that file too.
type Extent struct {
	// First and Last are record numbers.
	First, Last uint64
	// Size is its bytes on disk.
	Size  int64
	Files []*Segment
	// Next is the segment after it, or nil for the last extent.
	Next *Segment
}

// Extents divides the log, without its relics, into extents. The last one still grows.
func (f *Files) Extents() ([]Extent, error) {
	return WithVersion(f, func(v *Version) ([]Extent, error) { return f.ExtentsUpTo(v, MaxBlock) })
}

// ExtentsUpTo returns the extents up to the one with the given record, or just after it.
func (f *Files) ExtentsUpTo(v *Version, upTo uint64) (all []Extent, _ error) {
	e := Extent{First: v.Start.Removed.Record + 1}
	for i := 0; i < len(v.Segments) && e.First-1 <= upTo; i++ {
		size, err := v.CommittedSize(i)
		if err != nil {
			return nil, err
		}
		e.Files, e.Size, e.Last = append(e.Files, v.Segments[i]), e.Size+size, v.End.Record
		if i+1 < len(v.Segments) {
			start, err := f.FirstBlock(v, i+1)
			if err != nil {
				continue
			}
			e.Last, e.Next = start.First-1, v.Segments[i+1]
		}
		all = append(all, e)
		e = Extent{First: e.Last + 1}
	}
	return all, nil
}

// Usage estimates how much of a file is needed.
type Usage struct {
	size, reclaimable int64
	// The estimate is valid while the file has this many needed records and payloads.
	records, payloads uint64
}

// MostlyNeeded reports whether copying the file would free less than it writes. Such a file becomes a relic file by a hard link.
func (u Usage) MostlyNeeded() bool { return u.reclaimable < u.size/2 }

// WorthRewriting reports whether rewriting a relic file would free enough space.
func (u Usage) WorthRewriting() bool { return u.reclaimable >= u.size/8 }

// FileUsage estimates the usage of a closed file with the records from first to last. It reads the file's records, unless the
// cached estimate is still valid.
func (f *Files) FileUsage(ctx context.Context, seg *Segment, first, last uint64, records, payloads RecordSet) (Usage, error) {
	u := Usage{records: countBetween(records, first, last), payloads: countBetween(payloads, first, last)}
	if known := seg.Usage.Load(); known != nil && known.records == u.records && known.payloads == u.payloads {
		return *known, nil
	}
	var err error
	u.size, err = seg.Size()
	if u.reclaimable = u.size; err != nil || u.records == 0 {
		return u, err
	}
	mayHave := func(b *Block) bool {
		return b.Kind == format.KindRelics || AnyBetween(records, b.First, b.End().Record)
	}
	err = f.EachContents(ctx, seg, mayHave, func(c *DecodedBlock) error {
		var all, needed float64
		for i := range c.Slots {
			it := c.Item(i)
			body := float64(1 + len(it.Body))
			if all += body; records.Contains(it.Number) {
				needed += body
			}
			if it.HasStoredPayload() {
				if all += float64(it.PayloadSize); payloads.Contains(it.Number) {
					needed += float64(it.PayloadSize)
				}
			}
		}
		if needed > 0 {
			u.reclaimable -= int64(float64(format.FramedSize(c.Size())) * needed / all)
		}
		return nil
	})
	if err == nil {
		seg.Usage.Store(&u)
	}
	return u, err
}

// ExtentUsage is FileUsage for an extent. A damaged extent counts as fully reclaimable, so that it is never linked.
func (f *Files) ExtentUsage(ctx context.Context, e *Extent, records, payloads RecordSet) (Usage, error) {
	if len(e.Files) == 1 {
		if u, err := f.FileUsage(ctx, e.Files[0], e.First, e.Last, records, payloads); !errors.Is(err, format.ErrDamaged) {
			return u, err
		}
	}
	return Usage{size: e.Size, reclaimable: e.Size, records: countBetween(records, e.First, e.Last)}, nil
}

// TruncationPoint returns the record up to which the log must be truncated to free the given bytes, if the given records and
// payloads are to stay. It returns the log's last record if the closed files are not enough.
func (f *Files) TruncationPoint(ctx context.Context, bytes int64, records, payloads RecordSet) (uint64, error) {
	return WithVersion(f, func(v *Version) (uint64, error) {
		extents, err := f.ExtentsUpTo(v, MaxBlock)
		if err != nil {
			return 0, err
		}
		for _, e := range extents {
			if e.Next == nil {
				break
			}
			u, err := f.ExtentUsage(ctx, &e, records, payloads)
			if err != nil {
				return 0, err
			}
			if !u.MostlyNeeded() {
				bytes -= u.reclaimable
			}
			if bytes <= 0 {
				return e.Last, nil
			}
		}
		return v.End.Record, nil
	})
}
