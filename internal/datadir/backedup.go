package datadir

import (
	"os"
	"path/filepath"
	"strconv"
)

// BackedUp returns the last record of the latest backup, or 0 if none is known.
func (d Dir) BackedUp() uint64 {
	text, _ := os.ReadFile(filepath.Join(d.String(), BackedUpName))
	record, _ := strconv.ParseUint(string(text), 10, 64)
	return record
}
