//go:build !linux

package datadir

import (
	"os"

	"golang.org/x/sys/unix"
)

func allocate(f *os.File, size int64) error { return fill(f, size) }

// blockSize is the unit of statfs's block counts. macOS and FreeBSD report the transfer size separately, in Iosize.
func blockSize(s *unix.Statfs_t) uint64 { return uint64(s.Bsize) }

// SyncData makes a file's contents and size durable.
func SyncData(f *os.File) error { return f.Sync() }

func directFlag(string) int { return 0 }

func preferHugePages([]byte) {}

// DropFromPageCache does nothing: only Linux takes such advice.
func DropFromPageCache(string, int64) {}
