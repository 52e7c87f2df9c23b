package replay

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func berlinAfternoon(t testing.TB) time.Time {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	return time.Date(2026, 12, 25, 15, 0, 0, 0, berlin)
}

var goodWhens = map[string]string{
	"42":                                "42",
	"15m":                               "2026-12-25T13:45:00Z",
	"2d":                                "2026-12-23T14:00:00Z",
	"6mo":                               "2026-06-28T14:00:00Z",
	"1y":                                "2025-12-25T14:00:00Z",
	"1.5h30s":                           "2026-12-25T12:29:30Z",
	"0s":                                "2026-12-25T14:00:00Z",
	"14:03":                             "2026-12-25T13:03:00Z",
	" 9:03:07.25 UTC":                   "2026-12-25T09:03:07.25Z",
	"14:03+11":                          "2026-12-26T03:03:00Z",
	"2026-07-01":                        "2026-06-30T22:00:00Z",
	"2026-12-25 14:03":                  "2026-12-25T13:03:00Z",
	"2026-12-25T14:03:07.120554Z":       "2026-12-25T14:03:07.120554Z",
	"2026-12-25T14:03:07-05:30":         "2026-12-25T19:33:07Z",
	"2026-12-25 14:03 America/New_York": "2026-12-25T19:03:00Z",
	"2026-10-25 02:30 +0200":            "2026-10-25T00:30:00Z",
}

var badWhens = map[string]string{
	"":                     "not a point in time",
	"yesterday":            "not a point in time",
	"-5m":                  "not a point in time",
	"0":                    "count up from 1",
	"99999999999999999999": "not a record number",
	"01/02/2026":           "ambiguous",
	"1.2.26 14:03":         "ambiguous",
	"2026-02-30":           "not a day",
	"2026-25-12 10:00":     "not a day",
	"24:01":                "not a time of day",
	"14:03 CST":            "ambiguous zone",
	"14:03+25:00":          "ambiguous zone",
	"2026-03-29 02:30":     "never happened",
	"2026-10-25 02:30":     "add +02:00 or +01:00",
	"0001-01-01T00:00Z":    "1970",
	"99999999d":            "1970",
}

func TestUntilCoversTheWholeOfItsLastUnit(t *testing.T) {
	now := berlinAfternoon(t)
	for text, want := range map[string]string{
		"42":                          "42",
		"15m":                         "2026-12-25T13:45:00Z",
		"14:03":                       "2026-12-25T13:03:59.999999999Z",
		"14:03:07":                    "2026-12-25T13:03:07.999999999Z",
		"2026-12-25 14:03:07.120":     "2026-12-25T13:03:07.120999999Z",
		"14:03:07.000000001 UTC":      "2026-12-25T14:03:07.000000001Z",
		"2026-12-24":                  "2026-12-24T22:59:59.999999999Z",
		"2026-03-29":                  "2026-03-29T21:59:59.999999999Z",
		"2026-10-25":                  "2026-10-25T22:59:59.999999999Z",
		"2026-09-05 America/Santiago": "2026-09-06T03:59:59.999999999Z", // the next day has no midnight
		"2026-09-06 America/Santiago": "2026-09-07T02:59:59.999999999Z",
		"2026-10-31 America/Havana":   "2026-11-01T03:59:59.999999999Z", // the next day has two
		"9999-12-31 -05:00":           "9999-12-31T23:59:59.999999999Z",
	} {
		got, err := ParseUntil(text, now)
		assert.NoError(t, err)
		assert.Equal(t, want, got.String(), text)
	}
}

func TestACutoffIsAPointAndNoDay(t *testing.T) {
	now := berlinAfternoon(t)
	got, err := ParseCutoff("2026-12-25 14:03", now)
	require.NoError(t, err)
	assert.Equal(t, "2026-12-25T13:03:00Z", got.String())
	for _, text := range []string{"2026-12-25", "2026-12-25 Europe/Berlin", "2026-12-25T"} {
		_, err := ParseCutoff(text, now)
		assert.ErrorContains(t, err, "the start or the end of that day", text)
	}
}

func TestParseWhen(t *testing.T) {
	now := berlinAfternoon(t)
	for text, want := range goodWhens {
		got, err := ParseWhen(text, now)
		assert.NoError(t, err)
		assert.Equal(t, want, got.String(), text)
	}
	for text, want := range badWhens {
		_, err := ParseWhen(text, now)
		assert.ErrorContains(t, err, want, text)
	}
}

func FuzzParseWhen(f *testing.F) {
	for _, seeds := range []map[string]string{goodWhens, badWhens} {
		for text := range seeds {
			f.Add(text)
		}
	}
	now := berlinAfternoon(f)
	f.Fuzz(func(t *testing.T, text string) {
		w, err := ParseWhen(text, now)
		require.Equal(t, err != nil, w.IsZero())
		if err == nil {
			again, err := ParseWhen(w.String(), time.Unix(0, 0))
			require.NoError(t, err)
			require.True(t, again.Record == w.Record && again.Time.Equal(w.Time), "%v became %v", w, again)
		}
	})
}
