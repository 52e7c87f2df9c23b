// Package series gives the depths and event counts of queues over time, without reading all of history.
//
// A tally (tally.go, tally_record.go) follows the records with a few counters for each queue. A background indexer (indexer.go) stores what each
// slice of the log changed in them (slice.go, file.go). A slice usually ends at a round time, and so does a plot's step. [Read]
// adds up the slices that lie within one step, and tallies the records of all others.
//
// Invariant: summaries only save reading. Every result is the same when they are missing, behind, damaged or another log's.
//
// This package is not a promised API.
package series

import (
	"context"
	"errors"
	"sort"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

// maxSkip is how many records are tallied to reach a range, before it is quicker to load the state at its start.
const maxSkip = 500_000

// Range is a part of the log, divided into steps.
type Range struct {
	// First and Last are the first and last record that may be in it. The log must have them, or First must be after its end.
	First, Last record.Number
	// Start is when the first step begins. Each step ends just before its element of Ends, which must not decrease.
	Start record.Time
	Ends  []record.Time
}

// Before is the step of all that precedes a [Range].
const Before = -1

// stepOf returns the step of a record, which is len(r.Ends) after the range. The result is at least from.
func (r *Range) stepOf(n record.Number, t record.Time, from int) int {
	switch {
	case n > r.Last:
		return len(r.Ends)
	case n < r.First || t < r.Start:
		return Before
	case from >= 0 && from < len(r.Ends) && t < r.Ends[from]:
		return from
	}
	return sort.Search(len(r.Ends), func(i int) bool { return t < r.Ends[i] })
}

// StateFunc returns the state after record n, which is valid until the next call. n does not decrease from call to call.
type StateFunc func(ctx context.Context, n record.Number) (*index.State, error)

// Visitor receives the subjects that changed in a step, and the last record by its end. They are valid only during the call.
// In the step [Before] it receives every subject, and their Counts mean nothing.
type Visitor func(step int, last record.Number, changed []*Subject) error

// Read visits [Before], and then each step of r.
func Read(ctx context.Context, log *wal.Reader, stateAt StateFunc, r Range, visit Visitor) error {
	q := &query{Range: r, tally: newTally(log, stateAt), step: Before, visit: visit}
	files := listFiles(dirOf(log))
	// Begin with the last file that begins before the range.
	for len(files) > 1 && r.stepOf(files[1].after, files[1].time, Before) == Before {
		files = files[1:]
	}
	for _, f := range files {
		if q.done() || r.stepOf(f.after, f.time, Before) == len(r.Ends) {
			break
		}
		if err := q.readFile(ctx, f); err != nil {
			return err
		}
	}
	if err := q.readRecords(ctx, r.Last); err != nil {
		return err
	}
	return q.moveToStep(ctx, len(r.Ends))
}

func dirOf(log *wal.Reader) string { return datadir.OfLog(log.Dir()).Series() }

// query is one call of Read.
type query struct {
	Range
	*tally
	step  int
	visit Visitor
}

func (q *query) done() bool { return q.step == len(q.Ends) }

func (q *query) readFile(ctx context.Context, f file) error {
	c := f.read(q.log)
	if c.size == 0 {
		return nil
	}
	if q.last == 0 && q.stepOf(f.after, f.time, Before) == Before {
		if err := q.add(&c.initial); err != nil {
			return err
		}
	}
	for s := range c.slices() {
		if err := q.readSlice(ctx, s); err != nil || q.done() {
			return err
		}
	}
	return nil
}

func (q *query) readSlice(ctx context.Context, s *slice) error {
	if err := q.readRecords(ctx, s.after); err != nil || q.done() {
		return err
	}
	step := q.stepOf(s.after+1, s.firstTime, q.step)
	if q.last != s.after || step != len(q.Ends) && step != q.stepOf(s.last, s.lastTime, step) {
		return q.readRecords(ctx, s.last)
	}
	if err := q.moveToStep(ctx, step); err != nil || q.done() {
		return err
	}
	return errors.Join(q.add(s), throttle.Yield(ctx))
}

var errPassed = errors.New("passed the last record wanted")

// readRecords tallies the log up to a record, or further if that is before the range.
func (q *query) readRecords(ctx context.Context, last record.Number) error {
	if last = min(last, q.Last); q.last >= last || q.done() {
		return nil
	}
	if err := q.skipAhead(ctx); err != nil || q.last >= last {
		return err
	}
	err := q.log.Scan(ctx, uint64(q.last)+1, func(stored wal.Record) error {
		n := record.Number(stored.Number)
		if n > last {
			return errPassed
		}
		if step := q.stepOf(n, record.Time(stored.Time), q.step); step != q.step {
			if err := q.moveToStep(ctx, step); err != nil {
				return err
			} else if q.done() {
				return errPassed
			}
		}
		if err := q.read(stored); err != nil || n%32 != 0 {
			return err
		}
		return throttle.Yield(ctx)
	})
	if err != nil && !errors.Is(err, errPassed) {
		return err
	}
	return q.resolve(ctx)
}

// skipAhead moves to the start of the range, if the records up to there are many or no longer kept.
func (q *query) skipAhead(ctx context.Context) error {
	if q.step != Before {
		return nil
	}
	kept, before := q.log.Kept(), max(q.First, 1)-1
	if int64(q.Start) > kept.Time {
		n, err := q.log.RecordAt(int64(q.Start) - 1)
		if err != nil {
			return err
		}
		before = max(before, record.Number(n))
	}
	if before = min(before, q.Last); uint64(q.last) < kept.Base || before > q.last+maxSkip {
		return q.load(ctx, before)
	}
	return nil
}

// moveToStep visits the steps before the given one.
func (q *query) moveToStep(ctx context.Context, step int) error {
	for ; q.step < step; q.step++ {
		if err := q.resolve(ctx); err != nil {
			return err
		}
		if err := q.visit(q.step, q.last, q.changed); err != nil {
			return err
		}
		q.reset()
	}
	return nil
}
