package compare

import (
	"os"

	"golang.org/x/sys/unix"
)

// O_DSYNC makes each write as durable as an fdatasync after it would.
var writeMethods = []writeMethod{
	appendAndSync,
	{name: "overwrite, O_DSYNC", flags: unix.O_DSYNC, overwrite: true},
	{name: "overwrite, O_DSYNC and O_DIRECT", flags: unix.O_DSYNC | unix.O_DIRECT, overwrite: true},
}

// alignedBlock returns memory that starts at a page, as O_DIRECT needs.
func alignedBlock(size int) (block []byte, free func() error, err error) {
	block, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	return block, func() error { return unix.Munmap(block) }, os.NewSyscallError("mmap", err)
}
