package retention

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/archive"
)

const (
	// defaultSnapshotEvery is an effort that the index folds in under a second.
	defaultSnapshotEvery = 3_000_000
	recordEffort         = 4
	// A snapshot takes about 5 bytes a row, and the log at least 20 for each unit of effort that adds rows. So a backlog lengthens
	// the interval between snapshots once it has more than rowsPerEffort times SnapshotEvery rows.
	rowsPerEffort = 2

	// Retention moves from snapshot to snapshot, so there are about this many within the age limit and within the size limit.
	agedSnapshots  = 30
	sizedSnapshots = 16
	// A snapshot for the size limit waits until the log has grown by this many times the last snapshot's size.
	logPerSnapshot = 8
)

// snapshotSchedule estimates how long it would take to fold the log from the latest snapshot.
type snapshotSchedule struct {
	begun bool
	// latest is the record of the latest snapshot, and rows the size of its state.
	latest, rows uint64
	// effort is the sum over the records after latest, up to seen.
	effort, seen uint64
	// changed says that one of those records is not the manager's own, and changedAt is the time of the first such record.
	changed   bool
	changedAt record.Time
	// size is the latest snapshot's, and written what the log had written by then.
	size, written int64
	decoder       record.Decoder
}

func (s *snapshotSchedule) noteChange(r *wal.Record) {
	s.changed, s.changedAt = true, cmp.Or(s.changedAt, record.Time(r.Time))
}

// effort estimates the work of applying a record, by the number of entries that it moves.
func effort(r record.Record) uint64 {
	switch r.(type) {
	case *record.Nack, *record.ReplayAdvance:
		return recordEffort // a Nack moves nothing, and the other is rare
	}
	refs := record.RefsOf(r)
	moved := len(refs.Items)
	if refs.Route != nil {
		moved += len(refs.Route.Targets)
	}
	return recordEffort + uint64(moved)
}

func (m *Manager) snapshotIfDue(ctx context.Context) error {
	if err := m.scanNewRecords(ctx); err != nil {
		return err
	}
	clock, err := m.engine.Clock(ctx)
	if err != nil {
		return err
	}
	s, o, disk := &m.schedule, m.limitsInForce(), m.monitor.read()
	limit := min(disk.limit, cmp.Or(o.PayloadMaxSize, disk.limit))
	switch {
	case !s.changed:
		return nil
	case s.effort >= max(m.options.SnapshotEvery, s.rows/rowsPerEffort):
	case limit > 0 && m.storage.Written()-s.written >= max(limit/sizedSnapshots, logPerSnapshot*s.size):
	case clock.Now.UTC().Sub(s.changedAt.UTC()) >= o.PayloadMaxAge/agedSnapshots:
	default:
		return nil
	}
	return m.snapshot(ctx)
}

// scanNewRecords brings the schedule and the leader's actions up to the end of the log. The first time, it also removes a snapshot
// that a crash left without its Snapshot record.
func (m *Manager) scanNewRecords(ctx context.Context) error {
	s := &m.schedule
	recorded := s.begun
	if !s.begun {
		all, err := m.log.Snapshots()
		if err != nil {
			return err
		}
		*s, m.leaderActions = snapshotSchedule{}, leaderActions{clustered: m.inCluster() || len(definitionsOf[*record.Members](m)) > 0}
		if len(all) > 0 {
			s.latest = all[len(all)-1].Record
		}
		s.latest = max(s.latest, m.log.Kept().Base)
		s.seen, recorded = s.latest, s.latest == m.log.Kept().Base
	}
	err := m.log.Scan(ctx, s.seen+1, func(stored wal.Record) error {
		if moves, ok := record.CountMoves(stored.Body); ok {
			s.noteChange(&stored)
			s.effort, s.seen = s.effort+recordEffort+moves, stored.Number
			return nil
		}
		r, err := s.decoder.Decode(stored.Body)
		m.noteLeaderAction(r)
		switch r := r.(type) {
		case *record.Snapshot:
			recorded = recorded || uint64(r.Of) == s.latest
		case *record.Shorten:
		case *record.Retention:
			m.noteRetention(r, record.Number(stored.Number))
		default:
			s.noteChange(&stored)
		}
		s.effort, s.seen = s.effort+effort(r), stored.Number
		return err
	})
	if err != nil {
		return err
	}
	if s.begun = recorded; recorded {
		return nil
	}
	if err := m.changeFiles(ctx, func(mt *archive.Maintenance) error { return mt.RemoveSnapshot(s.latest) }); err != nil {
		return err
	}
	return m.scanNewRecords(ctx)
}

// Snapshot takes a snapshot now.
func (m *Manager) Snapshot(ctx context.Context) error {
	m.work.Lock()
	defer m.work.Unlock()
	if err := m.scanNewRecords(ctx); err != nil {
		return err
	}
	return m.snapshot(ctx)
}

func (m *Manager) snapshot(ctx context.Context) error {
	state, err := m.engine.ReadOnlyState(ctx)
	if err != nil {
		return err
	}
	defer state.Close()
	of := uint64(state.Record())
	if m.schedule.begun && of == m.schedule.latest {
		return nil
	}
	size, err := m.addSnapshot(ctx, state)
	if err != nil {
		// The snapshot's file may exist without its Snapshot record.
		m.schedule.begun = false
		return err
	}
	// The records that are skipped here are this leader's own, and so contain no action to repeat.
	m.schedule = snapshotSchedule{begun: true, latest: of, seen: of, rows: state.Rows(), size: size, written: m.storage.Written()}
	return nil
}

// addSnapshot writes a checkpointed state to its file, and then logs a Snapshot record with the file's hash.
func (m *Manager) addSnapshot(ctx context.Context, state *index.State) (size int64, _ error) {
	file := &hashingWriter{check: func() error { return errors.Join(ctx.Err(), m.checkFreeSpace()) }, hash: sha256.New()}
	err := m.storage.AddSnapshot(uint64(state.Record()), func(w io.Writer) error { return state.WriteSnapshot(io.MultiWriter(file, w)) })
	if err == nil {
		err = m.logRecord(ctx, &record.Snapshot{Of: state.Record(), Digest: state.Digest(), Size: file.size, FileHash: record.Hash(file.hash.Sum(nil))})
	}
	return int64(file.size), err
}

// thinSnapshots removes the snapshots that only the payload horizon needed, now that it has moved on from the given record. Enough
// stay to keep folds short, and for the base to move to.
func (m *Manager) thinSnapshots(mt *archive.Maintenance, from uint64) error {
	all, err := m.log.Snapshots()
	kept := m.log.Kept()
	for i := 1; err == nil && i+1 < len(all) && all[i].Record < kept.Payloads; i++ {
		before, after := all[i-1].Record, all[i+1].Record
		if all[i].Record < from || before < kept.Base || after-before > m.options.SnapshotEvery/recordEffort/4 {
			continue
		}
		first, errFirst := m.log.Record(before)
		last, errLast := m.log.Record(after)
		if err = errors.Join(errFirst, errLast); err == nil && last.Time-first.Time <= (m.limitsInForce().MaxAge/agedSnapshots).Microseconds() {
			err = mt.RemoveSnapshot(all[i].Record)
			all, i = slices.Delete(all, i, i+1), i-1
		}
	}
	return err
}

// hashingWriter computes the size and the hash of what is written. A write fails if check does.
type hashingWriter struct {
	check func() error
	hash  hash.Hash
	size  uint64
}

func (w *hashingWriter) Write(b []byte) (int, error) {
	w.size += uint64(len(b))
	w.hash.Write(b)
	return len(b), w.check()
}
