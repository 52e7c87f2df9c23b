package republish

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// lineage tracks a set of messages, with their originals and all copies of those originals.
type lineage struct {
	log     *wal.Reader
	decoder record.Decoder
	// known has all these messages, and copies the ones that a replay made.
	known, copies *roaring64.Bitmap
}

func newLineage(log *wal.Reader) *lineage {
	return &lineage{log: log, known: roaring64.New(), copies: roaring64.New()}
}

// add adds message n and those that it descends from.
func (l *lineage) add(n record.Number) (err error) {
	for n != 0 && l.known.CheckedAdd(uint64(n)) {
		child := n
		if n, _, err = l.readParent(child); n != 0 {
			l.copies.Add(uint64(child))
		}
	}
	return err
}

// addCopy adds message n if it is a copy of a known one, and reports whether it is.
func (l *lineage) addCopy(n record.Number, r *record.Publish) bool {
	if !l.knows(r.CopyOf) {
		return false
	}
	l.known.Add(uint64(n))
	l.copies.Add(uint64(n))
	return true
}

func (l *lineage) knows(n record.Number) bool { return l.known.Contains(uint64(n)) }

// parent returns the message that a known one is a copy of and the job that made it, or zeros.
func (l *lineage) parent(n record.Number) (parent, job record.Number, _ error) {
	if !l.copies.Contains(uint64(n)) {
		return 0, 0, nil
	}
	return l.readParent(n)
}

func (l *lineage) readParent(n record.Number) (parent, job record.Number, _ error) {
	publish, _, err := readPublish(l.log, &l.decoder, n)
	if err != nil {
		return 0, 0, unlessUnsendable(err)
	}
	return publish.CopyOf, publish.Job, nil
}

// original returns the first message that a known message descends from, as far as the log is kept.
func (l *lineage) original(n record.Number) (record.Number, error) {
	for {
		parent, _, err := l.parent(n)
		if parent == 0 {
			return n, err
		}
		n = parent
	}
}
