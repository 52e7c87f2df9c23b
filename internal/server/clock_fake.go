//go:build fakeclock

package server

import (
	"os"
	"sync/atomic"
	"time"
)

// This build is for tests. Its wall clock is wrong by the duration in the file that FAKE_CLOCK_FILE names.
func init() {
	var by atomic.Int64
	read := func() {
		text, _ := os.ReadFile(os.Getenv("FAKE_CLOCK_FILE"))
		if d, err := time.ParseDuration(string(text)); err == nil {
			by.Store(int64(d))
		}
	}
	read()
	go func() {
		for range time.Tick(10 * time.Millisecond) {
			read()
		}
	}()
	skew = func() time.Duration { return time.Duration(by.Load()) }
}
