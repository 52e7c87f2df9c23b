package compare

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench"
)

func TestParsePerfTest(t *testing.T) {
	const interval = "id: t, time 1.030 s, sent: 115 msg/s, received: 101 msg/s, " +
		"min/median/75th/95th/99th consumer latency: 9/9/9/9/9 µs, confirm latency: 9/9/9/9/9 µs\n"
	r, err := parsePerfTest([]byte(interval + `id: t, sending rate avg: 160 msg/s
id: t, receiving rate avg: 151 msg/s
id: t, consumer latency min/median/75th/95th/99th 1000/2000/3000/4000/5000 µs
id: t, confirm latency min/median/75th/95th/99th 1/2/3/4/5 µs
`))
	require.NoError(t, err)
	require.Equal(t, bench.Result{
		Rate:       151,
		ToConfirm:  bench.Latency{P50: 2 * time.Microsecond, P99: 5 * time.Microsecond},
		ToDelivery: bench.Latency{P50: 2 * time.Millisecond, P99: 5 * time.Millisecond},
	}, r)

	_, err = parsePerfTest([]byte(interval))
	require.ErrorContains(t, err, "no summary")
}
