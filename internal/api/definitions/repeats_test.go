package definitions

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzRepeatedFields checks that JSON stays JSON, changes only with a note, and has no repeats afterwards.
func FuzzRepeatedFields(f *testing.F) {
	f.Add([]byte(`{"a":[{"b":1e999,"c":"{", "\u0062" : {"d":1,"d":2}},"["],"a":null}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if !json.Valid(text) {
			return
		}
		var first, second findings
		kept := dropRepeatedFields(text, &first)
		require.True(t, json.Valid(kept), "%s", kept)
		require.Equal(t, len(first.notes) == 0, string(kept) == string(text))
		require.Equal(t, kept, dropRepeatedFields(kept, &second))
	})
}
