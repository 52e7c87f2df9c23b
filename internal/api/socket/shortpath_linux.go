package socket

import (
	"fmt"
	"os"
)

// shortPath returns another path to dir, which is valid until release.
func shortPath(dir string) (path string, release func(), err error) {
	f, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", f.Fd()), func() { f.Close() }, nil
}
