//go:build !linux

package datadir

import "golang.org/x/sys/unix"

// blockSize is the unit of statfs's block counts. macOS and FreeBSD report the transfer size separately, in Iosize.
func blockSize(s *unix.Statfs_t) uint64 { return uint64(s.Bsize) }
