package datadir

import (
	"errors"
	"syscall"
)

// IsSystemError reports whether an operation failed for a reason that says nothing about a file's contents: a lock, permissions,
// too many open files, a full disk, a lost mount. Such an error must never be treated as damage, since every repair discards
// something.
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
