package broker

import (
	"math"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// SetClock logs that a new period of the wall clock begins with this step. Format 1 has no record for that, so there log
// time is shown unconverted.
func (b *Broker) SetClock(p record.ClockPeriod) {
	if !b.awaitsUpgrade() {
		p.From = b.now
		b.emit(b.state.NextClock(p))
	}
}

// wallNow returns the time of this step by the wall clock, for clients to see.
func (b *Broker) wallNow() record.Time { return b.now + b.state.ClockPeriods().Offset() }

// logTimeOf returns the first log time at or after a client's timestamp.
func (b *Broker) logTimeOf(seconds field.Timestamp) record.Time {
	const latest = math.MaxInt64 / 4 / 1_000_000
	return b.state.ClockPeriods().FirstAt(time.Unix(int64(min(max(seconds, 0), latest)), 0))
}
