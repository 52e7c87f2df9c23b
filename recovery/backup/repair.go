package backup

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// ErrBeyondRepair means that a repair would lose something.
var ErrBeyondRepair = errors.New("nothing has been changed; try another backup, or see what spoor verify --salvage would keep")

// ErrDamageLeft means that a running broker has repaired what it could, and not all.
var ErrDamageLeft = errors.New("try another backup, or see what spoor verify --salvage would keep")

// Repaired says what a repair has done.
type Repaired struct {
	// Repaired is false if there was no damage.
	Repaired bool `json:"repaired"`
	// Files names those under log/ that were damaged, but none that was missing.
	Files        []string `json:"files,omitempty"`
	IndexRemoved bool     `json:"index_removed,omitempty"`
	// Left names those that a running broker could not repair.
	Left []string `json:"left,omitempty"`
}

// Repair makes a stopped broker's directory whole, or else changes nothing. It
// downloads only the files that it needs. Without a store it mends only what
// the directory has twice, such as the index.
func Repair(ctx context.Context, dataDir string, s Store, o Options) (result *Repaired, err error) {
	if s == nil {
		return repair(ctx, dataDir, wal.Copy{}, func(*mender) error { return nil }, &o)
	}
	err = withBackup(ctx, s, func(from *manifest) (err error) {
		result, err = repair(ctx, dataDir, from.copy(ctx, s), func(m *mender) error {
			if err := CheckHistory(s.String(), from.Summary, hex.EncodeToString(m.ID[:]), m.Timeline); err != nil {
				return err
			}
			end, err := from.end()
			m.Witness(end)
			return err
		}, &o)
		return err
	})
	return result, err
}

// CheckHistory refuses the backup in a place for the repair of another log or timeline.
func CheckHistory(place string, from Summary, log string, timeline uint32) error {
	if from.Log != log || from.Timeline != timeline {
		return fmt.Errorf("%s %w; name a backup of this log, made since its last restore or salvage", place, ErrOtherHistory)
	}
	return nil
}

func repair(ctx context.Context, dataDir string, backup wal.Copy, admit func(*mender) error, o *Options) (*Repaired, error) {
	result := &Repaired{}
	return result, mend(ctx, dataDir, backup, o, func(wal.Record, record.Record, bool) {}, func(m *mender) error {
		base := m.Kept.Base
		if err := admit(m); err != nil {
			return err
		}
		if err := m.chooseSnapshots(); err != nil {
			return err
		}
		if base > 0 && m.Kept.Base > base {
			return noCopy("the snapshot of record %d", base)
		}
		loss, err := m.rebuild(ctx, func(n uint64) ([]byte, bool, error) { return nil, false, noCopy("record %d", n) })
		switch {
		case err != nil:
			return err
		case len(loss.Payloads) > 0:
			return noCopy("the payload of record %d", loss.Payloads[0])
		case loss.Tail:
			return noCopy("what followed record %d", m.End().Record)
		}
		m.closeStates()
		// The old index is held against the new log.
		if err := os.Symlink(filepath.Join("..", "..", datadir.IndexName), filepath.Join(m.stage, datadir.IndexName)); err != nil {
			return err
		}
		indexSound, err := verifyMade(ctx, m.stage, o)
		if err != nil {
			return err
		}
		*result = Repaired{Repaired: true, Files: m.Damaged, IndexRemoved: !indexSound}
		return m.install(indexSound)
	})
}

func noCopy(format string, args ...any) error {
	return fmt.Errorf("there is no sound copy of %s, so %w", fmt.Sprintf(format, args...), ErrBeyondRepair)
}
