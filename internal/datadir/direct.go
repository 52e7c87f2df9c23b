package datadir

import (
	"os"

	"golang.org/x/sys/unix"
)

// DirectAlignment divides the address, the size and the offset of each write to a file from [OpenDirect].
const DirectAlignment = 4096

// OpenDirect opens an existing file for writes that bypass the page cache, where the file system allows that. They still need a
// sync.
func OpenDirect(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|directFlag(path), 0)
}

// NewDirectBuffer returns memory for writes to a file from [OpenDirect]. It is outside Go's heap, so call [FreeDirectBuffer].
func NewDirectBuffer(size int) ([]byte, error) {
	buffer, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	preferHugePages(buffer)
	return buffer, nil
}

// FreeDirectBuffer frees a buffer from [NewDirectBuffer], whatever its length has become.
func FreeDirectBuffer(buffer []byte) error {
	return os.NewSyscallError("munmap", unix.Munmap(buffer[:cap(buffer)]))
}
