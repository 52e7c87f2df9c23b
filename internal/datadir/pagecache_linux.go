package datadir

import (
	"os"

	"golang.org/x/sys/unix"
)

// DropFromPageCache advises the kernel to read a file's first size bytes from the disk next time. It cannot fail. It leaves a
// partly filled last page cached, since the next append would have to read that page again.
func DropFromPageCache(path string, size int64) {
	f, err := os.Open(path)
	if err != nil {
		return
	}
	defer f.Close()
	if size -= size % int64(os.Getpagesize()); size > 0 {
		_ = unix.Fadvise(int(f.Fd()), 0, size, unix.FADV_DONTNEED)
	}
}
