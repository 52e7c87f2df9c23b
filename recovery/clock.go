package recovery

import (
	"context"
	"errors"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// ClockPeriods returns the conversion between a log's times and wall time, without a fold. It uses the latest readable
// snapshot and the records after it.
func ClockPeriods(ctx context.Context, log *wal.Reader) (record.ClockPeriods, error) {
	all, err := log.Snapshots()
	if err != nil {
		return nil, err
	}
	for _, s := range slices.Backward(all) {
		if s.Record < log.Kept().Base || s.Record > log.End().Record {
			continue
		}
		if state, err := index.OpenSnapshot(s.Path); err == nil {
			known := state.ClockPeriods()
			_ = state.Close() // it was only read
			return ClockPeriodsAfter(ctx, log, known, s.Record)
		}
	}
	return ClockPeriodsAfter(ctx, log, nil, log.Kept().Base)
}

// ClockPeriodsAfter is ClockPeriods when the periods up to record n are known. An unreadable record ends the scan without an
// error; the queries that need that record report it.
func ClockPeriodsAfter(ctx context.Context, log *wal.Reader, known record.ClockPeriods, n uint64) (record.ClockPeriods, error) {
	if n >= log.End().Record {
		return known, nil
	}
	err := log.Scan(ctx, n+1, func(stored wal.Record) error {
		if !record.IsClock(stored.Body) {
			return nil
		}
		r, err := record.Decode(stored.Body)
		if err == nil {
			known = r.(*record.Clock).Periods
		}
		return err
	})
	if errors.Is(err, wal.ErrDamaged) {
		err = nil
	}
	return known, err
}
