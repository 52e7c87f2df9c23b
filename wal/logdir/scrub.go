package logdir

import (
	"context"
	"errors"
	"path"
	"slices"
	"syscall"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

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
	c.MoveTo(file.Segment, file.FirstIndex, 0, size)
	err = c.visitUpTo(ctx, MaxBlock, func(c *Cursor, b *Block) error {
		found, err := scrubBlock(c, b, pace)
		lost = append(lost, found...)
		return err
	})
	if err == nil {
		err = file.checkEnd(c)
	}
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
