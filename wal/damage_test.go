package wal

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spoormq/spoor/wal/logdir"
)

// blockEnds returns the offset after each block of an intact log.
func blockEnds(t *testing.T, r *Reader) (ends []int) {
	must(t, r.Walk(t.Context(), r.Current(), logdir.FirstBlockOf(1, 0), logdir.MaxBlock, func(_ *logdir.Cursor, b *logdir.Block) error {
		ends = append(ends, int(b.EndOffset()))
		return nil
	}))
	return ends
}

func TestCutAtEveryByte(t *testing.T) {
	l, dir := smallLog(t)
	ends := blockEnds(t, l.Reader())
	l.crash()
	paths := segmentPaths(t, dir)
	for i := len(paths) - 1; i >= 0; i-- {
		before := 2 * i // two blocks a segment
		whole := readFile(t, paths[i])[:ends[min(before+1, len(ends)-1)]]
		for size := len(whole); size >= 0; size-- {
			blocks, kept := before, 0
			for blocks < min(before+2, len(ends)) && ends[blocks] <= size {
				kept = ends[blocks]
				blocks++
			}
			for _, zeros := range []int{0, 4096} {
				// Zeros in the place of zeros would complete the block.
				if zeros > 0 && size < len(whole) && whole[size] == 0 {
					continue
				}
				writeFile(t, paths[i], append(whole[:size:size], make([]byte, zeros)...))
				if tail := l.upTo(blocks).checkDir(t, dir); tail.TornBytes != int64(size+zeros-kept) {
					t.Fatalf("segment %d cut to %d bytes and %d zeros: %+v", i, size, zeros, tail)
				}
			}
		}
		must(t, os.Remove(paths[i]))
	}
}

func TestTornTailIsKeptAndTheLogCarriesOn(t *testing.T) {
	for _, blocks := range []int{0, 1, 6} { // a first block, one inside a segment, one that begins a segment
		l, dir := smallLog(t)
		ends := blockEnds(t, l.Reader())
		l.crash()
		paths := segmentPaths(t, dir)
		for _, later := range paths[blocks/2+1:] {
			must(t, os.Remove(later))
		}
		path, start := paths[blocks/2], blocks%2*ends[0]
		left := readFile(t, path)[:ends[blocks]-1]
		writeFile(t, path, left)
		h, keep := l.upTo(blocks), filepath.Join(t.TempDir(), "torn")

		l = openLog(t, dir, Options{}, h)
		wantError(t, l.Run(t.Context(), nil), errTornTail)
		must(t, l.Close())

		// A repair that fails at any step can be done again.
		var kept string
		for failAt := 1; kept == ""; failAt++ {
			step, armed := 0, false
			l = openLog(t, dir, Options{Intercept: func(op, _ string) error {
				if armed && step >= 0 {
					if step++; step == failAt {
						return syscall.EIO
					}
					if op == "truncate" {
						step = -1
					}
				}
				return nil
			}}, h)
			armed = true
			var err error
			if kept, err = l.CutTornTail(keep); err != nil {
				wantError(t, err, syscall.EIO)
				must(t, l.Close())
			}
		}
		if !bytes.Equal(readFile(t, kept), left[start:]) || len(files(t, keep)) != 1 {
			t.Errorf("kept %q", slices.Collect(maps.Keys(files(t, keep))))
		}
		l.run(nil).commit(text(50))
		l.stopCleanly()
		h.checkDir(t, dir)
	}
}

func TestATornTailIsCutThoughTheDiskHasNoRoomToKeepIt(t *testing.T) {
	for _, full := range []string{"mkdir", "write"} {
		l, dir := smallLog(t)
		ends := blockEnds(t, l.Reader())
		l.crash()
		paths := segmentPaths(t, dir)
		for _, later := range paths[1:] {
			must(t, os.Remove(later))
		}
		writeFile(t, paths[0], readFile(t, paths[0])[:ends[1]-1])
		h, keep := l.upTo(1), filepath.Join(t.TempDir(), "torn")

		l = openLog(t, dir, Options{Intercept: func(op, path string) error {
			if op == full && strings.HasPrefix(path, keep) {
				return syscall.ENOSPC
			}
			return nil
		}}, h)
		if kept, err := l.CutTornTail(keep); kept != "" || err != nil {
			t.Fatalf("kept %q: %v", kept, err)
		}
		l.run(nil).commit(text(50))
		l.stopCleanly()
		h.checkDir(t, dir)
	}
}

// flipEachByte calls check with each byte of each file altered in turn.
func flipEachByte(t *testing.T, dir string, check func(path string, offset int)) {
	rng := seeded(t)
	for name, content := range files(t, dir) {
		path := filepath.Join(dir, name)
		for offset := range len(content) {
			data := []byte(content)
			data[offset] ^= byte(1 + rng.IntN(255))
			writeFile(t, path, data)
			check(path, offset)
		}
		writeFile(t, path, []byte(content))
	}
}

// wantNamed checks that err is damage in the block around a byte.
func wantNamed(t *testing.T, err error, path string, offset int) {
	t.Helper()
	damage, ok := errors.AsType[*DamageError](err)
	if !ok || !errors.Is(err, ErrDamaged) || damage.Path != path || damage.Offset > int64(offset) || damage.Offset < int64(offset-330) {
		t.Fatalf("a wrong byte %d in %s gave: %v", offset, path, err)
	}
}

func TestEveryWrongByteAfterACleanStopIsNamed(t *testing.T) {
	l, dir := smallLog(t)
	l.stopCleanly()
	flipEachByte(t, dir, func(path string, offset int) {
		r, err := OpenReader(dir)
		if err == nil {
			defer r.Close()
			_ = l.check(t, r) // no wrong answer
			err = l.verify(t, r)
		}
		wantNamed(t, err, path, offset)
	})
}

func TestOnlyTheLastBlockCanBeTorn(t *testing.T) {
	l, dir := smallLog(t)
	l.crash()
	l = startLog(t, dir, Options{SegmentSize: 36_000}, l.history)
	l.commit(text(400), nil)
	ends := blockEnds(t, l.Reader())
	lastStart := ends[6]
	l.crash()
	last := segmentPaths(t, dir)[3]
	flipEachByte(t, dir, func(path string, offset int) {
		if path == last && offset >= ends[7] {
			if tail := l.checkDir(t, dir); tail.TornBytes == 0 || tail.Offset != int64(ends[7]) {
				t.Fatalf("a wrong byte %d in the filler gave %+v", offset, tail)
			}
			return
		}
		if path == last && offset >= lastStart {
			if tail := l.upTo(7).checkDir(t, dir); tail.TornBytes == 0 || tail.Offset != int64(lastStart) {
				t.Fatalf("a wrong byte %d in the last block gave %+v", offset, tail)
			}
			return
		}
		r, err := OpenReader(dir)
		if err == nil {
			defer r.Close()
			err = l.verify(t, r)
		}
		wantNamed(t, err, path, offset)
	})
}

func TestMisplacedFilesAreDamage(t *testing.T) {
	other, otherDir := smallLog(t)
	other.stopCleanly()
	borrow := func(path string) { writeFile(t, path, readFile(t, filepath.Join(otherDir, filepath.Base(path)))) }
	remove := func(paths ...string) {
		for _, path := range paths {
			must(t, os.Remove(path))
		}
	}
	for _, c := range []struct {
		name, want string
		harm       func(segments []string, mark string)
	}{
		{"first segment removed", "first segment is missing", func(s []string, _ string) { remove(s[0]) }},
		{"old segment removed", "blocks 3 to 4 are missing", func(s []string, _ string) { remove(s[1]) }},
		{"recent segment removed", "blocks 5 to 6 are missing", func(s []string, _ string) { remove(s[2]) }},
		{"last segment removed", "block 7 was committed", func(s []string, _ string) { remove(s[3]) }},
		{"all segments removed", "block 7 was committed", func(s []string, _ string) { remove(s...) }},
		{"first segment emptied", "blocks 1 to 2 are missing", func(s []string, _ string) { writeFile(t, s[0], nil) }},
		{"segments swapped", "found block 3, expected block 1", func(s []string, _ string) {
			a, b := readFile(t, s[0]), readFile(t, s[1])
			writeFile(t, s[0], b)
			writeFile(t, s[1], a)
		}},
		{"bytes after an old segment", "no block starts here", func(s []string, _ string) {
			writeFile(t, s[0], append(readFile(t, s[0]), make([]byte, 200)...))
		}},
		{"bytes after the last segment", "1 bytes follow", func(s []string, _ string) { writeFile(t, s[3], append(readFile(t, s[3]), 0)) }},
		{"another log's old segment", "belongs to log", func(s []string, _ string) { borrow(s[1]) }},
		{"another log's last segment", "belongs to log", func(s []string, mark string) { borrow(s[3]); remove(mark) }},
		{"another log's mark", "come from another log", func(_ []string, mark string) { borrow(mark) }},
		{"a truncation's leftover", "does not belong", func(s []string, _ string) { writeFile(t, s[2]+".START", nil) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			l, dir := smallLog(t)
			l.stopCleanly()
			c.harm(segmentPaths(t, dir), filepath.Join(dir, logdir.CleanStopName))
			r, err := OpenReader(dir)
			if err == nil {
				defer r.Close()
				_ = l.check(t, r) // no wrong answer
				err = l.verify(t, r)
			}
			if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want damage with %q", err, c.want)
			}
		})
	}
}

func TestOldDamageHidesOnlyItsOwnSegment(t *testing.T) {
	dir := t.TempDir()
	l := startLog(t, dir, Options{SegmentSize: 1}, &history{})
	for range 12 {
		l.commit(text(20))
	}
	l.crash()
	for i, path := range segmentPaths(t, dir)[:10] {
		whole := readFile(t, path)
		writeFile(t, path, make([]byte, len(whole)))
		r, err := OpenReader(dir)
		must(t, err)
		for _, e := range l.entries {
			if _, err := r.Payload(e.Number); e.Number == uint64(i+1) {
				wantNamed(t, err, path, 0)
			} else {
				must(t, err)
			}
		}
		must(t, r.Close())
		writeFile(t, path, whole)
	}
}

func TestScanNeedsNoPayloads(t *testing.T) {
	l, dir := smallLog(t)
	end := blockEnds(t, l.Reader())[0]
	l.crash()
	path := segmentPaths(t, dir)[0]
	data := readFile(t, path)
	data[end-1]++
	writeFile(t, path, data)
	r, err := OpenReader(dir)
	must(t, err)
	defer r.Close()
	must(t, r.Scan(t.Context(), 1, func(Record) error { return nil }))
	_, err = r.Payload(2)
	wantNamed(t, err, path, end-1)
}

func TestAPayloadThatQuotesALogIsNoLaterBlock(t *testing.T) {
	other, otherDir := smallLog(t)
	other.crash()
	dir := t.TempDir()
	l := startLog(t, dir, Options{NoCompression: true}, &history{})
	l.commit(nil)
	path := segmentPaths(t, dir)[0]
	l.commit(readFile(t, path), readFile(t, segmentPaths(t, otherDir)[3]), text(10))
	l.crash()
	whole := readFile(t, path)
	writeFile(t, path, whole[:len(whole)-1])
	if tail := l.upTo(1).checkDir(t, dir); tail.TornBytes == 0 {
		t.Errorf("the tail is %+v", tail)
	}
}
