package datadir

import "golang.org/x/sys/unix"

// blockSize is the unit of the counts of blocks. Bsize is only the best size for a transfer,
// which on virtiofs is 256 times as much. Linux fills in Frsize where a file system does not.
func blockSize(s *unix.Statfs_t) uint64 { return uint64(s.Frsize) }
