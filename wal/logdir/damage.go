package logdir

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync"
	"syscall"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/wal/format"
)

// knownDamage has the records whose payloads a read has found damaged. The zero value is ready.
type knownDamage struct {
	mu      sync.Mutex
	records roaring64.Bitmap
	// shared is an immutable copy of records, or nil.
	shared  *roaring64.Bitmap
	changed notify.Broadcast
}

// change takes a function that only adds, or only removes.
func (k *knownDamage) change(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := k.records.GetCardinality()
	if f(); k.records.GetCardinality() == before {
		return
	}
	k.shared = nil
	k.changed.Notify()
}

// NoteDamage adds to [Files.Damaged].
func (f *Files) NoteDamage(records ...uint64) {
	f.damage.change(func() { f.damage.records.AddMany(records) })
}

// ForgetDamage removes records from [Files.Damaged].
func (f *Files) ForgetDamage(records *roaring64.Bitmap) {
	f.damage.change(func() { f.damage.records.AndNot(records) })
}

// ForgetDamageAfter removes all later records from [Files.Damaged].
func (f *Files) ForgetDamageAfter(record uint64) {
	f.damage.change(func() { f.damage.records.RemoveRange(record+1, 1<<63) })
}

// chunkError turns a chunk's failure to inflate into a [ChunkError], and notes the damage.
func (f *Files) chunkError(c *DecodedBlock, chunk uint32, err error) error {
	err = format.ErrorAt(c.Segment.Path, c.Chunks[chunk].Offset, err)
	damage, ok := errors.AsType[*format.DamageError](err)
	if !ok {
		return err
	}
	fault := &format.ChunkError{DamageError: *damage, Records: c.RecordsIn(chunk)}
	f.NoteDamage(fault.Records...)
	return fault
}

// Damaged returns the records whose payloads are known to be damaged in this copy of the log.
// Any read that meets such a payload adds to them. The set is immutable.
func (f *Files) Damaged() *roaring64.Bitmap {
	k := &f.damage
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.shared == nil {
		k.shared = k.records.Clone()
	}
	return k.shared
}

// DamageChanged returns a channel that is closed when [Reader.Damaged] next changes.
func (f *Files) DamageChanged() <-chan struct{} { return f.damage.changed.Next() }

// SuspectFiles names the files in which a read has met damage other than to a payload,
// unless a [Reader.Scrub] has found them sound since.
func (f *Files) SuspectFiles() (names []string) {
	v := f.Current()
	for _, seg := range slices.Concat(v.Relics, v.Segments) {
		if seg.suspect.Load() {
			names = append(names, f.NameOf(seg.Path))
		}
	}
	return names
}

// FilesWithDamagedPayloads names the files that hold the records of [Reader.Damaged].
func (f *Files) FilesWithDamagedPayloads() (names []string) {
	v := f.Current()
	for all := f.Damaged().Iterator(); all.HasNext(); {
		n := all.Next()
		if within, err := v.ForRecord(n); err == nil && len(within.Segments) > 0 {
			i := f.SearchSegments(within, func(b *BlockSummary) bool { return b.First <= n })
			names = slices.Compact(append(names, f.NameOf(within.Segments[i].Path)))
		}
	}
	return names
}

// Scrub reads one of the files of [Reader.Copy] from the disk, past all caches, and checks each checksum and
// the chain. It is not for snapshots. pace is told of the bytes as they are read, and may wait or end the work.
//
// It returns the records with damaged payloads, which it adds to [Reader.Damaged]. Other damage is an error,
// and ends the check of that file. A file that has been replaced meanwhile was read for that, and counts as sound.
func (f *Files) Scrub(ctx context.Context, name string, pace func(bytes int) error) (lost []uint64, err error) {
	if path.Dir(name) == ErasuresName {
		return nil, f.checkErasure(name)
	}
	file, ok := f.Lookup(name)
	if !ok {
		return nil, nil
	}
	if lost, err = f.ScrubFile(ctx, file, pace); errors.Is(err, ErrReplaced) {
		err = nil
	}
	return lost, err
}

// ScrubFile returns the records whose payloads it has found damaged.
func (f *Files) ScrubFile(ctx context.Context, file VersionFile, pace func(int) error) (lost []uint64, err error) {
	c, size := f.NewCursor(), file.Version.EndOffset
	defer func() {
		if errors.Is(err, syscall.EIO) {
			err = format.DamageAt(file.Path, c.Offset, "the disk cannot read it")
		}
		if err == nil || errors.Is(err, format.ErrDamaged) {
			file.suspect.Store(err != nil)
		}
	}()
	if !file.Open {
		if size, err = file.Size(); err != nil {
			return nil, err
		}
	}
	datadir.DropFromPageCache(file.Path, size)
	err = c.walkFile(ctx, file.Segment, size, func(c *Cursor, b *Block) error {
		found, err := scrubBlock(c, b, pace)
		lost = append(lost, found...)
		return err
	})
	if err == nil && file.Next != nil {
		err = c.CheckNext(file.Next)
	}
	return lost, err
}

// scrubBlock inflates no payload: decay shows in the checksum of what is stored.
func scrubBlock(c *Cursor, b *Block, pace func(int) error) (lost []uint64, _ error) {
	data, err := c.Read(b.RecordsAt(), b.ContentsSize())
	if err != nil {
		return nil, err
	}
	held, err := c.files.decodeBlock(b, slices.Clone(data))
	if err != nil {
		return nil, err
	}
	if !held.MatchesChain() {
		return nil, b.MarkDamaged(format.ErrChainMismatch)
	}
	for i, k := range held.Chunks {
		var sum uint32
		for at, end := k.Offset, k.Offset+int64(k.StoredSize); at < end; at += readSize {
			data, err := c.Read(at, min(readSize, end-at))
			if err == nil {
				err = pace(len(data))
			}
			if err != nil {
				return lost, err
			}
			sum = format.ExtendChecksum(sum, data)
		}
		if sum != k.Checksum {
			_ = c.files.chunkError(held, uint32(i), errors.New("a payload chunk fails its checksum"))
			lost = append(lost, held.RecordsIn(uint32(i))...)
		}
	}
	return lost, pace(int(b.EndOffset()-b.Offset) - int(b.ChunksSize))
}
