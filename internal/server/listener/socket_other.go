//go:build !linux || race

package listener

import "syscall"

// Only Linux has a stable interface for raw system calls, and the race detector does not see what those read and write.

func rawRead(fd int, b []byte) (int, error)  { return syscall.Read(fd, b) }
func rawWrite(fd int, b []byte) (int, error) { return syscall.Write(fd, b) }
