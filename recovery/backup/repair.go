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
	"github.com/spoormq/spoor/wal/logdir"
)

// ErrBeyondRepair means that a repair would lose something.
var ErrBeyondRepair = errors.New("nothing has been changed; try another backup, or see what spoor verify --salvage would keep")

// ErrDamageLeft means that a running broker has repaired what it could, but some damage remains.
var ErrDamageLeft = errors.New("try another backup, or see what spoor verify --salvage would keep")

// Repaired says what a repair has done.
type Repaired struct {
	// Repaired is false if there was no damage.
	Repaired bool `json:"repaired"`
	// Files names the damaged files under log/. It leaves out missing ones.
	Files        []string `json:"files,omitempty"`
	IndexRemoved bool     `json:"index_removed,omitempty"`
	// Left names the files that a running broker could not repair.
	Left []string `json:"left,omitempty"`
}

// Repair repairs all damage in a stopped broker's directory, or else changes nothing. It downloads only the files that it
// needs. Without a store it repairs only what is redundant in the directory, such as the index.
func Repair(ctx context.Context, dataDir string, s Store, o Options) (result *Repaired, err error) {
	if s == nil {
		return repair(ctx, dataDir, logdir.Copy{}, func(*rebuilder) error { return nil }, &o)
	}
	err = withBackup(ctx, s, func(from *manifest) (err error) {
		result, err = repair(ctx, dataDir, from.copy(ctx, s), func(m *rebuilder) error {
			if err := CheckHistory(s.String(), from.Summary, hex.EncodeToString(m.ID[:]), m.Timeline); err != nil {
				return err
			}
			end, err := from.end()
			m.MarkCommitted(end)
			return err
		}, &o)
		return err
	})
	return result, err
}

// CheckHistory refuses a backup of another log or timeline as the source of a repair.
func CheckHistory(location string, from Summary, log string, timeline uint32) error {
	if from.Log != log || from.Timeline != timeline {
		return fmt.Errorf("%s %w; name a backup of this log, made since its last restore or salvage", location, ErrOtherHistory)
	}
	return nil
}

func repair(ctx context.Context, dataDir string, backup logdir.Copy, checkBackup func(*rebuilder) error, o *Options) (*Repaired, error) {
	result := &Repaired{}
	return result, withRebuilder(ctx, dataDir, backup, o, func(wal.Record, record.Record, bool) {}, func(m *rebuilder) error {
		base := m.Kept.Base
		if err := checkBackup(m); err != nil {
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
		// Verify the old index against the new log.
		if err := os.Symlink(filepath.Join("..", "..", datadir.IndexName), filepath.Join(m.stage, datadir.IndexName)); err != nil {
			return err
		}
		v, err := verifyStaged(ctx, m.stage, o, false)
		if err != nil {
			return err
		}
		*result = Repaired{Repaired: true, Files: m.Damaged, IndexRemoved: !v.OK}
		return m.install(v.OK)
	})
}

func noCopy(format string, args ...any) error {
	return fmt.Errorf("there is no intact copy of %s, so %w", fmt.Sprintf(format, args...), ErrBeyondRepair)
}
