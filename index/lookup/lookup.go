// Package lookup finds the records that concern a message without reading all
// of history.
//
// A background indexer (indexer.go) summarizes the committed log in runs of a few
// thousand records (run.go), each with a Bloom filter of what its records mention
// (filter.go). A query scans the runs that may match, and all records that no run
// covers. query.go says what a query can ask for and what each record mentions.
//
// Invariant: summaries only save reading. Every result comes from the log, and
// is the same when summaries are missing, behind, damaged or another log's.
//
// This package is not a promised API.
package lookup

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// Index runs queries on one log. It is safe for concurrent use, and keeps no file open between queries.
type Index struct {
	dir string
	log *wal.Reader

	mu     sync.Mutex
	loaded bool
	runs   []*run // consecutive; an element is never overwritten
	// unreadable is the earliest run whose filter a query could not read.
	unreadable *run
}

// Open returns the history index of a data directory's log. It reads nothing yet, and only [Index.StartIndexing] writes.
func Open(dataDir string, log *wal.Reader) *Index {
	return &Index{dir: datadir.Dir(dataDir).Lookups(), log: log}
}

// summaries returns the runs that are known to belong to the log.
func (x *Index) summaries() []*run {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.loaded {
		x.runs, x.loaded = loadRuns(x.dir, x.log), true
	}
	return x.runs
}

// Behind returns how many retained records no summary covers. Every query has to read them.
func (x *Index) Behind() uint64 {
	covered := x.log.Kept().Base
	if runs := x.summaries(); len(runs) > 0 {
		covered = max(covered, runs[len(runs)-1].end.Record)
	}
	return x.log.End().Record - covered
}

// ErrStop ends a scan early when its visitor returns it. Scan then returns nil.
var ErrStop = errors.New("stop the scan")

// Scan visits the committed records that match q, each once and in order. Both
// arguments of visit are valid only during the call, which may itself query.
//
// It begins at the start of retained history, after [wal.Kept].Base, even if the log still has an older message's Publish.
// If retention removes records ahead of the scan, it fails with [wal.ErrNotKept].
func (x *Index) Scan(ctx context.Context, q Query, visit func(wal.Record, record.Record) error) error {
	return x.ScanWidening(ctx, q, func(stored wal.Record, r record.Record, _ func(Query)) error { return visit(stored, r) })
}

// ScanWidening is Scan for a visitor that learns what else to look for. After it calls widen, the later records of q's range that
// match widen's query are visited too.
func (x *Index) ScanWidening(ctx context.Context, q Query, visit func(_ wal.Record, _ record.Record, widen func(Query)) error) error {
	m := newMatcher(q)
	s := search{index: x, matcher: m, visit: func(stored wal.Record, r record.Record) error { return visit(stored, r, m.add) }}
	defer s.filters.close()
	to := x.log.End().Record
	if q.To != 0 {
		to = min(to, uint64(q.To))
	}
	from := max(uint64(q.From), s.matcher.earliest(), x.log.Kept().Base+1)
	if q.Progress != nil {
		s.reached = func(n uint64) { q.Progress(n-from+1, to-from+1) }
	}
	if err := s.between(ctx, from, to); !errors.Is(err, ErrStop) {
		return err
	}
	return nil
}

const progressStep = 1 << 15

// search is one scan.
type search struct {
	index   *Index
	matcher *matcher
	visit   func(wal.Record, record.Record) error
	// reached, if set, is called for each record read whose number is a multiple of progressStep.
	reached func(number uint64)
	filters filterReader
	keys    []key // reused for each run
	decoder record.Decoder
}

// between reads the records in a range, skipping the runs that cannot match.
func (s *search) between(ctx context.Context, from, to uint64) error {
	for _, r := range s.index.summaries() {
		if r.first > to {
			break
		}
		if r.end.Record < from || s.mayMatch(r) {
			continue
		}
		additions := s.matcher.additions
		if err := s.read(ctx, from, r.first-1); err != nil {
			return err
		}
		if s.matcher.additions != additions && s.mayMatch(r) {
			from = max(from, r.first)
		} else {
			from = r.end.Record + 1
		}
	}
	return s.read(ctx, from, to)
}

func (s *search) mayMatch(r *run) bool {
	m := s.matcher
	s.keys = s.keys[:0]
	for _, set := range [...]messageSet{m.messages, m.causes} {
		for _, n := range set.between(r.oldest, r.end.Record) {
			if uint64(n) >= r.first {
				return true
			}
			s.keys = append(s.keys, messageKey(n))
		}
	}
	for kind := range topicKinds {
		if r.kinds.has(kind) {
			s.keys = append(s.keys, m.keys[kind]...)
		}
	}
	found, err := s.filters.hasAny(r, s.keys)
	if err != nil {
		s.index.markUnreadable(r)
	}
	return found || err != nil
}

func (x *Index) markUnreadable(r *run) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if slices.Contains(x.runs, r) && (x.unreadable == nil || r.first < x.unreadable.first) {
		x.unreadable = r
	}
}

var errPassed = errors.New("passed the last record wanted")

func (s *search) read(ctx context.Context, from, to uint64) error {
	if from > to {
		return ctx.Err()
	}
	err := s.index.log.Scan(ctx, from, func(stored wal.Record) error {
		if stored.Number > to {
			return errPassed
		}
		if s.reached != nil && stored.Number%progressStep == 0 {
			s.reached(stored.Number)
		}
		if matches, err := s.matcher.matches(&stored, &s.decoder); !matches || err != nil {
			return err
		}
		r, err := s.decoder.DecodeRecord(stored.Number, stored.Body)
		if err != nil {
			return err
		}
		return s.visit(stored, r)
	})
	if errors.Is(err, errPassed) {
		return nil
	}
	return err
}

// Read returns record n and its time. Like any result of d, the record may be valid only until d's next use.
func Read(log *wal.Reader, d *record.Decoder, n record.Number) (record.Record, record.Time, error) {
	stored, err := log.Record(uint64(n))
	if err != nil {
		return nil, 0, err
	}
	r, err := d.DecodeRecord(stored.Number, stored.Body)
	return r, record.Time(stored.Time), err
}
