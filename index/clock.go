package index

import "github.com/spoormq/spoor/internal/record"

// ClockPeriods returns what converts the log's times, up to the last record applied.
func (s *State) ClockPeriods() record.ClockPeriods { return s.clockPeriods }

// NextClock returns the record that begins a new period.
func (s *State) NextClock(p record.ClockPeriod) *record.Clock {
	return &record.Clock{Periods: s.clockPeriods.With(p), Replaces: s.clock}
}
