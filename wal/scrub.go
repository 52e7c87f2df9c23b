package wal

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spoormq/spoor/internal/datadir"
)

// Copy returns the committed log's files as they are now, but for the horizon. It keeps
// none of them: one that an [Upkeep] has replaced since then gives [fs.ErrNotExist].
func (r *Reader) Copy() (Copy, error) {
	paths, err := r.erasureFiles()
	snapshots, unlisted := r.Snapshots()
	for _, s := range snapshots {
		paths = append(paths, s.Path)
	}
	v := r.view()
	for _, seg := range slices.Concat(v.relics, v.segments) {
		paths = append(paths, seg.path)
	}
	c := Copy{ReadAt: r.ReadFileAt}
	for _, at := range paths {
		c.Names = append(c.Names, r.nameOf(at))
	}
	return c, errors.Join(err, unlisted)
}

// ReadFileAt is the ReadAt of [Reader.Copy]. It checks none of the bytes.
func (r *Reader) ReadFileAt(name string, offset int64) ([]byte, error) {
	limit := int64(math.MaxInt64)
	switch f, ok := r.fileNamed(name); {
	case offset < 0, !ok && path.Dir(name) != snapshotsName && path.Dir(name) != erasuresName, !fs.ValidPath(name):
		return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	case ok && f.open:
		limit = f.view.endOffset
	}
	return readAround(r.pathOf(name), offset, limit)
}

func (r *Reader) pathOf(name string) string { return filepath.Join(r.dir, filepath.FromSlash(name)) }

// SnapshotName returns the name, as in [File], of the snapshot of a record.
func (*Reader) SnapshotName(record uint64) string {
	return path.Join(snapshotsName, numberName(record))
}

// SnapshotNamed returns the record of the snapshot that has a name as in [File], if it is a snapshot's.
func (*Reader) SnapshotNamed(name string) (record uint64, ok bool) {
	record, ok = parseNumberName(path.Base(name))
	return record, ok && path.Dir(name) == snapshotsName
}

// viewFile is a file of blocks in a view.
type viewFile struct {
	*segment
	view *view
	// next is the segment after it. It is nil among relics, and if the file is open: the last, which still grows.
	next *segment
	open bool
}

func (r *Reader) fileNamed(name string) (f viewFile, ok bool) {
	v, at := r.view(), r.pathOf(name)
	named := func(seg *segment) bool { return seg.path == at }
	if i := slices.IndexFunc(v.relics, named); i >= 0 {
		return viewFile{segment: v.relics[i], view: v}, true
	}
	i := slices.IndexFunc(v.segments, named)
	if i < 0 {
		return f, false
	}
	if f = (viewFile{segment: v.segments[i], view: v, open: i == len(v.segments)-1}); !f.open {
		f.next = v.segments[i+1]
	}
	return f, true
}

// Scrub reads one of the files of [Reader.Copy] from the disk, past all caches, and checks each checksum and
// the chain. It is not for snapshots. pace is told of the bytes as they are read, and may wait or end the work.
//
// It returns the records with damaged payloads, which it adds to [Reader.Damaged]. Other damage is an error,
// and ends the check of that file. A file that has been replaced meanwhile was read for that, and counts as sound.
func (r *Reader) Scrub(ctx context.Context, name string, pace func(bytes int) error) (lost []uint64, err error) {
	if path.Dir(name) == erasuresName {
		return nil, r.checkErasure(name)
	}
	f, ok := r.fileNamed(name)
	if !ok {
		return nil, nil
	}
	if lost, err = r.scrub(ctx, f, pace); errors.Is(err, errMoved) {
		err = nil
	}
	return lost, err
}

func (r *Reader) checkErasure(name string) error {
	file, err := os.ReadFile(r.pathOf(name))
	if errors.Is(err, syscall.EIO) || err == nil && erasureName(file) != path.Base(name) {
		return damaged(r.pathOf(name), 0, "this list of erasures does not have the hash that its name gives")
	}
	return err
}

// scrub returns the records whose payloads it has found damaged.
func (r *Reader) scrub(ctx context.Context, f viewFile, pace func(int) error) (lost []uint64, err error) {
	c, size := r.newCursor(), f.view.endOffset
	defer func() {
		if errors.Is(err, syscall.EIO) {
			err = damaged(f.path, c.offset, "the disk cannot read it")
		}
		if err == nil || errors.Is(err, ErrDamaged) {
			f.suspect.Store(err != nil)
		}
	}()
	if !f.open {
		if size, err = f.size(); err != nil {
			return nil, err
		}
	}
	datadir.DropFromPageCache(f.path, size)
	c.seek(f.segment, f.first, 0, size)
	err = c.visitUpTo(ctx, anyBlock, func(c *cursor, b *block) error {
		found, err := scrubBlock(c, b, pace)
		lost = append(lost, found...)
		return err
	})
	if err == nil {
		err = f.checkEnd(c)
	}
	if err == nil && f.next != nil {
		err = c.leadsTo(f.next)
	}
	return lost, err
}

// scrubBlock inflates no payload: decay shows in the checksum of what is stored.
func scrubBlock(c *cursor, b *block, pace func(int) error) (lost []uint64, _ error) {
	data, err := c.read(b.recordsAt(), int64(b.recordsSize)+b.tableSize())
	if err != nil {
		return nil, err
	}
	held, err := decodeContents(&c.files.unzipper, b, slices.Clone(data))
	if err == nil && b.kind == kindWritten && b.chainOver(held.records) != b.chain {
		err = errOffChain
	}
	if err != nil {
		return nil, b.fault(err)
	}
	for i, k := range held.chunks {
		var sum uint32
		for at, end := k.offset, k.offset+int64(k.stored); at < end; at += readSize {
			data, err := c.read(at, min(readSize, end-at))
			if err == nil {
				err = pace(len(data))
			}
			if err != nil {
				return lost, err
			}
			sum = crc32.Update(sum, castagnoli, data)
		}
		if sum != k.sum {
			_ = c.files.chunkFault(held, uint32(i), errors.New("a payload chunk fails its checksum"))
			lost = append(lost, held.recordsIn(uint32(i))...)
		}
	}
	return lost, pace(int(b.end()-b.offset) - int(b.chunksSize))
}

// SuspectFiles names the files in which a read has met damage other than to a payload,
// unless a [Reader.Scrub] has found them sound since.
func (r *Reader) SuspectFiles() (names []string) {
	v := r.view()
	for _, seg := range slices.Concat(v.relics, v.segments) {
		if seg.suspect.Load() {
			names = append(names, r.nameOf(seg.path))
		}
	}
	return names
}

// FilesWithDamagedPayloads names the files that hold the records of [Reader.Damaged].
func (r *Reader) FilesWithDamagedPayloads() (names []string) {
	v := r.view()
	for all := r.Damaged().Iterator(); all.HasNext(); {
		n := all.Next()
		if within, err := v.around(n); err == nil && len(within.segments) > 0 {
			i := r.searchSegments(within, func(b *blockStart) bool { return b.first <= n })
			names = slices.Compact(append(names, r.nameOf(within.segments[i].path)))
		}
	}
	return names
}
