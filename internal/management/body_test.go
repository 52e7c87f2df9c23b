package management

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPayloadIsWrittenInPiecesAsItWouldBeWhole(t *testing.T) {
	body := strings.Repeat("a\x00\"é€𝄞<", 5000)
	for inBase64, want := range map[bool]string{false: body, true: base64.StdEncoding.EncodeToString([]byte(body))} {
		var out bytes.Buffer
		writePayload(&out, []byte(body), inBase64)
		var got string
		require.NoError(t, json.Unmarshal([]byte(`"`+out.String()+`"`), &got))
		require.Equal(t, want, got)
	}
}
