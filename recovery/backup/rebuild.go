package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/reference"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// A rebuilder builds a complete log beside a damaged one, for a repair or a salvage.
type rebuilder struct {
	*salvage.DamagedLog
	dataDir string
	// stage is inside the directory of torn tails, so that an erasure also removes what a crash leaves of it.
	stage   string
	backup  logdir.Copy
	options *Options

	erased    []uint64
	snapshots map[uint64]string
	// checkpoint is the old index, if it opens. states has the checkpoint and each snapshot that the new log keeps.
	checkpoint *index.State
	states     []*index.State
	base       *index.State
}

// withRebuilder scans a damaged log, visits each readable record, and then calls work. It does nothing to a directory that
// passes verification.
func withRebuilder(ctx context.Context, dataDir string, backup logdir.Copy, o *Options, visit func(wal.Record, record.Record, bool), work func(*rebuilder) error) (err error) {
	lock, err := lockDataDir(ctx, dataDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	m := &rebuilder{dataDir: dataDir, stage: filepath.Join(datadir.Dir(dataDir).Torn(), "mending"), backup: backup, options: o, snapshots: map[uint64]string{}}
	v, err := recovery.Verify(ctx, datadir.Dir(dataDir), o.meter("verifying", "records"))
	if err == nil {
		err = o.Disk.Remove(m.stage)
	}
	if err != nil || v.OK {
		return err
	}
	if err := refuseNode(dataDir); err != nil {
		return err
	}
	var decoder record.Decoder
	m.DamagedLog, err = salvage.Inspect(ctx, datadir.Dir(dataDir).Log(), backup, func(stored wal.Record, payloadLost bool) error {
		r, err := decoder.DecodeRecord(stored.Number, stored.Body)
		if err != nil {
			return err
		}
		m.erased = appendErased(m.erased, r)
		visit(stored, r, payloadLost)
		return nil
	}, o.meter("scanning", "files"))
	if err != nil {
		return err
	}
	defer func() { m.closeStates(); err = errors.Join(err, o.Disk.Remove(m.stage), m.Close()) }()
	if err := m.openIndex(); err != nil {
		return err
	}
	return work(m)
}

// refuseNode keeps a cluster's node from voting with a log that differs from the one it has acknowledged.
func refuseNode(dataDir string) error {
	vote, err := wal.ReadVote(datadir.Dir(dataDir).Log())
	if vote != (wal.Vote{}) || errors.Is(err, wal.ErrDamaged) {
		return fmt.Errorf("%s is damaged, and belongs to a node of a cluster; start the node, which then repairs itself. "+
			"If it cannot start, empty it and start the node, which then copies the cluster's log. "+
			"If the other nodes are lost for good, delete log/vote in it and run this again", dataDir)
	}
	return err
}

// openIndex uses the old index, if it is this log's, as evidence of how far the log reached.
func (m *rebuilder) openIndex() error {
	dir := datadir.Dir(m.dataDir).Index()
	if owner, err := os.ReadFile(filepath.Join(dir, datadir.OwnerName)); err == nil && !bytes.Equal(owner, m.ID[:]) {
		return nil
	}
	state, err := index.OpenReadOnly(dir)
	if datadir.IsSystemError(err) {
		return err
	}
	if err == nil {
		m.checkpoint, m.states = state, append(m.states, state)
		m.MarkCommitted(state.CommitPosition())
	}
	return nil
}

func (m *rebuilder) closeStates() {
	for _, state := range m.states {
		_ = state.Close() // they were only read
	}
	m.states, m.checkpoint, m.base = nil, nil, nil
}

func openSnapshot(path string) (*index.State, error) {
	state, err := index.OpenSnapshot(path)
	if err != nil {
		return nil, err
	}
	if err := state.WriteSnapshot(io.Discard); err != nil {
		return nil, errors.Join(err, state.Close())
	}
	return state, nil
}

func checkSnapshot(path string) error {
	state, err := openSnapshot(path)
	if err != nil {
		return fmt.Errorf("snapshot %s: %w; run spoor verify", path, err)
	}
	return state.Close()
}

// chooseSnapshots takes each snapshot from the directory or else from the backup, and picks the base among them.
func (m *rebuilder) chooseSnapshots() error {
	dir := filepath.Join(m.dataDir, datadir.LogName, logdir.SnapshotsName)
	local, err := datadir.Names(dir)
	if err != nil {
		return err
	}
	floor := max(m.Kept.Base, m.RemovedUpTo)
	wanted := func(name string) (uint64, bool) {
		n, err := strconv.ParseUint(name, 10, 64)
		return n, err == nil && n >= floor && n <= m.End().Record && m.snapshots[n] == ""
	}
	for _, name := range local {
		n, ok := wanted(name)
		if !ok {
			continue
		}
		if err := m.takeSnapshot(n, filepath.Join(dir, name)); err != nil {
			return err
		}
		if m.snapshots[n] == "" {
			m.Damaged = append(m.Damaged, path.Join(logdir.SnapshotsName, name))
		}
	}
	for _, name := range m.backup.Names {
		if n, ok := wanted(strings.TrimPrefix(name, logdir.SnapshotsName+"/")); ok && path.Dir(name) == logdir.SnapshotsName {
			if err := m.addSnapshot(n, func(w io.Writer) error { return m.backup.WriteFile(w, name) }); err != nil {
				return err
			}
		}
	}
	if m.RemovedUpTo == 0 && m.snapshots[floor] == "" {
		m.Kept.Base, m.Kept.Time = 0, 0 // no record has been removed yet
		return nil
	}
	if c := m.checkpoint; len(m.snapshots) == 0 && c != nil && uint64(c.Record()) >= floor {
		if err := m.addSnapshot(uint64(c.Record()), c.WriteSnapshot); err != nil {
			return err
		}
	}
	if len(m.snapshots) == 0 {
		return fmt.Errorf("%w: history begins with a snapshot, and neither a snapshot nor the index can be read; only a backup can help", wal.ErrDamaged)
	}
	m.Kept.Base = slices.Min(slices.Collect(maps.Keys(m.snapshots)))
	m.base = m.states[slices.IndexFunc(m.states, func(s *index.State) bool { return uint64(s.Record()) == m.Kept.Base })]
	m.Kept.Time = int64(m.base.Time())
	return nil
}

func (m *rebuilder) addSnapshot(n uint64, write func(io.Writer) error) error {
	to := filepath.Join(m.stage, logdir.SnapshotsName, strconv.FormatUint(n, 10))
	if err := m.options.Disk.WriteWithDir(to, write); err != nil {
		return err
	}
	return m.takeSnapshot(n, to)
}

// takeSnapshot keeps a snapshot for the new log, unless it is damaged.
func (m *rebuilder) takeSnapshot(n uint64, path string) error {
	switch state, err := openSnapshot(path); {
	case datadir.IsSystemError(err):
		return err
	case err != nil:
	case uint64(state.Record()) != n:
		_ = state.Close()
	default:
		m.snapshots[n], m.states = path, append(m.states, state)
	}
	return nil
}

func (m *rebuilder) rebuild(ctx context.Context, placeholder func(uint64) ([]byte, bool, error)) (*salvage.Loss, error) {
	var relics []uint64
	if m.base != nil {
		needs := reference.NewSet()
		defer needs.Close()
		err := needs.Add(m.base)
		if relics = slices.Collect(needs.Records.All()); err != nil || needs.Err() != nil {
			return nil, errors.Join(err, needs.Err())
		}
	}
	return m.Rebuild(ctx, filepath.Join(m.stage, datadir.LogName), salvage.RebuildOptions{
		Erased: sortedSet(m.erased), Relics: relics, Placeholder: placeholder, Snapshots: m.snapshots, Intercept: m.options.Disk,
		Useful: reference.IsPlainDefinition,
	})
}

// install swaps the new log in. The damaged files are saved beside the torn tails.
func (m *rebuilder) install(keepIndex bool) error {
	d, old := m.options.Disk, filepath.Join(m.dataDir, datadir.LogName)
	for _, name := range m.Damaged {
		from, to := filepath.Join(old, filepath.FromSlash(name)), filepath.Join(datadir.Dir(m.dataDir).Torn(), "damaged-"+path.Base(name))
		if err := errors.Join(d.MakeDir(filepath.Dir(to)), d.Remove(to)); err != nil {
			return err
		}
		if err := d.DoAndSyncDir("link", to, func() error { return os.Link(from, to) }); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	swap := func() error { return swapDirs(filepath.Join(m.stage, datadir.LogName), old) }
	if err := d.DoAndSyncDir("exchange", old, swap); err != nil || keepIndex {
		return err
	}
	// Move the index into the staging directory, so that a crash cannot leave it half deleted.
	err := d.Rename(filepath.Join(m.dataDir, datadir.IndexName), filepath.Join(m.stage, "old-index"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
