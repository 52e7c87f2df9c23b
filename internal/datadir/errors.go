package datadir

import (
	"errors"
	"syscall"
)

// IsSystemError reports whether the system refused an operation for a cause that says nothing
// of a file's bytes: a lock, permissions, too many open files, a full disk, a lost mount.
// Such an error must never pass for damage, since whatever repairs damage discards something.
func IsSystemError(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOENT, syscall.EISDIR, syscall.ENOTDIR: // the file is missing, or is of another kind
		return false
	case syscall.EIO, syscall.EBADMSG: // the disk or the file system has found damage itself
		return false
	}
	return ok
}
