package series

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

// A slice is the summary of some consecutive records. It is stored as varints: the number of records, the two times as
// differences, inGap, and the length of the rows.
//
// It has a row for each subject that changed, in order: its number's difference from the one before, a mask, its names if it is
// new, and then those of its counts and its final depths that are not zero.
type slice struct {
	// It has the records that follow after, up to last.
	after, last         record.Number
	firstTime, lastTime record.Time
	inGap               bool
	rows                []byte
}

// A mask has a bit for each count, one for each depth, and then these.
const (
	rowNew = 1 << (numCounts + numDepths + iota)
	rowDeleted
	rowGone
)

var errMalformed = errors.New("a summary in index/series is malformed; delete that directory, and the broker rebuilds it")

func bit(set bool, value uint64) uint64 {
	if set {
		return value
	}
	return 0
}

// appendSlice encodes s, which follows a record with the time previous.
func appendSlice(b []byte, s *slice, previous record.Time) []byte {
	for _, n := range [...]uint64{uint64(s.last - s.after), uint64(s.firstTime - previous), uint64(s.lastTime - s.firstTime), bit(s.inGap, 1)} {
		b = binary.AppendUvarint(b, n)
	}
	return appendBytes(b, s.rows)
}

func appendBytes[T string | []byte](b []byte, data T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(data))), data...)
}

// readNext replaces s with the slice that follows it.
func (s *slice) readNext(in *input) {
	s.after, s.last = s.last, s.last+record.Number(in.number())
	s.firstTime = s.lastTime + record.Time(in.number())
	s.lastTime = s.firstTime + record.Time(in.number())
	s.inGap, s.rows = in.number() != 0, in.bytes()
}

// appendRows sorts the subjects, and encodes them. With allNew, it names each of them.
func appendRows(b []byte, subjects []*Subject, allNew bool) []byte {
	slices.SortFunc(subjects, func(a, b *Subject) int { return cmp.Compare(a.Number, b.Number) })
	var previous record.Number
	for _, s := range subjects {
		var values [numCounts + numDepths]uint64
		copy(values[copy(values[:], s.Counts[:]):], s.Depth[:])
		mask := bit(s.Number != 0 && (s.isNew || allNew), rowNew) | bit(s.deleted, rowDeleted) | bit(s.Gone, rowGone)
		for i, v := range values {
			mask |= bit(v != 0, 1<<i)
		}
		if b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(s.Number-previous)), mask); mask&rowNew != 0 {
			b = appendBytes(appendBytes(b, s.VHost), s.Queue)
		}
		for _, v := range values {
			if v != 0 {
				b = binary.AppendUvarint(b, v)
			}
		}
		previous = s.Number
	}
	return b
}

// add has the effect of reading the slice's records, and resolving.
func (t *tally) add(s *slice) error {
	in := input{rest: s.rows}
	for n := record.Number(0); len(in.rest) > 0; {
		n += record.Number(in.number())
		mask, subject := in.number(), t.subjects[n]
		if mask&rowNew != 0 {
			subject = t.create(n, string(in.bytes()), string(in.bytes()))
		}
		if subject == nil || n == 0 && mask&rowGone != 0 {
			return errMalformed
		}
		t.touch(subject).Depth, subject.deleted = Depth{}, mask&rowDeleted != 0
		for set := mask & (rowNew - 1); set != 0; set &= set - 1 {
			if i := bits.TrailingZeros64(set); i < numCounts {
				subject.Counts[i] += in.number()
			} else {
				subject.Depth[i-numCounts] = in.number()
			}
		}
		if mask&rowGone != 0 {
			t.remove(subject)
		}
	}
	if t.last, t.time, t.inGap = s.last, s.lastTime, s.inGap; in.failed {
		return errMalformed
	}
	return nil
}

// input decodes varints. After a failure it is empty.
type input struct {
	rest   []byte
	failed bool
}

func (in *input) number() uint64 {
	v, n := binary.Uvarint(in.rest)
	if n <= 0 {
		in.rest, in.failed = nil, true
		return 0
	}
	in.rest = in.rest[n:]
	return v
}

func (in *input) bytes() (b []byte) {
	n := in.number()
	if n > uint64(len(in.rest)) {
		in.rest, in.failed = nil, true
		return nil
	}
	b, in.rest = in.rest[:n], in.rest[n:]
	return b
}
