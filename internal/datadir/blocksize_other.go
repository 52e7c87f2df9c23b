//go:build !linux

package datadir

import "golang.org/x/sys/unix"

// blockSize is the unit of the counts of blocks. macOS and FreeBSD have the size for a transfer in Iosize.
func blockSize(s *unix.Statfs_t) uint64 { return uint64(s.Bsize) }
