package auth

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
)

func TestHashesAreSaltedAndSlow(t *testing.T) {
	first, err := Hash("pässword")
	second, _ := Hash("pässword")
	if err != nil || bytes.Equal(first, second) || !strings.HasPrefix(string(first), "pbkdf2-sha256$600000$") {
		t.Fatalf("got %s and %s, %v", first, second, err)
	}
	for password, want := range map[string]bool{"pässword": true, "password": false} {
		if got, err := Matches(first, password); got != want || err != nil {
			t.Errorf("%q matches: %v, %v", password, got, err)
		}
	}
	for _, password := range []string{"", "a\x00b", strings.Repeat("a", MaxPassword+1)} {
		if _, err := Hash(password); err == nil {
			t.Errorf("%.10q was accepted", password)
		}
	}
}

func TestOnlyTheFirstLoginNeedsTheSlowHash(t *testing.T) {
	c := NewChecker()
	stored, _ := hash("old", 10)
	changed, _ := hash("new", 10)
	expect := func(ctx context.Context, stored []byte, password string, want, wantErr bool) {
		t.Helper()
		if got, err := c.Check(ctx, Attempt{User: "ann", Password: password}, stored); got != want || (err != nil) != wantErr {
			t.Errorf("%q: got %v, %v", password, got, err)
		}
	}
	expect(t.Context(), stored, "wrong", false, false)
	expect(t.Context(), stored, "old", true, false)

	// With every hash slot taken and no time to wait, only cached results are available.
	for range cap(c.hashSlots) {
		c.hashSlots <- struct{}{}
	}
	over, cancel := context.WithCancel(t.Context())
	cancel()
	expect(over, stored, "old", true, false)
	expect(over, stored, "other", false, false)
	expect(over, changed, "old", false, true)

	<-c.hashSlots
	expect(t.Context(), changed, "old", false, false)
	expect(t.Context(), changed, "new", true, false)
}

func TestWrongPasswordsAreRateLimitedButRepeatsAreNot(t *testing.T) {
	c := NewChecker()
	stored, _ := hash("right", 10)
	try := func(host, password string) (bool, error) {
		return c.Check(t.Context(), Attempt{User: "ann", Password: password, Host: host}, stored)
	}
	refused := 0
	for i := range 5 * maxFailedAttempts {
		if _, err := try("stale", "old"+strconv.Itoa(i%(maxFailedAttempts-1))); err != nil {
			t.Fatal(err)
		}
		if _, err := try("guesser", strconv.Itoa(i)); errors.Is(err, ErrRateLimited) {
			refused++
		}
	}
	if right, err := try("stale", "right"); !right || refused < 3*maxFailedAttempts || refused > 4*maxFailedAttempts {
		t.Errorf("%d guesses were refused, and the right password gave %v, %v", refused, right, err)
	}
	stored, _ = hash("old0", 10)
	if right, err := try("stale", "old0"); !right {
		t.Errorf("a password that was wrong before it was set gave %v", err)
	}
}
