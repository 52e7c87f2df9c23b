package retention

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// corruptPayload flips a bit of an incompressible body in the segment that contains it.
func corruptPayload(t *testing.T, dataDir string, body []byte) {
	segments, err := filepath.Glob(filepath.Join(dataDir, "log", "0*"))
	require.NoError(t, err)
	for _, path := range segments {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		if at := bytes.Index(data, body[len(body)/2:][:32]); at >= 0 {
			data[at] ^= 1
			require.NoError(t, os.WriteFile(path, data, 0o600))
			return
		}
	}
	t.Fatal("no segment holds the body")
}

func TestASalvageDiscardsNothingThatAnotherNodeHas(t *testing.T) {
	t.Parallel()
	dir, bodies := t.TempDir(), noise(3, 1<<10)
	r := manualRig(t, dir, smallSegments, Options{})
	r.declare("jobs", nil)
	r.publish("jobs", bodies...)
	r.churn(64)
	r.stop()
	peer := sourceOf(t, dir)

	r = manualRig(t, dir, smallSegments, Options{Peers: func() []Source { return []Source{peer} }})
	corruptPayload(t, dir, bodies[1])
	report, err := r.Salvage(t.Context(), true, clerk)
	require.NoError(t, err)
	require.Equal(t, &Salvage{}, report)
	r.drain("jobs", bodies...)
	r.stop()
}
