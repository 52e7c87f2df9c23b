package index

import (
	"fmt"

	"github.com/spoormq/spoor/internal/record"
)

// Format returns the format that the next record may have. Whoever writes
// something that format 1 lacks must ask first: an older node may have to read it.
func (s *State) Format() uint32 {
	if r, ok := s.Definition(s.format).(*record.Format); ok {
		return r.Version
	}
	return record.Format1
}

// FormatRecord returns the Format record in force, or 0.
func (s *State) FormatRecord() record.Number { return s.format }

func checkFormat(r *record.Format) error {
	if r.Version > record.NewestFormat {
		return fmt.Errorf("format %d: %w", r.Version, record.ErrNewer)
	}
	return nil
}
