package wal

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
)

const (
	erasuresName = "erasures"
	erasureMagic = "SPER"
)

// Erase destroys the payloads of the given committed records, in every file of
// the log, in those that are kept for a [Pin], and in what the Writer keeps in
// memory. The records stay. Once it has begun,
// [Reader.Erasures] lists them for good.
func (u *Upkeep) Erase(ctx context.Context, numbers []uint64) error {
	if len(numbers) == 0 {
		return nil
	}
	numbers = slices.Compact(slices.Sorted(slices.Values(numbers)))
	first, last := numbers[0], numbers[len(numbers)-1]
	if end := u.r.End().Record; first == 0 || last > end {
		return fmt.Errorf("records %d to %d are %w, which ends at record %d", first, last, ErrNotFound, end)
	}
	if err := u.removal(func() error { return writeErasure(u.s.disk, u.r.dir, u.r.id, numbers) }); err != nil {
		return err
	}
	if err := u.closeUpTo(ctx, last); err != nil {
		return err
	}
	between := func(first, last uint64) bool {
		i, _ := slices.BinarySearch(numbers, first)
		return i < len(numbers) && numbers[i] <= last
	}
	holdsAny := func(seg *segment) (bool, error) {
		if seg.kind == kindRelics && !between(seg.name.first, seg.name.last) {
			return false, nil
		}
		return u.r.anyIn(ctx, seg,
			func(b *block) bool { return b.kind == kindRelics || between(b.first, b.position().Record) },
			func(number uint64, payloadStored bool) bool { return payloadStored && between(number, number) })
	}
	erase := func(it *item) {
		if it.HasPayload && between(it.Number, it.Number) {
			it.gone = codecErased
		}
	}
	err := u.runs(u.r.view().relics, holdsAny, func(run []*segment) error {
		if err := u.yield(); err != nil {
			return err
		}
		return u.rewriteRelics(ctx, run, func(it *item) bool { erase(it); return true })
	})
	if err != nil {
		return err
	}
	files, err := u.closedBetween(first, last)
	if err == nil {
		err = u.runs(files, holdsAny, func(run []*segment) error {
			if err := u.yield(); err != nil {
				return err
			}
			return u.rewrite(ctx, run, erase)
		})
	}
	if u.r.forgetPayloads(last); err != nil {
		return err
	}
	// Any file that has been replaced may hold them too.
	return u.removal(u.r.RemovePinned)
}

func erasureName(file []byte) string {
	sum := sha256.Sum256(file)
	return hex.EncodeToString(sum[:16])
}

func encodeErasure(logID [16]byte, numbers []uint64) []byte {
	var body []byte
	var previous uint64
	for _, n := range numbers {
		body, previous = binary.AppendUvarint(body, n-previous), n
	}
	return wrap(erasureMagic, logID, body)
}

func writeErasure(d datadir.FS, dir string, logID [16]byte, numbers []uint64) error {
	file := encodeErasure(logID, numbers)
	return d.WriteWithDir(filepath.Join(dir, erasuresName, erasureName(file)), datadir.Bytes(file))
}

func decodeErasure(file []byte, logID [16]byte) (numbers []uint64, _ error) {
	id, body, err := unwrap(erasureMagic, file)
	if err == nil && id != logID {
		err = errors.New("this list of erasures belongs to another log")
	}
	d := recordDecoder{rest: body, err: err}
	for n := uint64(0); d.err == nil && len(d.rest) > 0; {
		n += d.uvarint()
		numbers = append(numbers, n)
	}
	return numbers, d.err
}

func (r *Reader) erasureFiles() (paths []string, _ error) {
	names, err := datadir.Names(filepath.Join(r.dir, erasuresName))
	for _, name := range names {
		if !strings.HasSuffix(name, datadir.TemporarySuffix) {
			paths = append(paths, filepath.Join(r.dir, erasuresName, name))
		}
	}
	return paths, err
}

// Erasures returns, in order, every record whose payload has ever been erased or is being erased.
func (r *Reader) Erasures() (all []uint64, _ error) {
	paths, err := r.erasureFiles()
	for _, path := range paths {
		file, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		numbers, err := decodeErasure(file, r.id)
		if err != nil {
			return nil, placed(path, 0, err)
		}
		all = append(all, numbers...)
	}
	slices.Sort(all)
	return slices.Compact(all), err
}

// RemoveTornTails removes what [Store.CutTornTail] has kept in a directory,
// where any payload may lie, and returns how many files that was.
func (u *Upkeep) RemoveTornTails(keepDir string) (files int, _ error) {
	err := u.removal(func() error { return u.s.disk.RemoveMatching(keepDir, func(string) bool { files++; return true }) })
	return files, err
}
