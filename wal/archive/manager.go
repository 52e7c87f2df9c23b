package archive

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/logdir"
)

const (
	defaultFileSize = 64 << 20
	draftName       = "draft" + datadir.TemporarySuffix
)

// A Manager changes the closed files of a log that is open for writing.
type Manager struct {
	files *logdir.Files
	// closeSegment closes the last segment, and forgetPayloads empties the caches of the payloads up to a record.
	closeSegment   func(context.Context) error
	forgetPayloads func(upTo uint64)

	// The maintenance lock guards these. clean says that the directory has no file that the current version lacks.
	clean      bool
	generation uint64
}

// NewManager returns the one Manager of a log. closeSegment must return once all committed blocks are in
// closed segments. forgetPayloads must drop the payloads up to a record from memory.
func NewManager(files *logdir.Files, closeSegment func(context.Context) error, forgetPayloads func(upTo uint64)) *Manager {
	return &Manager{files: files, closeSegment: closeSegment, forgetPayloads: forgetPayloads}
}

// Upkeep waits until there is no other. It removes what a crash has left behind.
func (m *Manager) Upkeep(ctx context.Context) (*Maintenance, error) {
	if err := m.files.LockMaintenance(ctx); err != nil {
		return nil, err
	}
	u := &Maintenance{manager: m, files: m.files}
	if err := u.cleanUp(); err != nil {
		u.End()
		return nil, err
	}
	return u, nil
}

func (m *Manager) WithMaintenance(ctx context.Context, f func(*Maintenance) error) error {
	u, err := m.Upkeep(ctx)
	if err != nil {
		return err
	}
	defer u.End()
	return f(u)
}

// AddSnapshot durably stores what write writes, as the snapshot of a committed
// record. After an error or a crash there is no such snapshot, or a whole one.
// Only one may be under way at a time.
func (m *Manager) AddSnapshot(record uint64, write func(io.Writer) error) error {
	path := m.files.SnapshotAt(record).Path
	if err := m.files.FS.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := m.files.FS.RemoveMatching(filepath.Dir(path), func(name string) bool { return strings.HasSuffix(name, datadir.TemporarySuffix) }); err != nil {
		return err
	}
	return m.files.FS.Write(path, write)
}

// Spool returns a file on the log's disk that has no name, so that neither a crash nor an erasure can leave its bytes behind.
func (m *Manager) Spool() (*os.File, error) {
	f, err := os.CreateTemp(m.files.Path, "spool-*"+datadir.TemporarySuffix)
	if err != nil {
		return nil, err
	}
	if err := os.RemoveAll(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// RepairHorizon writes the horizon again from memory if its file has decayed, and reports whether it had.
func (m *Manager) RepairHorizon(ctx context.Context) (repaired bool, _ error) {
	differs := func() bool { return m.files.LogStartDiffers(m.files.Current().Start) }
	if !differs() {
		return false, nil
	}
	err := m.WithMaintenance(ctx, func(mt *Maintenance) error {
		// An Upkeep may have been between the file and the view.
		if repaired = differs(); !repaired {
			return nil
		}
		return mt.files.WriteLogStart(m.files.Current().Start)
	})
	return repaired, err
}

// RemoveLeftovers durably removes the files that are no part of the log.
func (m *Manager) RemoveLeftovers() error {
	r := m.files
	if !r.TryLockMaintenance() {
		return errors.New("the log's files are still being replaced")
	}
	defer r.UnlockMaintenance()
	if err := r.RemovePinned(); err != nil {
		return err
	}
	// Even a tidy directory may have removals that are not synced.
	m.clean = false
	if err := (&Maintenance{manager: m, files: r}).cleanUp(); err != nil {
		return err
	}
	return r.FS.RemoveMatching(r.SnapshotDir(), func(name string) bool {
		record, ok := logdir.ParseNumberName(name)
		return ok && record < r.Kept().Base || strings.HasSuffix(name, datadir.TemporarySuffix)
	})
}
