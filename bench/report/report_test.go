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
		{Contender: "Spoor", Rate: 7000, ToConfirmP99: time.Second, ToDeliveryP99: 2 * time.Second},
		{Contender: "peer quorum", Rate: 1000, ToConfirmP99: 3 * time.Second, ToDeliveryP99: 3 * time.Second},
	}
	headline, paced := bench.Workload{Name: "headline"}, bench.Workload{Name: "paced", Rate: 5000}
	require.Equal(t, "Rates Spoor peer quorum lead over peer quorum headline, deliveries/s 7,000 1,000 7.00× "+
		"paced, deliveries/s 7,000 1,000 7.00× p99 to confirm 1s 3s 3.00× p99 to delivery 2s 3s 1.50×",
		oneLine(Rates([]compare.Step{{Workload: headline, Summaries: summaries}, {Workload: paced, Summaries: summaries}})))
	require.Equal(t, "Rates Spoor headline, deliveries/s 7,000", oneLine(Rates([]compare.Step{{Workload: headline, Summaries: summaries[:1]}})))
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
