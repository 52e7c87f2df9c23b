package datadir

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

func TestADiskIsCountedInFragmentsAndNotInTransfers(t *testing.T) {
	virtiofs := unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096, Blocks: 1 << 18, Bfree: 1 << 17, Bavail: 1 << 16}
	assert.Equal(t, Disk{Total: 1 << 30, Free: 256 << 20}, diskOf(&virtiofs))
}
