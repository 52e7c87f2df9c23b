package backup

import (
	"path/filepath"
	"strconv"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

func saveBackedUp(d datadir.FS, dataDir string, record uint64) error {
	if record == datadir.Dir(dataDir).BackedUp() {
		return nil
	}
	return d.Write(filepath.Join(dataDir, datadir.BackedUpName), datadir.Bytes(strconv.AppendUint(nil, record, 10)))
}

// Lag returns how many of a running broker's records are not backed up, and the time of the oldest that is retained.
func Lag(log *wal.Reader) (records uint64, oldest record.Time, _ error) {
	safe, end := datadir.OfLog(log.Dir()).BackedUp(), log.End().Record
	if safe >= end {
		return 0, 0, nil
	}
	first, err := log.Record(min(max(safe, log.Kept().Base)+1, end))
	return end - safe, record.Time(first.Time), err
}
