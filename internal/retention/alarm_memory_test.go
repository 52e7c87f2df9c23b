package retention

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMemoryThatStaysInUseBlocksPublishersOnlyForAWhile(t *testing.T) {
	var w memoryAlarm
	began := time.Now()
	for _, c := range []struct {
		second, used int64
		blocked      bool
	}{
		{0, 790, false}, {1, 810, true}, {2, 750, true}, {3, 690, false},
		// It does not fall, so the mark moves halfway to 95%.
		{10, 850, true}, {19, 850, true}, {20, 850, false}, {60, 890, false}, {61, 910, true}, {62, 840, false},
		{70, 960, true}, {600, 960, true}, {601, 940, false},
		// Once it has fallen, the marks are as before.
		{700, 600, false}, {701, 810, true},
	} {
		require.Equal(t, c.blocked, w.shouldBlock(began.Add(time.Duration(c.second)*time.Second), c.used, 1000), c)
	}
}
