package harness

import (
	"testing"
	"time"
)

// Timeout bounds every wait. It is long because only a failing test or a very busy machine reaches it. A
// suite with long cases raises it in its TestMain.
var Timeout = 30 * time.Second

// Await polls until done reports true, for changes that no event announces.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Timeout, what)
		}
		time.Sleep(pause)
	}
}

// Receive returns the next value from c, and fails the test if c closes or
// stays silent.
func Receive[T any](t testing.TB, what string, c <-chan T) T {
	t.Helper()
	select {
	case v, ok := <-c:
		if !ok {
			t.Fatalf("closed while waiting for %s", what)
		}
		return v
	case <-time.After(Timeout):
		t.Fatalf("waited %v for %s", Timeout, what)
		panic("unreachable")
	}
}
