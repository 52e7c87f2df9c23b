package salvage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// DamagedLog is what can be read of a log that may be damaged. No broker can start on it until Close.
type DamagedLog struct {
	ID       [16]byte
	Timeline uint32
	// RemovedUpTo is the last record that retention has removed.
	RemovedUpTo uint64
	// Kept is what [DamagedLog.Rebuild] writes into the log start. Its Base must not be before RemovedUpTo. If the log start is
	// lost, Kept is zero and the caller must find the base.
	Kept format.Kept
	// Damaged names the damaged files. Snapshots are not checked.
	Damaged []string

	dir              string
	lock             *logdir.Lock
	local, backup    source
	segments, relics []*logdir.BlockFile
	intact           map[*logdir.BlockFile]*intactFile
	removed          format.Position
	start            format.LogStart // zero if its file is missing or damaged
	mark             format.Position // of a clean stop
	// end is the last position known to be committed. File names may show that there were blocks up to lastBlock.
	end       format.Position
	lastBlock uint64
	// erasures are the intact erasure lists, and erased is the records in them. unlisted is the records whose payloads are marked
	// as erased but are in no list.
	erasures         [][]byte
	erased, unlisted []uint64
	dropped          uint64 // the last payload that is marked as dropped
}

// An intactFile is a file that a rebuild can keep unchanged.
type intactFile struct {
	before, end format.Position
	lastTime    int64
}

// Inspect locks the log in dir and reads all of it, changing nothing. It visits each readable record in order, and says whether
// its payload is lost. The backup, if it has any files, must be of the same history.
func Inspect(ctx context.Context, dir string, backup logdir.Copy, visit func(r format.Record, payloadLost bool) error, progress func(done, total uint64)) (*DamagedLog, error) {
	lock, err := logdir.LockDir(dir, logdir.LockToSalvage)
	if err != nil {
		return nil, err
	}
	z := &format.Decompressor{}
	l := &DamagedLog{dir: dir, lock: lock, local: source{z: z}, backup: source{Copy: backup, z: z}, intact: map[*logdir.BlockFile]*intactFile{}}
	if err := l.inspect(ctx, visit, progress); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Close releases the directory.
func (l *DamagedLog) Close() error { return l.lock.Close() }

// MarkCommitted notes that a block is known to have been committed.
func (l *DamagedLog) MarkCommitted(p format.Position) {
	if p.Block > l.end.Block {
		l.end, l.lastBlock = p, max(l.lastBlock, p.Block)
	}
}

// End returns the last position that is known to have been committed.
func (l *DamagedLog) End() format.Position { return l.end }

func (l *DamagedLog) inspect(ctx context.Context, visit func(format.Record, bool) error, progress func(done, total uint64)) error {
	for _, step := range []func() error{l.list, l.identify, l.findLogStart, l.readMark, l.readErasures} {
		if err := step(); err != nil {
			return err
		}
	}
	l.segments = logdir.SelectFiles(l.local.Names, func(f *logdir.BlockFile) bool { return f.Kind != format.KindRelics && f.First > l.removed.Block })
	l.relics = logdir.SelectFiles(l.local.Names, func(f *logdir.BlockFile) bool { return f.Kind == format.KindRelics && f.Last <= l.removed.Record })
	l.MarkCommitted(l.removed)
	if n := len(l.segments); n > 0 && l.segments[n-1].Kind == format.KindMerged {
		l.lastBlock = max(l.lastBlock, l.segments[n-1].Last+1) // the last block is never archived
	} else if n > 0 {
		l.lastBlock = max(l.lastBlock, l.segments[n-1].First-1)
	}
	files := slices.Concat(l.relics, l.segments)
	for i, f := range files {
		if err := errors.Join(ctx.Err(), l.inspectFile(f, visit)); err != nil {
			return err
		}
		progress(uint64(i+1), uint64(len(files)))
	}
	return nil
}

func (l *DamagedLog) list() (err error) {
	l.local.ReadAt = func(name string, offset int64) ([]byte, error) {
		return logdir.ReadPastBadSectors(filepath.Join(l.dir, filepath.FromSlash(name)), offset, math.MaxInt64)
	}
	l.local.Names, err = logdir.ListNames(l.dir, ".", logdir.ArchiveName, logdir.RelicsName, logdir.ErasuresName)
	return err
}

// firstHeader returns the first intact header in a file, if there is one.
func (l *DamagedLog) firstHeader(f *logdir.BlockFile) (format.Header, bool, error) {
	data, err := l.local.Read(f.Name)
	h, found := format.FindHeader(data, func(h *format.Header) bool { return h.Kind == f.Kind && h.Index >= f.First && h.Index <= f.Last })
	if found {
		return h, true, nil
	}
	return h, false, err
}

// identify finds the log's id. It takes the first id that two files share, so that one stray file cannot decide it.
func (l *DamagedLog) identify() error {
	seen := map[[16]byte]bool{}
	for _, f := range l.local.segments() {
		h, ok, err := l.firstHeader(f)
		if err != nil {
			return err
		}
		if !ok {
			continue
		}
		if l.ID = h.LogID; seen[l.ID] {
			break
		}
		seen[l.ID] = true
	}
	if len(seen) == 0 {
		return fmt.Errorf("%w: no block in %s can be read, so there is nothing to repair; restore a backup into a new directory", format.ErrDamaged, l.dir)
	}
	l.local.id, l.backup.id = l.ID, l.ID
	return nil
}

// findLogStart reads the log start. If that is lost, the first file shows which blocks retention had removed.
func (l *DamagedLog) findLogStart() error {
	h, err := logdir.ReadLogStart(l.dir)
	if err == nil {
		err = logdir.CheckLogStart(h, l.dir, l.ID)
	}
	// Only retention creates the relics directory.
	missing := err == nil && h == format.LogStart{} && slices.Contains(l.local.Names, logdir.RelicsName)
	if !missing && !errors.Is(err, format.ErrDamaged) {
		l.Kept, l.removed, l.RemovedUpTo, l.start = h.Kept, h.Removed, h.Removed.Record, h
		return err
	}
	l.Damaged = append(l.Damaged, logdir.LogStartName)
	for _, f := range l.local.segments() {
		first, ok, err := l.firstHeader(f)
		if err != nil || ok && first.Index == f.First {
			l.removed, l.RemovedUpTo = first.Start(), first.First-1
			return err
		}
	}
	return fmt.Errorf("%w: neither the horizon file nor a segment in %s says where the log begins; restore a backup into a new directory", format.ErrDamaged, l.dir)
}

func (l *DamagedLog) readMark() error {
	data, err := l.local.Read(logdir.CleanStopName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if mark, fault := format.DecodeCleanStop(data); fault == nil && mark.LogID == l.ID {
		l.mark = mark.End
		l.MarkCommitted(mark.End)
	} else {
		l.Damaged = append(l.Damaged, logdir.CleanStopName)
	}
	return err
}

func (l *DamagedLog) readErasures() error {
	for i, from := range []source{l.local, l.backup} {
		for _, name := range from.Names {
			if path.Dir(name) != logdir.ErasuresName || strings.HasSuffix(name, datadir.TemporarySuffix) {
				continue
			}
			file, err := from.Read(name)
			if err != nil {
				return err
			}
			if numbers, err := format.DecodeErasure(file, &l.ID); err == nil {
				l.erasures, l.erased = append(l.erasures, file), append(l.erased, numbers...)
			} else if i == 0 {
				l.Damaged = append(l.Damaged, name)
			}
		}
	}
	slices.Sort(l.erased)
	return nil
}

func (l *DamagedLog) isErased(number uint64) bool {
	_, found := slices.BinarySearch(l.erased, number)
	return found
}

// inspectFile reads a file, and decides whether a rebuild can keep it unchanged.
func (l *DamagedLog) inspectFile(f *logdir.BlockFile, visit func(format.Record, bool) error) error {
	s := scanner{source: l.local, file: f}
	var found intactFile
	last, stale := f.Last == logdir.MaxBlock, false
	for {
		b, err := s.next()
		if err != nil {
			return err
		}
		if b == nil {
			break
		}
		if found.end.Block == 0 {
			found.before = b.Start()
		} else if b.Index != found.end.Block+1 || b.CheckContinues(found.end) != nil {
			s.flawed = true
		}
		if found.end = b.End(); f.Kind != format.KindRelics {
			// The very last block may be a torn write.
			if l.Timeline = b.Timeline; last && !b.intact {
				l.MarkCommitted(b.Start())
			} else {
				l.MarkCommitted(found.end)
			}
		}
		for _, p := range b.parts {
			found.lastTime = max(found.lastTime, p.Time)
			for _, it := range p.Items {
				l.noteMissingPayload(&it)
				found.lastTime, stale = it.Time, stale || it.Payload != nil && l.isErased(it.Number)
				if err := visit(it.Record, it.Gone == format.CodecLost); err != nil {
					return err
				}
			}
		}
	}
	if s.flawed || s.offset == 0 && !last || f.Kind == format.KindMerged && found.end.Block != f.Last ||
		f.Kind == format.KindRelics && found.before.Block+1 != f.FirstBlock(format.KindRelics).Block || f.Origin.Kind != 0 && found.end.Record != f.Last {
		l.Damaged = append(l.Damaged, f.Name)
	} else if !stale && !s.filler && s.offset > 0 {
		l.intact[f] = &found
	}
	return nil
}

// noteMissingPayload notes why a payload is gone, in case the file that said so is lost.
func (l *DamagedLog) noteMissingPayload(it *format.Item) {
	switch {
	case it.Gone == format.CodecDropped:
		l.dropped = max(l.dropped, it.Number)
	case it.Gone == format.CodecErased && !l.isErased(it.Number):
		l.unlisted = append(l.unlisted, it.Number)
	}
}
