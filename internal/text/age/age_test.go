package age

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMonthsAreNotMinutes(t *testing.T) {
	for text, want := range map[string]string{
		"6m": "6 minutes", "6mo": "180 days", "6ms": "6ms", "1y6mo": "545 days", "1mo1m": "43201 minutes",
		"7y": "7 years", "1.5d": "36 hours", "2w": "14 days", "60s": "1 minute", "292y": "292 years",
	} {
		age, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, Format(age), text)
	}
	for _, text := range []string{"", "6", "6M", "6 mo", "6mon", "-1d", "mo", "1e3s"} {
		_, err := Parse(text)
		assert.ErrorIs(t, err, ErrSyntax, text)
	}
	for _, text := range []string{"293y", "200y200y"} {
		_, err := Parse(text)
		assert.ErrorIs(t, err, ErrTooLong, text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("1y6mo2.5d")
	f.Add("292y171d23h47m16s854ms")
	f.Fuzz(func(t *testing.T, text string) {
		age, _ := Parse(text)
		require.GreaterOrEqual(t, age, time.Duration(0))
	})
}
