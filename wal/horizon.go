package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
)

const (
	horizonName  = "horizon"
	horizonMagic = "SPHZ"
	horizonSize  = positionSize + 24
	rangeSize    = 16
)

// Kept says how much of its history a log still has. The zero value is all of it.
type Kept struct {
	// Base is the record after which history begins. Its snapshot is kept, and
	// Time is its time.
	Base uint64
	Time int64
	// Payloads is the last record whose payload may have been dropped. It is at least Base.
	Payloads uint64
}

// Kept says how much of its history the log still has.
func (r *Reader) Kept() Kept { return r.view().horizon.Kept }

func (k Kept) beginning() string {
	return fmt.Sprintf("history begins after record %d; what came before is only in backups", k.Base)
}

func (v *view) notKept(what string, n uint64) error {
	return fmt.Errorf("%s %d is %w: %s", what, n, ErrNotKept, v.horizon.beginning())
}

// horizon is the file that says where a shortened log begins.
type horizon struct {
	Kept
	logID [16]byte
	// gone is the end of the last block that has been removed. It is at or before Base.
	gone Position
	// relics has, encoded, each range of records that a relic file must cover.
	// Without it, a lost file would pass for history that is no longer kept.
	relics string
}

// withRelics returns a horizon that demands the given files.
func (h *horizon) withRelics(files []*segment) horizon {
	var b []byte
	for _, seg := range files {
		b = le.AppendUint64(le.AppendUint64(b, seg.name.first), seg.name.last)
	}
	next := *h
	next.relics = string(b)
	return next
}

// findRelics checks that the files cover its ranges. One may have taken the place of several.
func (h *horizon) findRelics(dir string, files []*segment) error {
	for r := range slices.Chunk([]byte(h.relics), rangeSize) {
		first, last := le.Uint64(r), le.Uint64(r[8:])
		if i := sort.Search(len(files), func(i int) bool { return files[i].name.last >= last }); i == len(files) || files[i].name.first > first {
			return damaged(mergedDir(dir, kindRelics), 0, "the relic file for records %d to %d is missing", first, last)
		}
	}
	return nil
}

func (h *horizon) encode() []byte {
	b := le.AppendUint64(h.gone.appendTo(nil), h.Base)
	b = le.AppendUint64(le.AppendUint64(b, uint64(h.Time)), h.Payloads)
	return wrap(horizonMagic, h.logID, append(b, h.relics...))
}

func decodeHorizon(data []byte) (horizon, error) {
	id, b, err := unwrap(horizonMagic, data)
	if err != nil {
		return horizon{}, err
	}
	if len(b) < horizonSize || (len(b)-horizonSize)%rangeSize != 0 {
		return horizon{}, errors.New("the horizon has the wrong size")
	}
	h := horizon{logID: id, gone: decodePosition(b), relics: string(b[horizonSize:])}
	b = b[positionSize:]
	h.Base, h.Time, h.Payloads = le.Uint64(b), int64(le.Uint64(b[8:])), le.Uint64(b[16:])
	if h.gone.Record > h.Base || h.Base > h.Payloads {
		return horizon{}, errors.New("the horizon holds impossible numbers")
	}
	return h, nil
}

func readHorizon(dir string) (horizon, error) {
	path := filepath.Join(dir, horizonName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return horizon{}, nil
	}
	if err != nil {
		return horizon{}, err
	}
	h, err := decodeHorizon(data)
	if err != nil {
		return h, placed(path, 0, err)
	}
	return h, nil
}

// fits checks that the horizon, if there is one, is that of the given log.
func (h *horizon) fits(dir string, logID [16]byte) error {
	if *h != (horizon{}) && h.logID != logID {
		return damaged(filepath.Join(dir, horizonName), 0, "the segments that follow this horizon are missing, or of another log")
	}
	return nil
}

// around returns the view in which to look for a record: v, or one of the relic file that may have it.
func (v *view) around(number uint64) (*view, error) {
	if number > v.horizon.gone.Record {
		return v, nil
	}
	i := sort.Search(len(v.relics), func(i int) bool { return v.relics[i].name.last >= number })
	if i == len(v.relics) || v.relics[i].name.first > number {
		return nil, v.notKept("record", number)
	}
	size, err := v.relics[i].size()
	return &view{segments: v.relics[i : i+1], endOffset: size}, err
}
