package harness

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// FlipBit flips the bit in the log just after the given bytes, and returns the file's path. Calling it
// again undoes the flip. A payload's bytes are found only if they are incompressible.
func (b *Broker) FlipBit(after []byte) (flipped string) {
	b.t.Helper()
	require.NoError(b.t, filepath.WalkDir(filepath.Join(b.Dir, "log"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		at := bytes.Index(data, after)
		if err != nil || at < 0 {
			return err
		}
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		flipped, at = path, at+len(after)
		_, err = f.WriteAt([]byte{data[at] ^ 1}, int64(at))
		return err
	}))
	require.NotEmpty(b.t, flipped, "no file of the log has these bytes")
	return flipped
}
