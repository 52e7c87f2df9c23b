package bench

import (
	"syscall"
	"time"
)

// preciseSleep sleeps in the kernel, to within about 50 µs. A signal may end it early.
func preciseSleep(d time.Duration) {
	span := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&span, nil)
}
