package bench

import (
	"context"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A pacer sleeps to within about 50 µs. The runtime's timers wake an idle process up to a millisecond late, which is
// more than the whole latency of a fast broker, and a sleep in the kernel would keep a processor from the receivers. So
// it waits for a timerfd as it would for a socket, with system calls that do not block and so need not tell the runtime.
type pacer struct{ timer syscall.RawConn }

// newPacer returns a pacer that works until ctx ends.
func newPacer(ctx context.Context) (*pacer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "timerfd")
	context.AfterFunc(ctx, func() { file.Close() })
	timer, err := file.SyscallConn()
	return &pacer{timer}, err
}

// sleepUntil returns at t, or earlier if the pacer's context ends. Setting the timer clears its earlier expiry, so it
// is never read.
func (p *pacer) sleepUntil(t time.Time) {
	_ = p.timer.Read(func(fd uintptr) bool { // it fails only once the context has ended
		left := time.Until(t)
		if left <= 0 {
			return true
		}
		expiry := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(left))}
		_, _, errno := unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, fd, 0, uintptr(unsafe.Pointer(&expiry)), 0, 0, 0)
		return errno != 0
	})
}
