package report

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/compare"
)

func oneLine(table string) string { return strings.Join(strings.Fields(table), " ") }

func TestRatesShowFiguresAndRatios(t *testing.T) {
	summaries := []compare.Summary{
		{Contender: "Spoor", Rate: 7000, ToConfirmP99: time.Second, ToDeliveryP99: 2 * time.Second, BrokerCPU: 5 * time.Microsecond},
		{Contender: "peer quorum", Rate: 1000, ToConfirmP99: 3 * time.Second, ToDeliveryP99: 3 * time.Second},
		{Contender: "Valkey", Rate: 3500, ToConfirmP99: time.Second, ToDeliveryP99: time.Second, BrokerCPU: 20 * time.Microsecond},
	}
	headline, paced := bench.Workload{Name: "headline"}, bench.Workload{Name: "paced", Rate: 5000}
	const figures = ", deliveries/s 7,000 1,000 3,500 7.00× 2.00× broker CPU per delivery 5µs - 20µs - 4.00× "
	require.Equal(t, "Rates Spoor peer quorum Valkey lead over peer quorum lead over Valkey headline"+figures+"paced"+figures+
		"p99 to confirm 1s 3s 1s 3.00× 1.00× p99 to delivery 2s 3s 1s 1.50× 0.50×",
		oneLine(Rates([]compare.Step{{Workload: headline, Summaries: summaries}, {Workload: paced, Summaries: summaries}})))
	require.Equal(t, "Rates Spoor headline, deliveries/s 7,000 broker CPU per delivery 5µs",
		oneLine(Rates([]compare.Step{{Workload: headline, Summaries: summaries[:1]}})))
}

func TestLimitsAreThoseOfTheBestWayToWrite(t *testing.T) {
	disk := []compare.DiskResult{{Syncs: 1000, Bytes: 1 << 20}, {Syncs: 4000, Bytes: 4 << 20}, {Syncs: 100, Bytes: 400 << 20}, {Syncs: 50, Bytes: 200 << 20}}
	step := compare.Step{Workload: bench.Workload{Name: "large"}, Summaries: []compare.Summary{{Log: bench.LogWork{Syncs: 400, Bytes: 100 << 20}}}}
	require.Contains(t, oneLine(Limits([]compare.Step{step}, disk)), "large - - 0% 10% 25% -")
}

func TestScaleShowsNoFiguresForAFailedRun(t *testing.T) {
	table := oneLine(Scale(&compare.ScaleResult{
		Backlogs: []compare.BacklogResult{{Contender: "Spoor", Messages: 1000, PeakMemory: 100 << 20}, {Contender: "peer quorum"}},
		Crowd: compare.CrowdResult{
			Queues: 20, Alone: compare.Summary{BrokerCPU: 2 * time.Microsecond}, OneMatch: compare.Summary{BrokerCPU: 3 * time.Microsecond},
		},
	}))
	require.Contains(t, table, "resident, peak 100 MiB failed")
	require.Contains(t, table, "messages with a fault 0 failed")
	require.Contains(t, table, "1 match 3µs (1.50×)")
}
