package wal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
)

const (
	cleanStopName  = "clean-stop"
	cleanStopMagic = "SPCS"
)

// cleanStop is the mark that a Writer leaves beside the segments. It proves
// that the last block was committed, so a fault in that block is damage and
// not a torn tail. The next Writer removes it before its first write.
type cleanStop struct {
	logID [16]byte
	end   Position
}

func (m *cleanStop) encode() []byte {
	return wrap(cleanStopMagic, m.logID, m.end.appendTo(nil))
}

func decodeCleanStop(b []byte) (cleanStop, error) {
	id, body, err := unwrap(cleanStopMagic, b)
	switch {
	case errors.Is(err, errSmallFile):
		return cleanStop{}, errors.New("the clean-stop mark fails its checksum (without this file, the log opens as after a crash)")
	case err != nil:
		return cleanStop{}, err
	case len(body) != positionSize:
		return cleanStop{}, errors.New("the clean-stop mark has the wrong size")
	}
	return cleanStop{logID: id, end: decodePosition(body)}, nil
}

// checkCleanStop holds the log against its mark, and returns that if there is one.
func (r *Reader) checkCleanStop(d datadir.FS) (*cleanStop, error) {
	path := filepath.Join(r.dir, cleanStopName)
	if err := d.Intercept("read", path); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	mark, err := decodeCleanStop(data)
	if err != nil {
		return nil, placed(path, 0, err)
	}
	if err := r.Reaches(mark.end.Block, "the clean-stop mark"); err != nil {
		return nil, err
	}
	at, err := r.PositionOf(mark.end.Block)
	if err != nil {
		return nil, err
	}
	if at != mark.end || (at.Block > 0 && mark.logID != r.id) {
		return nil, damaged(path, 0, "the clean-stop mark does not match block %d: it or the segments come from another log", at.Block)
	}
	if at == r.End() {
		r.tail.CleanStop = r.tail.TornBytes == 0
		if !r.tail.CleanStop {
			r.strayBytes = damaged(r.tail.Path, r.tail.Offset, "%d bytes follow the block at which the broker stopped cleanly", r.tail.TornBytes)
		}
	}
	return &mark, nil
}

// Reaches returns a [DamageError] if the log ends before a block that the
// named witness shows to have been committed.
func (r *Reader) Reaches(block uint64, witness string) error {
	end := r.End().Block
	if block <= end {
		return nil
	}
	why := "the log ends here"
	if r.tail.TornBytes > 0 {
		why = r.tail.TornReason
	}
	return damaged(r.tail.Path, r.tail.Offset, "%s, so its last whole block is %d, but %s shows that block %d was committed", why, end, witness, block)
}

// markCleanStop notes beside the segments how far the log is committed. It first removes
// what interrupted work has left, so that verification reads every file that stays.
func (s *Store) markCleanStop() error {
	if s.torn {
		return errTornTail
	}
	if err := s.removeLeftovers(); err != nil {
		return err
	}
	mark := cleanStop{logID: s.reader.id, end: s.reader.End()}
	s.appender.marked = true
	return s.disk.Write(filepath.Join(s.reader.dir, cleanStopName), datadir.Bytes(mark.encode()))
}

// removeLeftovers durably removes the files that are no part of the log.
func (s *Store) removeLeftovers() error {
	r := s.reader
	if !r.turn.TryAcquire(1) {
		return errors.New("the log's files are still being replaced")
	}
	defer r.turn.Release(1)
	if err := r.RemovePinned(); err != nil {
		return err
	}
	// Even a tidy directory may have removals that are not synced.
	s.tidy = false
	if err := (&Upkeep{s: s, r: r}).tidy(); err != nil {
		return err
	}
	return s.disk.RemoveMatching(r.snapshotDir(), func(name string) bool {
		record, ok := parseNumberName(name)
		return ok && record < r.Kept().Base || strings.HasSuffix(name, datadir.TemporarySuffix)
	})
}
