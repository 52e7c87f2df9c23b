package datadir

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func allocate(f *os.File, size int64) error {
	switch err := unix.Fallocate(int(f.Fd()), 0, 0, size); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return fill(f, size)
	case err != nil:
		return &fs.PathError{Op: "fallocate", Path: f.Name(), Err: err}
	}
	return nil
}

// blockSize is the unit of statfs's block counts. Bsize is only the preferred transfer size, which on virtiofs is 256 times
// larger. Linux fills in Frsize if the file system does not.
func blockSize(s *unix.Statfs_t) uint64 { return uint64(s.Frsize) }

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
