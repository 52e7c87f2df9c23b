package datadir

import (
	"os"
	"unsafe"
)

// DirectAlignment divides the address, the size and the offset of each write to a file from [OpenDirect].
const DirectAlignment = 4096

// OpenDirect opens an existing file for writes that bypass the page cache, where the file system allows that. They still need a
// sync.
func OpenDirect(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|directFlag(path), 0)
}

// AlignedBuffer returns an empty buffer of the given capacity, for writes to a file from [OpenDirect].
func AlignedBuffer(size int) []byte {
	buffer := make([]byte, size+DirectAlignment)
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(buffer))) % DirectAlignment)
	return buffer[skip : skip : skip+size]
}
