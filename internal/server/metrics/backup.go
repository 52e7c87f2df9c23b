package metrics

import (
	"context"
	"math"

	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/recovery/backup"
)

func (m *Metrics) watchBackups(n *engine.Engine) {
	log := n.Log()
	m.gauge("spoor_backup_lag_records", "Records since the end of the latest backup.", func() float64 {
		// The count is right even if the oldest record cannot be read.
		records, _, _ := backup.Lag(log)
		return float64(records)
	})
	m.gauge("spoor_backup_lag_seconds", "Age of the oldest record that is in no backup, or 0.", func() float64 {
		records, oldest, err := backup.Lag(log)
		clock, errClock := n.Clock(context.Background())
		switch {
		case err != nil || errClock != nil:
			return math.NaN()
		case records == 0:
			return 0
		}
		return clock.Age(oldest).Seconds()
	})
}
