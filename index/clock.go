package index

import "github.com/spoormq/spoor/internal/record"

// ClockPeriods returns what converts the log's times, up to the last record applied.
func (s *State) ClockPeriods() record.ClockPeriods {
	periods, _ := s.latestClock()
	return periods
}

// NextClock returns the record that begins a new period.
func (s *State) NextClock(p record.ClockPeriod) *record.Clock {
	periods, n := s.latestClock()
	return &record.Clock{Periods: periods.With(p), Replaces: n}
}

func (s *State) latestClock() (periods record.ClockPeriods, latest record.Number) {
	for n, d := range s.definitions {
		if r, ok := d.Record.(*record.Clock); ok && n > latest {
			periods, latest = r.Periods, n
		}
	}
	return periods, latest
}
