package wal

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
)

const (
	archiveName = "archive"
	relicsName  = "relics"
)

// rangeName is the name of an archive file, which covers blocks, or of a relic
// file, which covers records.
type rangeName struct {
	first, last, generation uint64
	origin                  origin
}

// origin is set for a relic file that is a link to a segment or an archive file: the kind of its blocks, and the index of the first.
type origin struct {
	kind  byte
	block uint64
}

var originSuffixes = map[byte]string{kindWritten: ".segment", kindMerged: ".archive"}

func (n rangeName) String() string {
	name := numberName(n.first) + "-" + numberName(n.last) + "-" + numberName(n.generation)
	if n.origin.kind != 0 {
		name += "-" + numberName(n.origin.block) + originSuffixes[n.origin.kind]
	}
	return name
}

func parseRangeName(name string) (n rangeName, ok bool) {
	fields := []*uint64{&n.first, &n.last, &n.generation}
	for kind, suffix := range originSuffixes {
		if numbers, linked := strings.CutSuffix(name, suffix); linked {
			name, n.origin.kind, fields = numbers, kind, append(fields, &n.origin.block)
			break
		}
	}
	parts := strings.Split(name, "-")
	if len(parts) != len(fields) {
		return n, false
	}
	for i, field := range fields {
		if *field, ok = parseNumberName(parts[i]); !ok {
			return n, false
		}
	}
	return n, n.first <= n.last
}

// blocks returns the kind of the blocks in a file of that name and kind, and the index of the first.
func (n rangeName) blocks(kind byte) origin {
	switch {
	case kind != kindRelics:
		return origin{kind, n.first}
	case n.origin.kind != 0:
		return n.origin
	}
	return origin{kindRelics, 1}
}

// blockKind differs from the file's own kind in a relic file that is a link.
func (s *segment) blockKind() byte { return s.name.blocks(s.kind).kind }

// mergedDir is where the files of a kind other than kindWritten are.
func mergedDir(dir string, kind byte) string {
	if kind == kindRelics {
		return filepath.Join(dir, relicsName)
	}
	return filepath.Join(dir, archiveName)
}

func newMergedSegment(dir string, kind byte, n rangeName) *segment {
	return &segment{kind: kind, first: n.blocks(kind).block, name: n, path: filepath.Join(mergedDir(dir, kind), n.String())}
}

// listFiles returns a view of the files that count, without its end. It leaves
// out what a crash has left of files that were replaced or dropped.
func listFiles(d datadir.FS, dir string) (_ *view, err error) {
	v := &view{}
	if v.horizon, err = readHorizon(dir); err != nil {
		return nil, err
	}
	gone := v.horizon.gone
	if v.relics, err = listMerged(dir, kindRelics, func(n rangeName) bool { return n.last <= gone.Record }); err != nil {
		return nil, err
	}
	if err := v.horizon.findRelics(dir, v.relics); err != nil {
		return nil, err
	}
	archived, err := listMerged(dir, kindMerged, func(n rangeName) bool { return n.last > gone.Block })
	if err != nil {
		return nil, err
	}
	written, err := listSegments(d, dir)
	if err != nil {
		return nil, err
	}
	covered := gone.Block
	for _, seg := range written {
		for len(archived) > 0 && archived[0].first <= seg.first {
			v.segments, covered, archived = append(v.segments, archived[0]), archived[0].name.last, archived[1:]
		}
		if seg.first > covered {
			v.segments = append(v.segments, seg)
		}
	}
	v.segments = append(v.segments, archived...)
	switch n := len(v.segments); {
	case n == 0:
	case v.segments[0].first != gone.Block+1:
		return nil, damaged(newSegment(dir, gone.Block+1).path, 0, "the first segment is missing")
	case v.segments[n-1].kind != kindWritten:
		return nil, damaged(newSegment(dir, v.segments[n-1].name.last+1).path, 0, "the segment that follows the archive is missing")
	}
	return v, nil
}

// listMerged returns the wanted files of a kind in order, and of those that overlap the latest.
func listMerged(dir string, kind byte, wanted func(rangeName) bool) ([]*segment, error) {
	names, err := datadir.Names(mergedDir(dir, kind))
	var found []rangeName
	for _, name := range names {
		if n, ok := parseRangeName(name); ok && wanted(n) {
			found = append(found, n)
		}
	}
	// A file comes before those that it has replaced, since it covers them whole.
	slices.SortFunc(found, func(a, b rangeName) int {
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(b.generation, a.generation))
	})
	var segments []*segment
	var covered uint64
	for _, n := range found {
		if n.first > covered {
			segments, covered = append(segments, newMergedSegment(dir, kind, n)), n.last
		}
	}
	return segments, err
}
