package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestHeadsThatOutliveTheHistoryAreCounted(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-age", "1s"), t: t, library: amqp091Library}
	dir := t.TempDir()
	key := filepath.Join(dir, "key")
	verify := func(heads string) harness.Result {
		file := filepath.Join(dir, "heads")
		require.NoError(t, os.WriteFile(file, []byte(heads), 0o600))
		return b.Run("verify", "--head", file, "--public-key", key+".pub")
	}
	b.MustRun("head", "keygen", key)
	old, ch := b.MustRun("head", "--key", key), b.channel()
	var r harness.Result
	harness.Await(t, "retention to pass the head", func() bool {
		ch.send("", "nowhere", noisy("filler", 1<<10))
		r = verify(old)
		return r.Status != 0
	})
	assert.Contains(t, r.Stderr, "no head could be checked")
	assert.NotContains(t, r.Stdout, "DAMAGE")

	b.MustRun("hold", "place", "audit")
	ch.send("", "nowhere", noisy("filler", 1<<10))
	heads := strings.Repeat(old, 4000) + b.MustRun("head", "--key", key)
	running := verify(heads)
	b.Stop()
	for _, r := range []harness.Result{running, verify(heads)} {
		assert.Zero(t, r.Status, r.Stderr)
		assert.Contains(t, r.Stdout, "agrees with 1 signed head")
		assert.Regexp(t, `Unchecked +4,?000 heads older than the history`, r.Stdout)
	}
}
