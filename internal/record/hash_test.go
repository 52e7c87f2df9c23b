package record

import (
	"crypto/sha256"
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPublishSaysWhichHashItsPayloadHas(t *testing.T) {
	payload := []byte("abc")
	blake3 := HashOf(payload, true)
	require.Equal(t, "6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85", hex.EncodeToString(blake3[:]))
	for flagged, hash := range map[bool]Hash{false: sha256.Sum256(payload), true: blake3} {
		require.True(t, MatchesPayload(Encode(&Publish{Hash: hash, BLAKE3: flagged}), payload))
		require.False(t, MatchesPayload(Encode(&Publish{Hash: hash, BLAKE3: flagged}), []byte("abd")))
		require.False(t, MatchesPayload(Encode(&Publish{Hash: hash, BLAKE3: !flagged}), payload))
	}
	require.False(t, PrefersBLAKE3(1<<20, Format1), "an older node could not read it")
}
