package client

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// rawSocket reads and writes without telling the runtime that it is in a system call. That is safe because the socket
// never blocks. Otherwise each call after an idle moment wakes the runtime's monitor thread, which for a client that
// waits for each confirm costs more than the call itself.
type rawSocket struct {
	*net.TCPConn
	raw     syscall.RawConn
	reading transfer

	writeLock sync.Mutex
	writing   transfer
}

// A transfer is a read or a write in progress. Its attempt is made once, so that a call does not allocate.
type transfer struct {
	buffer  []byte
	done    int
	errno   syscall.Errno
	attempt func(fd uintptr) (finished bool)
}

func withRawIO(socket *net.TCPConn) (net.Conn, error) {
	raw, err := socket.SyscallConn()
	s := &rawSocket{TCPConn: socket, raw: raw}
	s.reading.attempt = func(fd uintptr) bool { return s.reading.call(syscall.SYS_READ, fd) != syscall.EAGAIN }
	s.writing.attempt = func(fd uintptr) bool {
		t := &s.writing
		for t.done < len(t.buffer) {
			if errno := t.call(syscall.SYS_WRITE, fd); errno != 0 {
				return errno != syscall.EAGAIN
			}
		}
		return true
	}
	return s, err
}

// call is never interrupted by a signal, since it does not sleep.
func (t *transfer) call(trap, fd uintptr) syscall.Errno {
	rest := t.buffer[t.done:]
	var n uintptr
	if n, _, t.errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(rest))), uintptr(len(rest))); t.errno == 0 {
		t.done += int(n)
	}
	return t.errno
}

func (t *transfer) run(name string, wait func(func(uintptr) bool) error, buffer []byte) (int, error) {
	t.buffer, t.done, t.errno = buffer, 0, 0
	err := wait(t.attempt)
	if err == nil && t.errno != 0 {
		err = os.NewSyscallError(name, t.errno)
	}
	return t.done, err
}

func (s *rawSocket) Read(b []byte) (int, error) {
	n, err := s.reading.run("read", s.raw.Read, b)
	if n == 0 && err == nil && len(b) > 0 {
		err = io.EOF
	}
	return n, err
}

// Write may be called by several goroutines at once.
func (s *rawSocket) Write(b []byte) (int, error) {
	s.writeLock.Lock()
	defer s.writeLock.Unlock()
	return s.writing.run("write", s.raw.Write, b)
}
