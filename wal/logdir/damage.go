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

// change applies f, which must either only add or only remove records.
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

// chunkError turns a chunk's failure to decompress into a [format.ChunkError], and notes the damage.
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

// Damaged returns the records whose payloads are known to be damaged in this copy of the log. Any read that finds a damaged
// payload adds to later results. The returned set is immutable.
func (f *Files) Damaged() *roaring64.Bitmap {
	k := &f.damage
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.shared == nil {
		k.shared = k.records.Clone()
	}
	return k.shared
}

// DamageChanged returns a channel that is closed when [Files.Damaged] next changes.
func (f *Files) DamageChanged() <-chan struct{} { return f.damage.changed.Next() }

// SuspectFiles names the files in which a read has found damage outside the payloads, unless [Files.Scrub] has since found them
// intact.
func (f *Files) SuspectFiles() (names []string) {
	v := f.Current()
	for _, seg := range slices.Concat(v.Relics, v.Segments) {
		if seg.suspect.Load() {
			names = append(names, f.NameOf(seg.Path))
		}
	}
	return names
}

// FilesWithDamagedPayloads names the files that contain the records of [Files.Damaged].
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

// Scrub reads one of the files of [Files.Copy] from the disk, bypassing all caches, and checks each checksum and the chain. It is
// not for snapshots. pace is called with the number of bytes after each read, and may block or abort the work.
//
// It returns the records with damaged payloads, and adds them to [Files.Damaged]. Other damage is an error, and ends the check of
// that file. A file that has been replaced meanwhile counts as intact, since replacing it read it.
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

// ScrubFile is Scrub for a file of blocks. It returns [ErrReplaced] if the file is replaced meanwhile.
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

// scrubBlock decompresses no payload: corruption shows in the checksum of the stored bytes.
func scrubBlock(c *Cursor, b *Block, pace func(int) error) (lost []uint64, _ error) {
	data, err := c.Read(b.RecordsAt(), b.ContentsSize())
	if err != nil {
		return nil, err
	}
	contents, err := c.files.decodeBlock(b, slices.Clone(data))
	if err != nil {
		return nil, err
	}
	if !contents.MatchesChain() {
		return nil, b.MarkDamaged(format.ErrChainMismatch)
	}
	for i, k := range contents.Chunks {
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
			_ = c.files.chunkError(contents, uint32(i), errors.New("a payload chunk fails its checksum"))
			lost = append(lost, contents.RecordsIn(uint32(i))...)
		}
	}
	return lost, pace(int(b.EndOffset()-b.Offset) - int(b.ChunksSize))
}
