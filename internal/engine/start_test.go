package engine

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
)

// unstarted returns the engine that Open would start, and its start.
func unstarted(t *testing.T, config *Config) (n *Engine, start func()) {
	t.Helper()
	found, err := recovery.Open(t.Context(), datadir.Dir(config.DataDir), config.Recovery())
	require.NoError(t, err)
	n = New(*config)
	n.Load(found.Log.Store, found.State)
	n.ownLog = found.Log
	n.beginRole(found.Log.Group)
	return n, func() {
		require.True(t, n.startBroker(t.Context(), broker.StartOptions{}, found.Log.Run))
		t.Cleanup(func() { require.NoError(t, n.Close()) })
	}
}

// The broker's time never goes back, so one step with a clock that is not set would misdate all later records.
func TestNoWorkerStartsBeforeTheClockIsSet(t *testing.T) {
	t.Parallel()
	began := time.Now()
	n, start := unstarted(t, &Config{DataDir: t.TempDir(), NoGuest: true})
	// Setting the clock is the first thing to read the wall clock.
	n.clock.skew = sync.OnceValue(func() time.Duration {
		idle := make(chan struct{})
		go func() { n.workers.Wait(); close(idle) }()
		select {
		case <-idle:
		case <-time.After(patience):
			assert.Fail(t, "workers are running, and the clock is not set")
		}
		return 0
	})
	start()
	n.mu.Lock()
	defer n.mu.Unlock()
	require.WithinRange(t, n.state.Time().UTC(), began.Add(-time.Second), time.Now().Add(time.Second))
}

func TestAClockThatIsNotSetYetGoesOnFromTheLastRecord(t *testing.T) {
	t.Parallel()
	config := &Config{DataDir: t.TempDir(), NoGuest: true}
	first, start := unstarted(t, config)
	start()
	require.NoError(t, first.Close())

	n, start := unstarted(t, config)
	last := n.state.Time()
	now, _ := n.readClock(time.Now())
	start()
	require.WithinRange(t, now.UTC(), last.UTC(), record.At(time.Now()).UTC().Add(time.Second))
}
