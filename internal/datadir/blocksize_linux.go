package datadir

import "golang.org/x/sys/unix"

// blockSize is the unit of statfs's block counts. Bsize is only the preferred transfer size, which on virtiofs is 256 times
// larger. Linux fills in Frsize if the file system does not.
func blockSize(s *unix.Statfs_t) uint64 { return uint64(s.Frsize) }
