package datadir

import (
	"os"

	"golang.org/x/sys/unix"
)

// DropFromPageCache has the next read of a file's first bytes go to the disk. It is advice, and cannot fail.
// It spares a last page that is partly filled, which the next append would have to read again.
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
