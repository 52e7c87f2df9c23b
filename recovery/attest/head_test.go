package attest

import (
	"crypto/ed25519"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAFileOfHeads(t *testing.T) {
	t.Parallel()
	h := Head{Log: "00ff", Block: 3, Record: 9, Chain: "abcd"}
	h.Sign(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), time.Unix(1e9, 0))
	text, err := json.Marshal(h)
	require.NoError(t, err)
	line := string(text) + "\n"

	heads, err := AppendHeads(nil, strings.NewReader(strings.Repeat(line, 24*365)))
	require.NoError(t, err)
	require.Len(t, heads, 24*365)
	require.Equal(t, h, heads[len(heads)-1])
	_, err = AppendHeads(make([]Head, MaxHeads-1), strings.NewReader(line+line))
	require.ErrorContains(t, err, "up to 200000 heads")

	for text, want := range map[string]string{
		"\n":                    "it is empty",
		line + line[:40] + line: "entry 2 is not a head",
		line + "{}":             "entry 2 is not a head",
		line + strings.Repeat(" ", 2*maxHeadSize) + line: "entry 2 is not a head",
	} {
		_, err := AppendHeads(nil, strings.NewReader(text))
		require.ErrorContains(t, err, want)
	}
}
