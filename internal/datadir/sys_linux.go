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

// SyncData makes a file's contents and size durable. Unlike [os.File.Sync], it need not write the file's times.
func SyncData(f *os.File) error {
	for {
		switch err := unix.Fdatasync(int(f.Fd())); { //nolint:forbidigo // On Linux it empties the drive's cache too.
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &fs.PathError{Op: "sync", Path: f.Name(), Err: err}
		}
	}
}

// directFlag returns O_DIRECT if the file system says that it can write the file that way. Linux says so from version 6.1 on.
func directFlag(path string) int {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_DIOALIGN, &stat)
	if err != nil || stat.Mask&unix.STATX_DIOALIGN == 0 || stat.Dio_offset_align == 0 || max(stat.Dio_offset_align, stat.Dio_mem_align) > DirectAlignment {
		return 0
	}
	return unix.O_DIRECT
}

// preferHugePages makes memory contiguous if the kernel can, so that a large write is fewer requests to the disk.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }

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
