package datadir

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Disk is the size of a file system, and how much of it can still be written.
type Disk struct{ Total, Free int64 }

// Disk measures the file system that the directory is on.
func (d Dir) Disk() (Disk, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(string(d), &s); err != nil {
		return Disk{}, &fs.PathError{Op: "statfs", Path: string(d), Err: err}
	}
	return diskOf(&s), nil
}

func diskOf(s *unix.Statfs_t) Disk {
	return Disk{Total: int64(s.Blocks * blockSize(s)), Free: int64(s.Bavail * blockSize(s))}
}

// PinnedSuffix marks a file that has left the log, and stays on disk for a reader.
const PinnedSuffix = ".pinned"

// Used sums the sizes of the directory's files, except pinned files and any that are removed meanwhile.
func (d Dir) Used() (total int64, _ error) {
	// Unlike filepath.WalkDir, this works if the directory itself is a symbolic link.
	err := fs.WalkDir(os.DirFS(string(d)), ".", func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil && !entry.IsDir() && !strings.HasSuffix(entry.Name(), PinnedSuffix) {
			if info, err = entry.Info(); err == nil {
				total += info.Size()
			}
		}
		// A directory that the broker may not read, such as lost+found, is not its own.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return nil
		}
		return err
	})
	return total, err
}

func (d Dir) reserve() string { return d.join(reserveName) }

// Reserved returns the size of the reserve.
func (d Dir) Reserved() int64 {
	info, err := os.Stat(d.reserve())
	if err != nil {
		return 0
	}
	return info.Size()
}

// Reserve grows or shrinks the reserve: disk space set aside in a file, since other programs use the disk too. A running broker
// uses at most half of it, so a broker that has stopped on a full disk always has space to start again.
func (d Dir) Reserve(size int64) error {
	if size <= d.Reserved() {
		return os.Truncate(d.reserve(), size)
	}
	f, err := os.OpenFile(d.reserve(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(allocate(f, size), f.Close())
}

// fill takes space by writing bytes that no file system can compress.
func fill(f *os.File, size int64) error {
	_, err := io.CopyN(f, rand.Reader, size)
	return err
}

// MakeRoomToStart releases half of the remaining reserve plus more bytes, if the disk has less than that free. It ignores more if
// even the whole reserve would not provide it.
func (d Dir) MakeRoomToStart(more int64) error {
	reserved := d.Reserved()
	if reserved == 0 {
		return nil
	}
	disk, err := d.Disk()
	if more > disk.Free+reserved {
		more = 0
	}
	if err != nil || disk.Free >= reserved/2+more {
		return err
	}
	return d.Reserve(max(reserved/2-more, 0))
}

// IsFull reports whether an operation failed for lack of space or quota.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
