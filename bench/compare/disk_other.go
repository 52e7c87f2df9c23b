//go:build !linux

package compare

var writeMethods = []writeMethod{appendAndSync}

func alignedBlock(size int) (block []byte, free func() error, err error) {
	return make([]byte, size), func() error { return nil }, nil
}
