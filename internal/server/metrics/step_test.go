package metrics

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/engine"
)

func TestTheLongestStepIsRememberedForItsWindow(t *testing.T) {
	var l longestStep
	for second := range time.Duration(3 * stepWindow) {
		now := second * time.Second
		if l.observe(now, time.Millisecond); second == 100 {
			l.observe(now, time.Second)
			l.observe(now, 2*time.Millisecond)
		}
		want := time.Millisecond
		if second >= 100 && second < 100+stepWindow {
			want = time.Second
		}
		require.Equal(t, want, l.at(now), "at %v", now)
	}
	require.Zero(t, l.at(4*stepWindow*time.Second))
}

func TestAPeekCountsAsAStep(t *testing.T) {
	m, config := New(), engine.Config{DataDir: t.TempDir()}
	m.Instrument(&config)
	n, err := engine.Open(t.Context(), config)
	require.NoError(t, err)
	defer n.Close()
	const held = 200 * time.Millisecond
	n.PeekState(func(*index.State) { time.Sleep(held) })
	require.GreaterOrEqual(t, m.steps.at(time.Since(m.steps.began)), held)
	require.Regexp(t, `\nspoor_longest_step_seconds (0\.[2-9]|[1-9])`, scrape(m).Body.String())
}
