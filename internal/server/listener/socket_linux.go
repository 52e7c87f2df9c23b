//go:build !race

package listener

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Sockets never block, so these calls bypass the Go scheduler. An ordinary call wakes the runtime's monitor thread, and
// may lose its processor to another thread, either of which costs more than a small transfer does.

func rawRead(fd int, b []byte) (int, error) { return rawTransfer(unix.SYS_RECVFROM, fd, b, 0) }

func rawWrite(fd int, b []byte) (int, error) {
	return rawTransfer(unix.SYS_SENDTO, fd, b, unix.MSG_NOSIGNAL)
}

func rawTransfer(call uintptr, fd int, b []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
