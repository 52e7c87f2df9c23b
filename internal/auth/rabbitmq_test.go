package auth

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHashesRoundTripInRabbitMQsFormat(t *testing.T) {
	own, _ := hash("pässword", 10)
	for algorithm, encoded := range map[string]string{
		"rabbit_password_hashing_sha256": "kI0BCshkArWwResRFL6YxWMZDZMJAyikaNUd0p00K2ytFaGC",
		"rabbit_password_hashing_sha512": "kI0BCuA5JNQL2OCeVpq0ZnbozH9FOSMKyXOko3nUjZeYUv8EpU6UKIIV36UVriLI3Yjd1b2SgoM1QEkjlvzJMyNSakk=",
		"rabbit_password_hashing_md5":    "kI0BCqfm4bdsXX28SPryPpqa0r4=",
		PBKDF2Algorithm:                  base64.StdEncoding.EncodeToString(own),
	} {
		for _, named := range []string{algorithm, ""} {
			stored, err := Import(encoded, named)
			require.NoError(t, err)
			for password, want := range map[string]bool{"pässword": true, "password": false, "": false} {
				got, err := Matches(stored, password)
				require.NoError(t, err)
				assert.Equal(t, want, got, "%s with %q", algorithm, password)
			}
			gotHash, gotAlgorithm := Export(stored)
			assert.Equal(t, []string{encoded, algorithm}, []string{gotHash, gotAlgorithm})
		}
	}
}

func TestNothingMatchesNoPassword(t *testing.T) {
	stored, err := Import("", "rabbit_password_hashing_sha256")
	require.NoError(t, err)
	for _, password := range []string{"", "none"} {
		right, err := NewChecker().Check(t.Context(), Attempt{User: "ann", Password: password}, stored)
		require.NoError(t, err)
		assert.False(t, right)
	}
	exported, _ := Export(stored)
	assert.Empty(t, exported)
}

func TestAHashThatCouldNeverWorkIsRefused(t *testing.T) {
	endless := base64.StdEncoding.EncodeToString([]byte("pbkdf2-sha256$2000000000$00$" + strings.Repeat("00", 32)))
	for want, given := range map[string][2]string{
		"not base64":     {"secret!", ""},
		"is unknown":     {"AAAA", "bcrypt"},
		"does not fit":   {"kI0BCqfm4bdsXX28SPryPpqa0r4=", "rabbit_password_hashing_sha256"},
		"Spoor exported": {endless, PBKDF2Algorithm},
	} {
		_, err := Import(given[0], given[1])
		assert.ErrorContains(t, err, want)
	}
}
